//! What the search needs from a database: posts by key, an index by cell and rank, and markers.

pub mod mongodb;
pub mod sqlite;

use std::borrow::Cow;

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::BoxStream;

use super::{Marker, Post, Serial};
pub use super::{cells::Filing, rank::Rank};
use crate::model::{Key, Location, Time};

/// A database that holds posts. Answers come in no order, and leave out what is not there.
#[async_trait]
pub trait Store: Send + Sync {
    /// Creates what writing needs.
    async fn prepare(&self) -> Result<()>;

    /// Adds the rows whose keys are new, durably, and counts them. If it is cut short, it may have added some.
    async fn insert(&self, rows: Vec<Row<'_>>) -> Result<u64>;

    /// Removes some posts and replaces others, each only if it is still there in that version.
    async fn amend(&self, gone: Vec<(Key, Serial)>, changed: Vec<Row<'_>>) -> Result<()>;

    /// Removes the posts that are selected, and counts them.
    async fn delete(&self, selection: Selection) -> Result<u64>;

    /// The posts with these keys.
    async fn posts(&self, keys: Vec<Key>) -> Result<Vec<Post>>;

    /// The keys of these authors' posts.
    async fn written_by(&self, authors: Vec<Key>) -> Result<Vec<Key>>;

    /// Every area that has a post.
    async fn areas(&self) -> Result<Vec<i64>>;

    /// The cells of these areas that have a post.
    async fn cells(&self, areas: Vec<i64>) -> Result<Vec<i64>>;

    /// The highest ranks in a window, highest first.
    async fn newest(&self, window: Window) -> Result<Vec<(Rank, Location)>>;

    /// Raises each stored marker to these, and then moves the generation.
    async fn mark(&self, markers: Vec<Marker>) -> Result<()>;

    /// The markers with these keys.
    async fn markers(&self, keys: Vec<Key>) -> Result<Vec<Marker>>;

    /// Counts the calls of [`Store::mark`].
    async fn generation(&self) -> Result<i64>;

    /// The posts that are selected, in bounded memory.
    fn dump(&self, selection: Selection) -> BoxStream<'_, Result<Post>>;

    /// Every marker, in bounded memory.
    fn dump_markers(&self) -> BoxStream<'_, Result<Marker>>;
}

/// A post on its way into a store.
pub struct Row<'a> {
    /// The post.
    pub post: Cow<'a, Post>,
    /// Where the search finds it.
    pub spot: Option<Location>,
}

impl Row<'_> {
    /// Its place in the index.
    pub fn filing(&self) -> Option<Filing> {
        self.spot.map(Filing::new)
    }
}

/// A stretch of the index.
#[derive(Debug, Clone)]
pub struct Window {
    /// The cells that are merged.
    pub cells: Vec<i64>,
    /// The lowest rank.
    pub from: Rank,
    /// Above the highest.
    pub before: Rank,
    /// Fewer entries than this come back only at the end.
    pub limit: usize,
}

/// Some of the posts. The default is all.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Only those that this source brought.
    pub source: Option<String>,
    /// Only those from this time on.
    pub since: Option<Time>,
    /// Only those from before this time.
    pub until: Option<Time>,
}

impl Selection {
    fn micros(&self) -> (i64, i64) {
        (self.since.unwrap_or(Time::MIN).micros(), self.until.unwrap_or(Time::MAX).micros())
    }
}
