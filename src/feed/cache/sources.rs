//! The lists that the cache knows, numbered, with their heads side by side in memory.
//!
//! A follow list holds these numbers, so scanning its heads costs no hashing. A number stays valid while it is pinned.

use std::sync::atomic::AtomicBool;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::front::Front;
use crate::{
    feed::{
        list::List,
        merge::{Lane, Lanes, Run},
    },
    model::Time,
};

#[derive(Default)]
pub struct Sources {
    numbers: HashMap<List, u32>,
    heads: Vec<Time>,
    /// For each, what `changes` came to when it last changed.
    changed: Vec<u64>,
    pub changes: u64,
    slots: Vec<Source>,
    free: Vec<u32>,
    /// Bytes held by pinned sources and their runs.
    pub weight: usize,
}

struct Source {
    run: Option<Run>,
    /// Its head is unknown, or is a bound that many lists share.
    is_vague: bool,
    used: AtomicBool,
    /// The eviction queue has it, and holds one of its pins.
    queued: bool,
    pins: u32,
    list: List,
}

impl Sources {
    pub fn pin(&mut self, list: &List) -> u32 {
        let number = self.numbers.get(list).copied().unwrap_or_else(|| self.add(list));
        self.slots[number as usize].pins += 1;
        number
    }

    fn add(&mut self, list: &List) -> u32 {
        let source = Source {
            run: None,
            is_vague: true,
            used: AtomicBool::new(false),
            queued: false,
            pins: 0,
            list: list.clone(),
        };
        let number = if let Some(number) = self.free.pop() {
            (self.slots[number as usize], self.heads[number as usize]) = (source, Time::MAX);
            number
        } else {
            self.slots.push(source);
            self.heads.push(Time::MAX);
            self.changed.push(0);
            self.slots.len() as u32 - 1
        };
        self.numbers.insert(list.clone(), number);
        self.weight += source_weight(list);
        number
    }

    pub fn unpin(&mut self, number: u32) {
        let source = &mut self.slots[number as usize];
        source.pins -= 1;
        if source.pins == 0 {
            self.weight -= source_weight(&source.list);
            self.numbers.remove(&source.list);
            self.free.push(number);
        }
    }

    /// Keeps the newest entries of `list`. Returns its number if the eviction queue must now take it.
    pub fn keep(&mut self, list: &List, run: Run) -> Option<u32> {
        let number = self.pin(list);
        (self.heads[number as usize], self.slots[number as usize].is_vague) = (run.head(), false);
        self.set_run(number, Some(run));
        if std::mem::replace(&mut self.slots[number as usize].queued, true) {
            self.unpin(number);
            return None;
        }
        Some(number)
    }

    /// Keeps a lane's head, if a follow list needs it and nothing better is known.
    pub fn bound(&mut self, lane: &Lane) {
        if let Some(&number) = self.numbers.get(&lane.list)
            && self.slots[number as usize].is_vague
        {
            (self.heads[number as usize], self.slots[number as usize].is_vague) = (lane.head, lane.is_vague);
        }
    }

    /// Drops a run that was not used since the last call. Its head stays for as long as a follow list needs it.
    pub fn evict(&mut self, number: u32) -> bool {
        let source = &mut self.slots[number as usize];
        if std::mem::take(source.used.get_mut()) {
            return false;
        }
        source.queued = false;
        self.set_run(number, None);
        self.unpin(number);
        true
    }

    pub fn forget(&mut self, list: &List) {
        if let Some(&number) = self.numbers.get(list) {
            self.changes += 1;
            (self.heads[number as usize], self.changed[number as usize]) = (Time::MAX, self.changes);
            self.slots[number as usize].is_vague = true;
            self.set_run(number, None);
        }
    }

    fn set_run(&mut self, number: u32, run: Option<Run>) {
        self.weight += run.as_ref().map_or(0, run_weight);
        let before = std::mem::replace(&mut self.slots[number as usize].run, run);
        self.weight -= before.as_ref().map_or(0, run_weight);
    }

    /// Tells `lane` what is known of its list.
    pub fn inform(&self, lane: &mut Lane) {
        if let Some(&number) = self.numbers.get(&lane.list) {
            (lane.head, lane.run) = (self.heads[number as usize], self.run(number).cloned());
            lane.is_vague = self.slots[number as usize].is_vague;
        }
    }

    fn run(&self, number: u32) -> Option<&Run> {
        let source = &self.slots[number as usize];
        super::touch(&source.used);
        source.run.as_ref()
    }
}

fn source_weight(list: &List) -> usize {
    // The tables grow by doubling, so on average they are half again as large as what they hold.
    (size_of::<Source>() + size_of::<(List, u32)>() + size_of::<(Time, u64)>()) * 3 / 2 + list.name.len()
}

fn run_weight(run: &Run) -> usize {
    super::OVERHEAD
        + run.positions.iter().map(|position| size_of_val(position) + super::heap(&position.key)).sum::<usize>()
}

/// The lists that make up one timeline.
pub struct Follows {
    numbers: Box<[u32]>,
    /// One for each number, or none at all when no subscription has a `since`.
    since: Box<[Time]>,
    pub front: RwLock<Option<Front>>,
}

impl Follows {
    pub fn pin(lanes: &[Lane], sources: &mut Sources) -> Self {
        let bounded = lanes.iter().any(|lane| lane.since > Time::MIN);
        Self {
            numbers: lanes.iter().map(|lane| sources.pin(&lane.list)).collect(),
            since: lanes.iter().filter(|_| bounded).map(|lane| lane.since).collect(),
            front: RwLock::default(),
        }
    }

    /// Whether none of its lists is among those that changed after the first so many `changes`.
    pub fn is_unchanged(&self, sources: &Sources, changes: u64) -> bool {
        self.numbers.iter().all(|&number| sources.changed[number as usize] <= changes)
    }

    pub fn unpin(self, sources: &mut Sources) {
        self.numbers.iter().for_each(|&number| sources.unpin(number));
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.numbers) + size_of_val(&*self.since)
    }
}

/// A follow list read in place, under the cache's lock.
pub struct Pinned<'a>(pub &'a Follows, pub &'a Sources);

impl Pinned<'_> {
    /// A copy that outlives the lock.
    pub fn to_lanes(&self) -> Vec<Lane> {
        let Self(follows, sources) = self;
        let lane = |(index, &number): (usize, &u32)| {
            let source = &sources.slots[number as usize];
            Lane {
                list: source.list.clone(),
                since: self.since(index),
                head: sources.heads[number as usize],
                is_vague: source.is_vague,
                run: source.run.clone(),
            }
        };
        follows.numbers.iter().enumerate().map(lane).collect()
    }

    fn since(&self, lane: usize) -> Time {
        self.0.since.get(lane).copied().unwrap_or(Time::MIN)
    }
}

impl Lanes for Pinned<'_> {
    fn heads(&self) -> impl Iterator<Item = Time> {
        self.0.numbers.iter().map(|&number| self.1.heads[number as usize])
    }

    fn open(&self, lane: usize) -> (Option<&Run>, Time) {
        (self.1.run(self.0.numbers[lane]), self.since(lane))
    }
}
