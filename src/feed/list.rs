//! The one kind of index that a store keeps: named lists of entries, newest first.

use std::{hash::BuildHasher, sync::LazyLock};

use serde::{Deserialize, Serialize};

pub use crate::model::Position;
use crate::model::{Key, Time};

/// What a list holds. The numbers are part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// The events on a timeline itself.
    Own = 1,
    /// The events that a source shows to its subscribers.
    Out = 2,
    /// The events that depend on an object.
    Dependents = 3,
    /// The sub-events of a parent, in one part for each kind.
    Subevents = 4,
    /// Every event.
    All = 5,
    /// The sources that a timeline subscribes to.
    Subscriptions = 6,
    /// The timelines that subscribe to a source.
    Subscribers = 7,
    /// The cascades that are not finished.
    Jobs = 8,
    /// The subscriptions to a source that have a backlink, in one part for each.
    Backlinks = 9,
}

impl Family {
    /// The list of this family that belongs to `name`.
    pub fn of(self, name: &Key) -> List {
        List { family: self, name: name.clone(), part: None }
    }

    /// The list of a family that has only one.
    pub fn only(self) -> List {
        self.of(&Key::fixed("*"))
    }

    /// Whether stores keep the exact length of these lists.
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Subevents | Self::Subscriptions)
    }
}

/// The name of a list.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct List {
    /// What it holds.
    pub family: Family,
    /// Whose it is.
    pub name: Key,
    /// Which part, in a family that is split.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Key>,
}

impl List {
    /// The same list's `part`.
    pub fn part(&self, part: Option<Key>) -> Self {
        Self { part, ..self.clone() }
    }

    /// The bytes that stores file the list under.
    pub fn id(&self) -> Vec<u8> {
        let mut id = self.prefix();
        id.extend(self.part.as_deref().unwrap_or_default().bytes());
        id
    }

    /// What the ids of all its parts start with. 0xFF is never in UTF-8, so no name runs into the next field.
    pub fn prefix(&self) -> Vec<u8> {
        // A post is usually in its author's own, out and dependents lists, so those sort together, and differ only in
        // their last byte. The embedded store relies on both to give them one row.
        let shelf = match self.family {
            Family::Own | Family::Out | Family::Dependents => 1,
            other => other as u8,
        };
        [&[shelf], self.name.as_bytes(), &[0xFF, self.family as u8]].concat()
    }

    /// Stands for the list in memory, where comparing names would cost more than the merge.
    pub(super) fn fingerprint(&self) -> u64 {
        static HASHER: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
        HASHER.hash_one(self)
    }
}

/// One item of a list.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    /// Where it is.
    pub position: Position,
    /// In the lists of subscriptions, the subscription's `since`.
    pub since: Option<Time>,
}

/// A request for the newest entries of a list.
#[derive(Debug, Clone)]
pub struct Scan {
    /// The list.
    pub list: List,
    /// Only entries older than this.
    pub before: Option<Position>,
    /// Fewer entries than this come back only at the end of the list.
    pub limit: usize,
}
