//! Whether an event is on some timeline of a given set: the question behind a scoped token's read of sub-events.

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    Error,
    list::{Family, Scan},
    record::{Record, Subject},
    store::Store,
};
use crate::model::{Event, Key, Time};

/// Events that are looked at: the one named, then its parents, their parents and so on.
const ANCESTORS: usize = 100;
/// Subscriptions that are read for one event, by name and again by prefix.
const SUBSCRIPTIONS: usize = 10_000;

/// A set of timelines.
#[derive(Debug, Clone, Default)]
pub struct Timelines {
    /// Those named exactly.
    pub names: Vec<Key>,
    /// Those whose names start with one of these.
    pub prefixes: Vec<String>,
}

impl Timelines {
    /// Whether `timeline` is one of them.
    pub fn contains(&self, timeline: &Key) -> bool {
        self.names.contains(timeline) || self.prefixes.iter().any(|prefix| timeline.starts_with(prefix))
    }
}

/// Whether one of `timelines` shows the event, or an event that it descends from.
pub async fn reaches(store: &dyn Store, key: &Key, timelines: &Timelines) -> Result<bool, Error> {
    let mut seen = HashSet::from_iter([key.clone()]);
    let mut generation = vec![Subject::Event(key.clone())];
    while !generation.is_empty() {
        for stored in store.records(std::mem::take(&mut generation)).await?.into_iter().flatten() {
            let Record::Event(event) = &*stored.record else { continue };
            if shows(store, event, timelines).await? {
                return Ok(true);
            }
            let parents = event.parents.iter().filter(|&parent| seen.len() < ANCESTORS && seen.insert(parent.clone()));
            generation.extend(parents.cloned().map(Subject::Event));
        }
    }
    Ok(false)
}

async fn shows(store: &dyn Store, event: &Event, timelines: &Timelines) -> Result<bool, Error> {
    if event.timelines.iter().any(|timeline| timelines.contains(timeline)) {
        return Ok(true);
    }
    let in_time = |since: Option<Time>| since <= event.time;
    let sources = event.sources().collect_vec();
    let pairs = timelines.names.iter().cartesian_product(&sources).take(SUBSCRIPTIONS);
    let named = pairs.map(|(timeline, &source)| Subject::Subscription(timeline.clone(), source.clone())).collect();
    let mut named = store.records(named).await?.into_iter().flatten();
    if named.any(|stored| matches!(&*stored.record, Record::Subscription(link) if in_time(link.since))) {
        return Ok(true);
    }
    if timelines.prefixes.is_empty() {
        return Ok(false);
    }
    let limit = SUBSCRIPTIONS / sources.len().max(1);
    let scans =
        sources.iter().map(|source| Scan { list: Family::Subscribers.of(source), before: None, limit }).collect();
    let mut subscribers = store.scan(scans).await?.into_iter().flatten();
    Ok(subscribers.any(|entry| timelines.contains(&entry.position.key) && in_time(entry.since)))
}
