//! Feeds in one SQLite file. A commit is one transaction, journal included.

mod lists;
mod read;
mod write;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::BoxStream;

use super::{
    Batch, Bookmark, Commit, Entry, Extent, JOURNAL_AGE, List, Part, Pin, Record, Scan, Store, Stored, Subject, Tail,
};
use crate::{
    model::Time,
    runtime::sqlite::{Database, Layout, Readers},
};

/// The file's name in the data folder.
pub const FILE: &str = "feeds.db";
const LAYOUT: Layout =
    Layout { migrations: &[include_str!("format_1.sql"), include_str!("format_2.sql")], page_bytes: 4096 };

/// The embedded feed store.
pub struct Sqlite {
    database: Database,
    /// The cache is unusable while the journal is late, so reading it must not wait behind cache misses.
    journal: Readers,
}

impl Sqlite {
    /// Opens or creates the file.
    pub async fn open(path: PathBuf) -> Result<Self> {
        let database = Database::open(path, LAYOUT).await?;
        Ok(Self { journal: database.private_reader(), database })
    }

    /// For a copy that takes the original's place: it will number other commits alike, so no bookmark may carry over.
    pub async fn begin_epoch(&self) -> Result<()> {
        self.database.write(|db| Ok(db.execute_batch("UPDATE journal SET epoch = random()")?)).await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn records(&self, subjects: Vec<Subject>) -> Result<Vec<Option<Stored>>> {
        self.database.readers().read(move |db| read::records(db, &subjects)).await
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<Entry>>> {
        self.database.readers().read(move |db| lists::scan(db, &scans)).await
    }

    async fn parts(&self, lists: Vec<List>) -> Result<Vec<Vec<Part>>> {
        self.database.readers().read(move |db| read::parts(db, &lists)).await
    }

    async fn commit(&self, batch: Arc<Batch>) -> Result<Commit> {
        self.database.write(move |db| write::commit(db, &batch).map(Commit::Done)).await
    }

    fn dump(&self) -> BoxStream<'_, Result<Arc<Record>>> {
        self.database.stream(|db, each| read::dump(db, each))
    }

    async fn pin(&self, change: Pin) -> Result<Extent> {
        let extent = self.database.readers().read(read::extent).await?;
        match (change, extent.pin) {
            (Pin::Look, _) | (Pin::Ensure, Some(_)) => Ok(extent),
            _ => self.database.write(move |db| write::pin(db, change)).await,
        }
    }

    async fn journal(&self, after: Option<Bookmark>) -> Result<Tail> {
        self.journal.read(move |db| read::journal(db, after)).await
    }

    async fn maintain(&self) -> Result<()> {
        let cutoff = Time::now().micros() - JOURNAL_AGE.as_micros() as i64;
        if self.database.readers().read(move |db| read::journal_predates(db, cutoff)).await? {
            self.database.write(move |db| write::trim_journal(db, cutoff)).await?;
        }
        Ok(())
    }

    /// A commit costs a page for each author in it, and the more events it has, the more of them share one.
    fn bulk(&self) -> usize {
        80_000
    }

    fn write_deadline(&self) -> Duration {
        Duration::ZERO
    }
}
