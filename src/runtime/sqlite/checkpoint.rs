//! Copies the WAL into the database beside the writer, which would otherwise stand still for as long as that takes.
//!
//! The WAL starts afresh only once all of it is copied, so the writer is held off for the last few pages.

use std::{fs::File, mem::ManuallyDrop, path::Path, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::runtime::Handle;

use super::{Queue, connect};

/// Copying starts at this many pages. A large WAL folds many writes of one page into one write of the database.
const FIRST: i64 = 16_000;
/// The writer may be held off for this many.
const FEW: i64 = 400;
/// At this length it is held off however many are left.
const LONGEST: i64 = 48_000;
/// A WAL file that has grown past this is cut back when it starts afresh.
pub const KEPT_BYTES: i64 = (LONGEST + FIRST) * 4096;

#[derive(Clone)]
pub struct Checkpointer {
    path: Arc<Path>,
    writer: Queue,
    runtime: Handle,
    /// The database, locked while a checkpoint runs. It is never closed, since that would drop the locks that SQLite
    /// holds on it in this process.
    file: Arc<Mutex<Option<ManuallyDrop<File>>>>,
}

impl Checkpointer {
    pub fn new(path: &Path, writer: &Queue) -> Self {
        Self { path: path.into(), writer: writer.clone(), runtime: Handle::current(), file: Arc::default() }
    }

    /// Starts a checkpoint if one is due. The writer calls it after each commit.
    pub fn consider(self, connection: &Connection) {
        if !self.file.is_locked() && checkpoint(connection, "NOOP").is_ok_and(|wal| wal.length >= FIRST) {
            let _the_next_commit_tries_again = std::thread::Builder::new().spawn(move || self.copy());
        }
    }

    fn copy(&self) -> Result<()> {
        let Some(mut file) = self.file.try_lock() else { return Ok(()) };
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(ManuallyDrop::new(File::open(&self.path)?)),
        };
        let (connection, mut copied) = (connect(&self.path)?, 0);
        loop {
            let before = std::mem::replace(&mut copied, checkpoint(&connection, "PASSIVE")?.copied);
            // An old snapshot, or another process's checkpoint, is in the way.
            if copied <= before {
                return Ok(());
            }
            // SQLite syncs only at the very end, which would leave all of that wait to the writer.
            file.sync_data()?;
            if self.runtime.block_on(self.writer.run(|writer| finish(&writer.connection)))? {
                return Ok(());
            }
        }
    }
}

/// Copies the rest, unless another pass beside the writer is better, and says whether it did.
fn finish(connection: &Connection) -> Result<bool> {
    let wal = checkpoint(connection, "NOOP")?;
    let is_time = wal.length - wal.copied <= FEW || !(FIRST..LONGEST).contains(&wal.length);
    is_time.then(|| checkpoint(connection, "PASSIVE")).transpose().map(|done| done.is_some())
}

/// In pages.
struct Wal {
    length: i64,
    copied: i64,
}

fn checkpoint(connection: &Connection, mode: &str) -> Result<Wal> {
    let wal = |row: &rusqlite::Row| Ok(Wal { length: row.get(1)?, copied: row.get(2)? });
    Ok(connection.query_one(&format!("PRAGMA wal_checkpoint({mode})"), [], wal)?)
}
