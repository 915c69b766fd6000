//! What runners need from a database: versioned rows, guarded writes, and a log of what changed.
//!
//! A store knows nothing of leases. Versions come from one counter that is never behind the clock, in microseconds,
//! so they go on growing even after the store has lost its data.

pub mod redis;
pub mod sqlite;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde::Serialize;

/// Changes that the log holds. A reader that is further behind gets everything.
const LOG_LENGTH: i64 = 20_000;

/// The tables. The first three are logged, and mirrored by every runner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Table {
    /// A row for each runner, which it writes again and again to show that it lives.
    Runners,
    /// Whether each instance should run.
    Wishes,
    /// The runner that has each instance. The row's version is the fencing number.
    Claims,
    /// How each instance is doing.
    Statuses,
    /// What each instance last saved.
    Checkpoints,
    /// What has been done once.
    Notes,
}

impl Table {
    const LOGGED: [Self; 3] = [Self::Runners, Self::Wishes, Self::Claims];

    fn name(self) -> &'static str {
        self.into()
    }

    fn logged(name: &str) -> Option<Self> {
        Self::LOGGED.into_iter().find(|table| table.name() == name)
    }
}

impl From<Table> for &'static str {
    fn from(table: Table) -> Self {
        ["runners", "wishes", "claims", "statuses", "checkpoints", "notes"][table as usize]
    }
}

/// A row. In a list of changes, one whose version is [`ABSENT`] has been deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Row {
    /// Where it is.
    pub table: Table,
    /// Its key there.
    pub key: String,
    /// When it was last written.
    pub version: i64,
    /// What it holds.
    pub value: String,
}

/// The version of a row that does not exist.
pub const ABSENT: i64 = 0;
/// In a guard: any version but [`ABSENT`].
pub const PRESENT: i64 = -1;

/// Writes that happen together, and only if every guard holds.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Transaction {
    guards: Vec<(Table, String, i64)>,
    writes: Vec<(Table, String, Option<String>)>,
    /// Commands to take off the inbox.
    pub takes: usize,
}

impl Transaction {
    /// Requires a row to be at `version`.
    pub fn guard(mut self, table: Table, key: &str, version: i64) -> Self {
        self.guards.push((table, key.into(), version));
        self
    }

    /// Writes a row.
    pub fn put(mut self, table: Table, key: &str, value: impl Into<String>) -> Self {
        self.writes.push((table, key.into(), Some(value.into())));
        self
    }

    /// Deletes a row.
    pub fn delete(mut self, table: Table, key: &str) -> Self {
        self.writes.push((table, key.into(), None));
        self
    }
}

/// A place in the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bookmark {
    /// Changes whenever the store may have lost something.
    pub epoch: String,
    /// Counts changes.
    pub number: i64,
}

/// What a read of the log found.
#[derive(Debug)]
pub struct Changes {
    /// Where the next read starts.
    pub bookmark: Bookmark,
    /// How long the epoch has lasted.
    pub age: Duration,
    /// The latest version.
    pub version: i64,
    /// The rows are all that the logged tables hold, and not only what changed.
    pub whole: bool,
    /// Each row as it is now.
    pub rows: Vec<Row>,
    /// The inbox has commands.
    pub mail: bool,
}

/// A database that runners share. The methods with a default concern only a store that can lose data, or that other
/// programs write to.
#[async_trait]
pub trait Store: Send + Sync {
    /// Runs each transaction, and gives the version that it wrote or `None` if a guard failed. With an `epoch`, all
    /// fail unless the store is still in it.
    async fn commit(&self, epoch: Option<&str>, transactions: Vec<Transaction>) -> Result<Vec<Option<i64>>>;

    /// The rows that have these keys, or all of the table.
    async fn read(&self, table: Table, keys: Option<Vec<String>>) -> Result<Vec<Row>>;

    /// What has changed in the logged tables.
    async fn changes(&self, after: Option<&Bookmark>) -> Result<Changes>;

    /// Puts back those of `rows` that are newer than the store's, on behalf of a process that last saw version `seen`.
    /// It does nothing if the store, or another such process, saw the old epoch over `slack` later.
    async fn restore(&self, _seen: i64, _slack: Duration, _rows: &[Row]) -> Result<bool> {
        Ok(false)
    }

    /// The first `limit` commands that the Ruby gem has pushed, and its list of running instances.
    async fn inbox(&self, _limit: usize) -> Result<(Vec<Vec<u8>>, Option<Vec<u8>>)> {
        Ok((Vec::new(), None))
    }

    /// The ways in which its configuration could lose what is stored.
    async fn risks(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
