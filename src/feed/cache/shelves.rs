//! Where the cache puts its items, what they weigh, and which go first when there are too many.

use std::{
    collections::VecDeque,
    hash::BuildHasher,
    ops::Deref,
    sync::{Arc, atomic::AtomicBool},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{
    Name, OVERHEAD,
    front::Prints,
    heap,
    laps::Laps,
    sources::{Follows, Sources},
    touch,
};
use crate::feed::{
    card::Card,
    list::List,
    merge::{Run, lines, warm},
};

#[derive(Default)]
pub struct Shelves {
    /// A forgotten item leaves its slot until eviction reaches it, so that no name is in the queue twice.
    /// They are filed by hash, so that finding one compares no text. Two names with one hash take turns.
    slots: HashMap<u64, Slot>,
    hasher: foldhash::quality::RandomState,
    pub sources: Sources,
    queue: VecDeque<Queued>,
    pub laps: Laps,
    pub prints: Mutex<Prints>,
    /// Counts the items that were ever put, and the cards that were ever dropped.
    pub puts: u64,
    pub drops: u64,
    weight: usize,
}

struct Slot {
    name: Name,
    /// Which put filled it.
    put: u64,
    item: Option<Item>,
    used: AtomicBool,
}

pub enum Item {
    Card(Arc<Card>),
    Follows(Box<Follows>),
}

enum Queued {
    Slot(u64),
    Source(u32),
}

/// A card that stays on its shelf, which spares the cores from fighting over its reference count.
#[derive(Clone, Copy)]
pub struct Lent<'a> {
    pub(super) card: &'a Arc<Card>,
    pub(super) slot: u64,
}

impl Deref for Lent<'_> {
    type Target = Card;

    fn deref(&self) -> &Card {
        self.card
    }
}

impl Shelves {
    pub fn weight(&self) -> usize {
        self.weight_with(&self.prints.lock())
    }

    /// The same, for one who holds the `prints`.
    pub fn weight_with(&self, prints: &Prints) -> usize {
        self.weight + self.sources.weight + prints.weight
    }

    pub fn slot_of(&self, name: &Name) -> u64 {
        self.hasher.hash_one(name)
    }

    pub fn follows(&self, name: &Name) -> Option<&Follows> {
        let slot = self.slots.get(&self.slot_of(name)).filter(|slot| slot.name == *name)?;
        if let Item::Follows(follows) = slot.item()? { Some(follows) } else { None }
    }

    pub fn cards(&self, names: &[Name]) -> Vec<Option<Lent<'_>>> {
        // One step at a time for all of them, so that the cache misses of each step overlap.
        let hashes: Vec<_> = names.iter().map(|name| self.slot_of(name)).collect();
        let slots: Vec<_> = hashes.into_iter().map(|hash| (hash, self.slots.get(&hash))).collect();
        let found = Vec::from_iter(slots.into_iter().zip(names).map(|((slot, found), name)| {
            let Item::Card(card) = found.filter(|found| found.name == *name)?.item()? else { return None };
            Some(Lent { card, slot })
        }));
        warm(found.iter().flatten().map(|card| card.fields()));
        warm(found.iter().flatten().flat_map(|card| lines(card.json())));
        found
    }

    /// Whether each of `slots` has what it had after so many `puts`.
    pub fn still_hold(&self, slots: &[u64], puts: u64) -> bool {
        slots.iter().all(|slot| self.slots.get(slot).is_some_and(|slot| slot.put <= puts && slot.item().is_some()))
    }

    pub fn put(&mut self, name: &Name, item: Item) {
        let hash = self.slot_of(name);
        self.weight += slot_weight(name) + item.weight();
        self.puts += 1;
        let slot = Slot { name: name.clone(), put: self.puts, item: Some(item), used: AtomicBool::new(false) };
        match self.slots.insert(hash, slot) {
            Some(replaced) => self.discard(replaced),
            None => self.queue.push_back(Queued::Slot(hash)),
        }
    }

    pub fn put_run(&mut self, list: &List, run: Run) {
        self.queue.extend(self.sources.keep(list, run).map(Queued::Source));
    }

    pub fn forget(&mut self, name: &Name) {
        let hash = self.slot_of(name);
        let item = self.slots.get_mut(&hash).and_then(|slot| slot.item.take());
        self.release(item);
    }

    pub fn shrink(&mut self, budget: usize) {
        while self.weight() > budget
            && let Some(oldest) = self.queue.pop_front()
        {
            self.laps.step(self.queue.len() + 1);
            let evicted = match &oldest {
                Queued::Slot(hash) => self.evict(*hash),
                Queued::Source(number) => self.sources.evict(*number),
            };
            if !evicted {
                self.queue.push_back(oldest);
            }
        }
    }

    /// Drops a slot that was not used since the last call. A front gets no second chance, since it may be out of date.
    fn evict(&mut self, hash: u64) -> bool {
        if let Some(slot) = self.slots.get_mut(&hash)
            && std::mem::take(slot.used.get_mut())
        {
            if let Some(Item::Follows(follows)) = &mut slot.item {
                self.prints.get_mut().release(follows.front.get_mut().take());
            }
            return false;
        }
        if let Some(slot) = self.slots.remove(&hash) {
            self.discard(slot);
        }
        true
    }

    fn discard(&mut self, slot: Slot) {
        self.weight -= slot_weight(&slot.name);
        self.release(slot.item);
    }

    fn release(&mut self, item: Option<Item>) {
        self.weight -= item.as_ref().map_or(0, Item::weight);
        match item {
            Some(Item::Follows(mut follows)) => {
                self.prints.get_mut().release(follows.front.get_mut().take());
                follows.unpin(&mut self.sources);
            }
            Some(Item::Card(_)) => self.drops += 1,
            None => {}
        }
    }
}

impl Slot {
    fn item(&self) -> Option<&Item> {
        touch(&self.used);
        self.item.as_ref()
    }
}

impl Item {
    fn weight(&self) -> usize {
        let own = match self {
            Self::Card(card) => card.weight(),
            Self::Follows(follows) => follows.weight(),
        };
        // The allocator rounds sizes up by as much as an eighth.
        own + own / 8 + OVERHEAD
    }
}

fn slot_weight(name: &Name) -> usize {
    2 * size_of::<(u64, Slot)>() + heap(name.key())
}
