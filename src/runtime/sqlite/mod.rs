//! An SQLite file that several processes share: WAL, full sync, a format version and fair turns at writing.

mod checkpoint;
mod readers;
mod writer;

use std::{
    convert::Infallible,
    fs::OpenOptions,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use checkpoint::Checkpointer;
use futures::{StreamExt, stream::BoxStream};
pub use readers::Readers;
use rusqlite::{Connection, ErrorCode};
use tokio::{
    fs::File,
    sync::{Mutex, mpsc},
    task::spawn_blocking,
    time::sleep,
};
use writer::{Closing, Queue, Writer};

/// How long a writer waits for another process's transaction, in milliseconds.
const PATIENCE_MS: i32 = 30_000;
/// How often the WAL is synced while any write is not done.
const SYNC_AHEAD: Duration = Duration::from_millis(50);
/// Rows of a stream that cross between threads together.
const STREAM_CHUNK: usize = 64;

/// What a file is like.
#[derive(Clone, Copy)]
pub struct Layout {
    /// `migrations[n]` is the SQL that takes format `n` to `n + 1`.
    pub migrations: &'static [&'static str],
    /// The page of a new file. Small ones suit scattered writes, and large ones take fewer system calls to append.
    pub page_bytes: u32,
}

/// One database file, with its writer and a pool of readers.
pub struct Database {
    path: PathBuf,
    readers: Readers,
    writer: Queue,
    checkpointer: Arc<Checkpointer>,
    /// Held by the one write that syncs the WAL, however many wait for the writer.
    syncing: Mutex<()>,
    /// Last, since the writer must be the last to close.
    _closing: Closing,
}

impl Database {
    /// Opens or creates the file.
    pub async fn open(path: PathBuf, layout: Layout) -> Result<Self> {
        let readers = Readers::new(&path, std::thread::available_parallelism()?.get().min(16));
        let own = path.clone();
        let writer = spawn_blocking(move || Writer::open(&own, layout)).await?;
        let (writer, _closing) = writer.with_context(|| format!("cannot open {}", path.display()))?.start()?;
        Ok(Self {
            checkpointer: Checkpointer::new(&path, &writer),
            path,
            readers,
            writer,
            syncing: Mutex::default(),
            _closing,
        })
    }

    /// Runs `work` in a write transaction, which is on disk when this returns.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let checkpointer = self.checkpointer.clone();
        let write = move |writer: &mut Writer| {
            let transaction = writer.begin()?;
            let value = work(&transaction)?;
            transaction.commit()?;
            checkpointer.consider(&writer.connection);
            Ok(value)
        };
        tokio::select! {
            written = self.writer.submit(write) => written.context("the write panicked")?,
            never = self.sync_ahead() => match never {},
        }
    }

    /// Sends the pages that a long transaction has spilled to the disk, so that its commit has less to wait for.
    async fn sync_ahead(&self) -> Infallible {
        let _turn = self.syncing.lock().await;
        loop {
            sleep(SYNC_AHEAD).await;
            // SQLite holds no lock on the WAL, so closing it drops none.
            let sync = async { File::open(beside(&self.path, "-wal")).await?.sync_data().await };
            let _the_commit_will_tell = sync.await;
        }
    }

    /// Runs `work` on one snapshot, through the writer. That keeps its cached pages across this process's own commits,
    /// where a reader would have to fetch them again.
    pub async fn read_between_writes<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.submit(|writer| work(&*writer.connection.transaction()?)).await.context("the read panicked")?
    }

    /// The shared pool of readers.
    pub fn readers(&self) -> &Readers {
        &self.readers
    }

    /// A reader that never queues behind the pool.
    pub fn private_reader(&self) -> Readers {
        Readers::new(&self.path, 1)
    }

    /// What `read` finds in one snapshot, as fast as it is taken.
    pub fn stream<T: Send + Sync + 'static>(
        &self,
        read: impl FnOnce(&Connection, &mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (sender, mut receiver) = mpsc::channel(4);
        let (reader, chunks) = (self.private_reader(), sender.clone());
        tokio::spawn(async move {
            let read = reader.read(move |db| {
                let mut chunk = Vec::new();
                read(db, &mut |item| {
                    chunk.push(Ok(item));
                    if chunk.len() == STREAM_CHUNK {
                        Ok(chunks.blocking_send(std::mem::take(&mut chunk))?)
                    } else {
                        Ok(())
                    }
                })?;
                Ok(chunks.blocking_send(chunk)?)
            });
            if let Err(error) = read.await {
                let _nobody_may_be_listening = sender.send(vec![Err(error)]).await;
            }
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).flat_map(futures::stream::iter).boxed()
    }

    /// Copies one snapshot of a database to a new file, while other processes go on writing it.
    pub fn copy(from: &Path, to: &Path) -> Result<()> {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(to)?;
        connect(from)?.execute("VACUUM INTO ?", [to.to_str().context("the path is not UTF-8")?])?;
        Ok(())
    }

    /// Deletes a database, unless a process has it open: that one would go on writing to a file that is gone.
    pub fn remove(path: &Path) -> Result<()> {
        if path.exists() {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(1))?;
            let locked = connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE");
            let in_use = locked.is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy));
            ensure!(!in_use, "{} is in use; stop the roles first", path.display());
        }
        for suffix in ["", "-wal", "-shm", "-turn"] {
            let file = beside(path, suffix);
            if file.exists() {
                std::fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?;
            }
        }
        Ok(())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.checkpointer.wait();
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(64);
    be_patient(&mut connection)?;
    Ok(connection)
}

fn be_patient(connection: &mut Connection) -> Result<()> {
    Ok(connection.busy_handler(Some(|waited| {
        std::thread::sleep(Duration::from_millis(1));
        waited < PATIENCE_MS
    }))?)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
