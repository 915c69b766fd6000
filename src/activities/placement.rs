//! Shares the instances evenly. Every runner works out the same plan from its mirror, and carries out its own part.

use crate::control::{Mirror, Presence};

/// One runner's part.
#[derive(Default)]
pub struct Plan<'a> {
    /// Instances that have no runner, and fall to this one.
    pub take: Vec<&'a str>,
    /// Instances that it has, and should give to a less busy runner.
    pub shed: foldhash::HashSet<&'a str>,
}

struct Share<'a> {
    runner: &'a str,
    presence: &'a Presence,
    load: usize,
    /// What it has now and could give away: each id with its activity's name.
    movable: Vec<(&'a str, &'a String)>,
}

pub fn plan<'a>(mirror: &'a Mirror, me: &str) -> Plan<'a> {
    let staying = mirror.peers.iter().filter(|(_, peer)| !peer.presence.leaving);
    let mut shares: Vec<_> = staying
        .map(|(runner, peer)| Share { runner, presence: &peer.presence, load: 0, movable: Vec::new() })
        .collect();
    let (mut plan, mut unowned) = (Plan::default(), Vec::new());
    for (id, name) in mirror.wishes.iter().filter_map(|(id, wish)| Some((id.as_str(), wish.run.as_ref()?))) {
        match mirror.owner(id).map(|owner| shares.iter_mut().find(|share| share.runner == owner)) {
            Some(Some(share)) => {
                share.load += 1;
                share.movable.push((id, name));
            }
            Some(None) => {}
            None => unowned.push((id, name)),
        }
    }
    for (id, name) in unowned {
        if let Some(share) = least_busy(&mut shares, name) {
            share.load += 1;
            plan.take.extend((share.runner == me).then_some(id));
        }
    }
    while let Some(from) =
        (0..shares.len()).filter(|&index| !shares[index].movable.is_empty()).max_by_key(|&index| shares[index].load)
        && let Some((id, name)) = shares[from].movable.pop()
    {
        let load = shares[from].load;
        if let Some(to) = least_busy(&mut shares, name).filter(|to| to.load + 1 < load) {
            to.load += 1;
            shares[from].load -= 1;
            plan.shed.extend((shares[from].runner == me).then_some(id));
        }
    }
    plan
}

fn least_busy<'a, 'b>(shares: &'b mut [Share<'a>], activity: &String) -> Option<&'b mut Share<'a>> {
    shares.iter_mut().filter(|share| share.presence.knows.contains(activity)).min_by_key(|share| share.load)
}
