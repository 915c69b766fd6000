//! Feeds in one SQLite file. A commit is one transaction, journal included.

mod read;
mod write;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;

use super::{Batch, Bookmark, Commit, Entry, JOURNAL_AGE, List, Part, Record, Scan, Store, Stored, Subject, Tail};
use crate::{
    model::Time,
    runtime::sqlite::{Database, Readers},
};

/// The file's name in the data folder.
pub const FILE: &str = "feeds.db";
const MIGRATIONS: &[&str] = &[include_str!("format_1.sql")];

/// The embedded feed store.
pub struct Sqlite {
    database: Database,
    /// The cache is unusable while the journal is late, so reading it must not wait behind cache misses.
    journal: Readers,
}

impl Sqlite {
    /// Opens or creates the file.
    pub async fn open(path: PathBuf) -> Result<Self> {
        let database = Database::open(path, MIGRATIONS).await?;
        Ok(Self { journal: database.private_reader(), database })
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn records(&self, subjects: Vec<Subject>) -> Result<Vec<Option<Stored>>> {
        self.database.readers().read(move |db| read::records(db, &subjects)).await
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<Entry>>> {
        self.database.readers().read(move |db| read::scan(db, &scans)).await
    }

    async fn parts(&self, lists: Vec<List>) -> Result<Vec<Vec<Part>>> {
        self.database.readers().read(move |db| read::parts(db, &lists)).await
    }

    async fn commit(&self, batch: Arc<Batch>) -> Result<Commit> {
        self.database.write(move |db| write::commit(db, &batch).map(Commit::Done)).await
    }

    fn dump(&self) -> BoxStream<'_, Result<Arc<Record>>> {
        let (sender, mut receiver) = mpsc::channel(256);
        let (reader, records) = (self.database.private_reader(), sender.clone());
        tokio::spawn(async move {
            let dumped = reader.read(move |db| read::dump(db, |record| Ok(records.blocking_send(Ok(record))?)));
            if let Err(error) = dumped.await {
                let _nobody_may_be_listening = sender.send(Err(error)).await;
            }
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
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

    fn write_deadline(&self) -> Duration {
        Duration::ZERO
    }
}
