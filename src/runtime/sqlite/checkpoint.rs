//! Copies the WAL into the database beside the writer, which would otherwise stand still for as long as that takes.
//!
//! The WAL starts afresh only once all of it is copied, so the writer is held off for the last few pages.

use std::{
    fs::File,
    mem::ManuallyDrop,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::Connection;

use super::{Writer, connect};

/// Copying starts at this many pages. A large WAL folds many writes of one page into one write of the database.
const FIRST: i64 = 16_000;
/// The writer may be held off for this many.
const FEW: i64 = 400;
/// At this length it is held off however many are left.
const LONGEST: i64 = 48_000;
/// A WAL file that has grown past this is cut back when it starts afresh.
pub const KEPT_BYTES: i64 = (LONGEST + FIRST) * 4096;

pub struct Checkpointer {
    path: PathBuf,
    /// Locked while a checkpoint runs.
    files: Arc<tokio::sync::Mutex<Option<Files>>>,
}

struct Files {
    connection: Connection,
    /// Never closed, since that would drop the locks that SQLite holds on the database in this process.
    database: ManuallyDrop<File>,
}

impl Checkpointer {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), files: Arc::default() }
    }

    /// Starts a checkpoint if one is due. It is called after each commit on `connection`, which is the `writer`'s.
    pub fn consider(&self, connection: &Connection, writer: &Arc<Mutex<Writer>>) {
        let Ok(mut files) = self.files.clone().try_lock_owned() else { return };
        if checkpoint(connection, "NOOP").is_ok_and(|wal| wal.length >= FIRST) {
            let (path, writer) = (self.path.clone(), writer.clone());
            tokio::task::spawn_blocking(move || {
                let copied =
                    files.take().map_or_else(|| Files::open(&path), Ok).and_then(|own| files.insert(own).copy(&writer));
                if let Err(error) = copied {
                    tracing::debug!(%error, "the WAL was not copied; the next commit tries again");
                }
            });
        }
    }
}

impl Files {
    fn open(path: &Path) -> Result<Self> {
        Ok(Self { connection: connect(path)?, database: ManuallyDrop::new(File::open(path)?) })
    }

    fn copy(&self, writer: &Mutex<Writer>) -> Result<()> {
        let mut copied = 0;
        loop {
            let before = std::mem::replace(&mut copied, checkpoint(&self.connection, "PASSIVE")?.copied);
            // An old snapshot, or another process's checkpoint, is in the way.
            if copied <= before {
                return Ok(());
            }
            // SQLite syncs only at the very end, which would leave all of that wait to the writer.
            self.database.sync_data()?;
            let _held_off = writer.lock();
            let wal = checkpoint(&self.connection, "NOOP")?;
            if wal.length - wal.copied <= FEW || !(FIRST..LONGEST).contains(&wal.length) {
                return checkpoint(&self.connection, "PASSIVE").map(drop);
            }
        }
    }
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
