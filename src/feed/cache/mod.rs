//! What pages are made of, in memory and within a budget: follow lists, heads, runs, cards and fronts.
//!
//! - A change only ever removes, so notices may come twice and in any order.
//! - A load takes a [`Ticket`] first, and is not kept if what it read has changed since.
//! - Nothing is served unless the journal was read to its end within the last 100 ms.
//!
//! One lock covers it all, so that a warm page takes it once. Eviction is by second chance.

mod front;
mod laps;
mod shelves;
mod sources;

use std::{
    hash::{BuildHasher, Hash},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub use front::{Ends, Front};
use parking_lot::{RwLock, RwLockReadGuard};
pub use shelves::Lent;
use shelves::{Item, Shelves};
use sources::{Follows, Pinned};

use super::{
    card::Card,
    list::{Family, Position},
    merge::{Lane, Route, merge},
    record::{Notice, Subject},
};
use crate::model::Key;

/// The longest that another process's write may go unseen.
const FRESHNESS: Duration = Duration::from_millis(100);
/// Recent changes are remembered by hash. A collision only keeps one load out of the cache.
const STRIPES: usize = 1 << 15;
/// An allocation's header and rounding, and a place in the eviction queue.
const OVERHEAD: usize = 96;

/// What an item is filed under.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Name {
    Event(Key),
    Object(Key),
    Follows(Key),
}

impl Name {
    pub fn key(&self) -> &Key {
        let (Self::Event(key) | Self::Object(key) | Self::Follows(key)) = self;
        key
    }
}

/// The moment at which a load began.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// What the cache knows of a timeline.
pub enum Timeline {
    Merged(Vec<Route>),
    /// Its follow list, but not enough entries.
    Lanes(Vec<Lane>),
    Unknown,
}

pub struct Cache(RwLock<State>);

/// The cache, under its lock.
pub struct View<'a>(RwLockReadGuard<'a, State>);

struct State {
    shelves: Shelves,
    budget: usize,
    fresh_until: Instant,
    keep_from: Instant,
    /// Counts changes.
    clock: u64,
    /// The clock at the last change in each stripe.
    changed: Box<[u64]>,
    hasher: foldhash::fast::RandomState,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        let now = Instant::now();
        Self(RwLock::new(State {
            shelves: Shelves::default(),
            budget,
            fresh_until: now,
            keep_from: now,
            clock: 0,
            changed: vec![0; STRIPES].into(),
            hasher: Default::default(),
        }))
    }

    /// Merges a timeline in place if everything is here.
    pub fn timeline(&self, name: &Key, before: Option<&Position>, wanted: usize) -> Timeline {
        match self.view().as_ref().and_then(|view| view.merge(name, before, wanted)) {
            Some(Ok(routes)) => Timeline::Merged(routes),
            Some(Err(lanes)) => Timeline::Lanes(lanes.to_lanes()),
            None => Timeline::Unknown,
        }
    }

    /// Gives each lane the head and run that are here.
    pub fn inform(&self, lanes: &mut [Lane]) {
        if let Some(View(state)) = self.view() {
            lanes.iter_mut().for_each(|lane| state.shelves.sources.inform(lane));
        }
    }

    pub fn cards(&self, names: &[Name]) -> Vec<Option<Arc<Card>>> {
        let Some(view) = self.view() else { return vec![None; names.len()] };
        view.cards(names).into_iter().map(|card| Some(card?.card.clone())).collect()
    }

    /// All of it, held still, unless it may be out of date.
    pub fn view(&self) -> Option<View<'_>> {
        Some(self.0.read()).filter(|state| Instant::now() < state.fresh_until).map(View)
    }

    /// Whether what is loaded now would be kept and served.
    pub fn keeps(&self) -> bool {
        self.view().is_some_and(|View(state)| Instant::now() >= state.keep_from && state.budget > 0)
    }

    pub fn ticket(&self) -> Ticket {
        let state = self.0.read();
        Ticket(if Instant::now() < state.keep_from { 0 } else { state.clock + 1 })
    }

    pub fn keep_cards<'a>(&self, ticket: Ticket, cards: impl Iterator<Item = (&'a Name, &'a Arc<Card>)>) {
        let mut state = self.0.write();
        for (name, card) in cards {
            if state.unchanged(name, ticket) {
                state.shelves.put(name, Item::Card(card.clone()));
            }
        }
        state.evict();
    }

    /// Keeps the run of each lane if that is from its top, or its head if it has no run.
    pub fn keep_lanes<'a>(&self, ticket: Ticket, lanes: impl Iterator<Item = &'a Lane>) {
        let mut lanes = lanes.filter(|lane| lane.run.as_ref().is_none_or(|run| run.is_top)).peekable();
        let Some(mut state) = lanes.peek().map(|_| self.0.write()) else { return };
        for lane in lanes {
            match &lane.run {
                _ if !state.unchanged(&lane.list, ticket) => {}
                Some(run) => state.shelves.put_run(&lane.list, run.clone()),
                None => state.shelves.sources.bound(lane),
            }
        }
        state.evict();
    }

    pub fn keep_follows(&self, ticket: Ticket, timeline: &Key, lanes: &[Lane]) {
        let (mut state, name) = (self.0.write(), Name::Follows(timeline.clone()));
        if state.unchanged(&name, ticket) {
            let follows = Follows::pin(lanes, &mut state.shelves.sources);
            state.shelves.put(&name, Item::Follows(Box::new(follows)));
            state.evict();
        }
    }

    /// Drops whatever these changes made wrong.
    pub fn forget(&self, notices: &[Notice]) {
        // In pieces, so that a bulk import does not hold up readers.
        for notices in notices.chunks(256) {
            let mut state = self.0.write();
            state.clock += 1;
            notices.iter().for_each(|notice| state.forget(notice));
        }
    }

    /// Drops everything, and keeps nothing that is loaded during the next `pause`.
    pub fn clear(&self, pause: Duration) {
        let mut state = self.0.write();
        state.clock += 1;
        let clock = state.clock;
        state.changed.fill(clock);
        state.keep_from = Instant::now() + pause;
        let dropped = std::mem::take(&mut state.shelves);
        drop(state);
        drop(dropped);
    }

    /// Every change from before `moment` has been forgotten.
    pub fn caught_up(&self, moment: Instant) {
        let mut state = self.0.write();
        state.fresh_until = moment + FRESHNESS;
        state.evict();
    }

    /// The bytes in use.
    pub fn weight(&self) -> usize {
        self.0.read().shelves.weight()
    }
}

impl View<'_> {
    /// A timeline's routes, or else its lanes if entries are lacking. `None` if its follow list is.
    pub fn merge(
        &self,
        name: &Key,
        before: Option<&Position>,
        wanted: usize,
    ) -> Option<Result<Vec<Route>, Pinned<'_>>> {
        let lanes = Pinned(self.0.shelves.follows(&Name::Follows(name.clone()))?, &self.0.shelves.sources);
        Some(merge(&lanes, before, wanted).map_err(|_| lanes))
    }

    pub fn cards(&self, names: &[Name]) -> Vec<Option<Lent<'_>>> {
        self.0.shelves.cards(names)
    }
}

impl State {
    fn stripe(&self, name: &impl Hash) -> usize {
        self.hasher.hash_one(name) as usize % STRIPES
    }

    fn unchanged(&self, name: &impl Hash, ticket: Ticket) -> bool {
        self.clock < ticket.0 || self.changed[self.stripe(name)] < ticket.0
    }

    fn forget(&mut self, notice: &Notice) {
        match &notice.subject {
            Subject::Event(key) => self.forget_item(&Name::Event(key.clone())),
            Subject::Object(key) => self.forget_item(&Name::Object(key.clone())),
            Subject::Subscription(timeline, _) => self.forget_item(&Name::Follows(timeline.clone())),
            Subject::Job(_) | Subject::Timeline(_) => {}
        }
        for list in &notice.lists {
            if list.family == Family::Subevents {
                self.forget_item(&Name::Event(list.name.clone()));
            }
            if matches!(list.family, Family::Own | Family::Out | Family::All | Family::Subevents) {
                self.changed[self.stripe(list)] = self.clock;
                self.shelves.sources.forget(list);
            }
        }
    }

    fn forget_item(&mut self, name: &Name) {
        self.changed[self.stripe(name)] = self.clock;
        self.shelves.forget(name);
    }

    fn evict(&mut self) {
        // Readers add fronts, and have no power to make room for them.
        let room = if self.shelves.laps.is_short_of_room() { 0 } else { self.budget / 64 };
        self.shelves.shrink(self.budget - room);
    }
}

/// What a key holds outside itself. Short ones are inline.
fn heap(key: &Key) -> usize {
    if key.len() < size_of::<Key>() { 0 } else { key.len() + 24 }
}

/// Marks an item as used. It looks first, so that cores do not fight over the line of a hot one.
fn touch(used: &AtomicBool) {
    if !used.load(Relaxed) {
        used.store(true, Relaxed);
    }
}
