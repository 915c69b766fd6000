//! What the feed engine needs from a database: records, ordered lists and a journal.
//!
//! A store knows no feed rule. Every read takes many keys, so that a cold page costs a fixed number of round trips.

pub mod cassandra;
pub mod sqlite;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::BoxStream;

pub use super::{
    list::{Entry, Family, List, Position, Scan},
    record::{Change, Job, Notice, Record, Stored, Subject},
    rules::{Batch, Decision},
};
use crate::model::{Key, Time};

/// The journal keeps at least this much. A process that falls further behind drops its cache.
const JOURNAL_AGE: Duration = Duration::from_secs(30);
/// Commits in one read of the journal.
const JOURNAL_READ: usize = 256;
/// Pages do not wait for a write that takes longer.
pub(super) const SLOW_WRITE: Duration = Duration::from_millis(250);

/// A database that holds feeds. Answers come in the order of the questions.
#[async_trait]
pub trait Store: Send + Sync {
    /// The record of each subject.
    async fn records(&self, subjects: Vec<Subject>) -> Result<Vec<Option<Stored>>>;

    /// The entries that each scan asks for. They may include ones that a write in progress has not committed.
    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<Entry>>>;

    /// Its sources' heads, if it keeps them where they cost much less to read than a scan.
    fn heads(&self) -> Option<&dyn Heads> {
        None
    }

    /// The parts of each counted list that are not empty, in order.
    async fn parts(&self, lists: Vec<List>) -> Result<Vec<Vec<Part>>>;

    /// Locks the batch's subjects, decides it, and makes the changes durable and their notices readable.
    /// New jobs are durable before anything else is.
    async fn commit(&self, batch: Arc<Batch>) -> Result<Commit>;

    /// Every record, in bounded memory.
    fn dump(&self) -> BoxStream<'_, Result<Arc<Record>>>;

    /// The notices that follow `after`.
    async fn journal(&self, after: Option<Bookmark>) -> Result<Tail>;

    /// Does `change` to the pin, past which the journal is not trimmed, and says what the journal holds.
    async fn pin(&self, change: Pin) -> Result<Extent>;

    /// Called every second: proves that the store answers, and does its housekeeping.
    async fn maintain(&self) -> Result<()>;

    /// How many operations of an import are best in one commit.
    fn bulk(&self) -> usize;

    /// How many steps are worth a commit beside one that is running, if any are. The later must show last.
    fn overlap(&self, _running: &Batch) -> Option<usize> {
        None
    }

    /// How long a write may still land after the journal has lost track of it.
    fn write_deadline(&self) -> Duration;
}

/// The newest times of [`Family::Out`] and [`Family::Own`] lists, by which a merge tells which few of them to scan.
#[async_trait]
pub trait Heads: Send + Sync {
    /// For each list, a time that nothing in it is later than. `Time::MIN` says that it is empty.
    async fn of(&self, lists: Vec<List>) -> Result<Vec<Time>>;

    /// The top of each list, if it can tell just now. That costs less still.
    /// Entries are needed only of the `best` few, by their heads.
    async fn tops(&self, lists: Vec<List>, best: usize) -> Option<Vec<Top>>;
}

/// What is known of the newest entries of a list.
pub enum Top {
    /// The first few, as a scan would give them. There may be none.
    Entries {
        /// Newest first.
        positions: Vec<Position>,
        /// None of the others is later than this.
        rest: Time,
        /// Objects that a page with these entries is likely to show.
        objects: Vec<Key>,
    },
    /// Only that none is later than this, as for many other lists. Its head may be far lower.
    Below(Time),
}

/// One part of a counted list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    /// Its name, in a family that is split.
    pub name: Option<Key>,
    /// How many entries it has.
    pub length: u64,
}

/// The length of a whole list.
fn total(parts: &[Part]) -> u64 {
    parts.iter().map(|part| part.length).sum()
}

/// How a commit ended.
pub enum Commit {
    /// It is durable.
    Done(Decision),
    /// Nothing was written, because another process is writing these subjects.
    Contended(Vec<Subject>),
}

/// A place in the journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bookmark {
    /// Changes when the journal starts afresh.
    pub epoch: i64,
    /// Counts commits, with no holes.
    pub number: i64,
}

impl Bookmark {
    /// Whether a reader that is here has passed `other`.
    pub fn covers(self, other: Self) -> bool {
        self.epoch == other.epoch && self.number >= other.number
    }
}

impl std::fmt::Display for Bookmark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:x}.{}", self.epoch, self.number)
    }
}

impl std::str::FromStr for Bookmark {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (epoch, number) = text.split_once('.').unwrap_or_default();
        Ok(Self {
            epoch: u64::from_str_radix(epoch, 16)?.cast_signed(),
            number: (number.parse::<u64>()? % (1 << 53)).cast_signed(),
        })
    }
}

/// What to do to the pin.
#[derive(Debug, Clone, Copy)]
pub enum Pin {
    /// Nothing.
    Look,
    /// Put it at the journal's start, if there is none.
    Ensure,
    /// Put it here.
    Move(Bookmark),
    /// Take it away.
    Remove,
}

/// What the journal holds.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// The pin, which may be from an earlier epoch.
    pub pin: Option<Bookmark>,
    /// Just before its oldest commit.
    pub start: Bookmark,
    /// Its newest commit.
    pub end: Bookmark,
}

/// What a read of the journal found.
pub struct Tail {
    /// Where the next read starts.
    pub bookmark: Bookmark,
    /// The notices, or `None` if some are lost; the bookmark is then the journal's end.
    pub notices: Option<Vec<Notice>>,
    /// Whether the read reached the end.
    pub at_end: bool,
    /// If it did, every write that dates an event before this time had ended, unless it was slow. A store whose writes
    /// show whole and in order gives `Time::MAX`.
    pub horizon: Time,
}

impl Tail {
    /// Judges the numbered `commits` that a store found past `after`, when its journal ended at `end`.
    fn new(after: Option<Bookmark>, end: Bookmark, commits: Vec<(i64, String)>, horizon: Time) -> Result<Self> {
        let next = commits.first().map_or(end.number + 1, |(number, _)| *number);
        if after != Some(Bookmark { number: next - 1, ..end }) {
            return Ok(Self { bookmark: end, notices: None, at_end: true, horizon });
        }
        let mut notices = Vec::new();
        for (_, json) in &commits {
            notices.append(&mut serde_json::from_str(json)?);
        }
        let bookmark = Bookmark { number: commits.last().map_or(end.number, |(number, _)| *number), ..end };
        Ok(Self { bookmark, notices: Some(notices), at_end: bookmark == end, horizon })
    }
}
