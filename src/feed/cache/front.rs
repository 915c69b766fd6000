//! A timeline's first page, remembered as printed, so that reading it again is one copy for each event.
//!
//! No write has to find the fronts that it makes wrong. A front is checked as it is read: none of its timeline's sources
//! may have changed since it was made, and each card that went into it must still be the one on the shelf.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::HashSet;

use super::{Lent, Name, OVERHEAD, View, heap, shelves::Shelves, sources::Follows};
use crate::{
    feed::card::Audience,
    model::{Key, Position},
};

/// Fronts take one part in so many of the budget, at most, and none while the cache is short of room. They spare
/// a merge, where the rest spares the store.
const SHARE: usize = 4;

/// Where a page begins, and where the next one does.
#[derive(Clone)]
pub struct Ends {
    pub newest: Option<Position>,
    pub next: Option<Position>,
}

/// A first page's limit, and who reads it.
pub type Shape = (usize, Audience);

pub struct Front {
    shape: Shape,
    pub events: Box<[Arc<str>]>,
    pub ends: Ends,
    /// The slots of its cards, and how many items had been put on the shelves when it was made.
    slots: Box<[u64]>,
    puts: u64,
    /// The counts of changed sources and of dropped cards when it was last found right.
    changes: AtomicU64,
    drops: AtomicU64,
}

impl Front {
    fn is_right(&self, follows: &Follows, shelves: &Shelves) -> bool {
        let sources = &shelves.sources;
        recheck(&self.changes, sources.changes, |checked| follows.is_unchanged(sources, checked))
            && recheck(&self.drops, shelves.drops, |_| shelves.still_hold(&self.slots, self.puts))
    }

    fn weight(&self) -> usize {
        let keys = [&self.ends.newest, &self.ends.next].into_iter().flatten().map(|end| heap(&end.key));
        (size_of_val(&*self.events) + size_of_val(&*self.slots)) * 9 / 8 + keys.sum::<usize>()
    }
}

/// Runs `check` only if a count has moved since it last passed.
fn recheck(checked: &AtomicU64, count: u64, check: impl FnOnce(u64) -> bool) -> bool {
    let before = checked.load(Relaxed);
    if before == count {
        return true;
    }
    let passed = check(before);
    if passed {
        checked.store(count, Relaxed);
    }
    passed
}

/// The events of all fronts, each once however many timelines show it.
#[derive(Default)]
pub struct Prints {
    events: HashSet<Arc<str>>,
    /// That of the fronts too.
    pub weight: usize,
}

impl Prints {
    fn share(&mut self, event: &str) -> Arc<str> {
        self.events.get(event).cloned().unwrap_or_else(|| {
            let event = Arc::<str>::from(event);
            self.weight += print_weight(&event);
            self.events.insert(event.clone());
            event
        })
    }

    pub fn release(&mut self, front: Option<Front>) {
        let Some(front) = front else { return };
        self.weight -= front.weight();
        // Two holders are this front and the set.
        for event in front.events.into_iter().filter(|event| Arc::strong_count(event) == 2) {
            self.weight -= print_weight(&event);
            self.events.remove(&event);
        }
    }
}

fn print_weight(event: &str) -> usize {
    event.len() * 9 / 8 + OVERHEAD
}

impl View<'_> {
    /// Reads a timeline's front, if it has one of this shape that is still right.
    pub fn front<T>(&self, timeline: &Key, shape: Shape, read: impl FnOnce(&Front) -> T) -> Option<T> {
        let shelves = &self.0.shelves;
        let follows = shelves.follows(&Name::Follows(timeline.clone()))?;
        follows.front.read().as_ref().filter(|front| front.shape == shape && front.is_right(follows, shelves)).map(read)
    }

    /// Remembers a first page that was made from this view's `cards`, if there is room and nobody else is at it.
    pub fn keep_front<'a>(
        &self,
        (timeline, shape): (&Key, Shape),
        cards: &[Lent<'_>],
        events: impl Iterator<Item = &'a str>,
        ends: &Ends,
    ) {
        let shelves = &self.0.shelves;
        if !shelves.laps.is_short_of_room()
            && let Some(follows) = shelves.follows(&Name::Follows(timeline.clone()))
            && let Some(mut prints) = shelves.prints.try_lock()
        {
            let front = Front {
                shape,
                events: events.map(|event| prints.share(event)).collect(),
                ends: ends.clone(),
                slots: cards.iter().map(|card| card.slot).collect(),
                puts: shelves.puts,
                changes: shelves.sources.changes.into(),
                drops: shelves.drops.into(),
            };
            prints.weight += front.weight();
            let fits = prints.weight <= self.0.budget / SHARE && shelves.weight_with(&prints) <= self.0.budget;
            prints.release(if fits { follows.front.write().replace(front) } else { Some(front) });
        }
    }
}
