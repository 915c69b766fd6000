//! An SQLite file that several processes share: WAL, full sync, a format version and fair turns at writing.

mod checkpoint;

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use checkpoint::Checkpointer;
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
};

/// How long a writer waits for another process's transaction, in milliseconds.
const PATIENCE_MS: i32 = 30_000;
const WRITER_CACHE_KB: i64 = 16 * 1024;

/// Rows of a stream that cross between threads together.
const STREAM_CHUNK: usize = 64;

/// One database file, with its writer and a pool of readers.
pub struct Database {
    writer: Arc<Mutex<Writer>>,
    readers: Readers,
}

impl Database {
    /// Opens or creates the file. `migrations[n]` is the SQL that takes format `n` to `n + 1`.
    pub async fn open(path: PathBuf, migrations: &'static [&'static str]) -> Result<Self> {
        let readers = Readers::new(&path, std::thread::available_parallelism()?.get().min(16));
        let writer = spawn_blocking(move || {
            Writer::open(&path, migrations).with_context(|| format!("cannot open {}", path.display()))
        });
        Ok(Self { writer: Arc::new(Mutex::new(writer.await??)), readers })
    }

    /// Runs `work` in a write transaction, which is on disk when this returns.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.writer.clone();
        spawn_blocking(move || {
            let mut writer = shared.lock();
            let transaction = writer.begin()?;
            let value = work(&transaction)?;
            transaction.commit()?;
            writer.checkpointer.consider(&writer.connection, &shared);
            Ok(value)
        })
        .await?
    }

    /// The shared pool of readers.
    pub fn readers(&self) -> &Readers {
        &self.readers
    }

    /// A reader that never queues behind the pool.
    pub fn private_reader(&self) -> Readers {
        Readers::new(&self.readers.0.path, 1)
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

    /// Deletes a database that no process has open.
    pub fn remove(path: &Path) -> Result<()> {
        for suffix in ["", "-wal", "-shm", "-turn"] {
            let file = beside(path, suffix);
            if file.exists() {
                std::fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?;
            }
        }
        Ok(())
    }
}

struct Writer {
    connection: Connection,
    /// Held while waiting for SQLite's write lock. That lock is polled, so without a turnstile a bulk import would
    /// take it back before a waiting server ever saw it free.
    turn: File,
    checkpointer: Checkpointer,
}

impl Writer {
    fn open(path: &Path, migrations: &[&str]) -> Result<Self> {
        let private = |path: &Path| OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        let turn = private(&beside(path, "-turn"))?;
        turn.lock()?;
        // Closing a file drops the locks that SQLite holds on it in this process, so an existing one is left alone.
        if !path.exists() {
            private(path)?;
        }
        let connection = connect(path)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        turn.unlock()?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "cache_size", -WRITER_CACHE_KB)?;
        connection.pragma_update(None, "wal_autocheckpoint", 0)?;
        connection.pragma_update(None, "journal_size_limit", checkpoint::KEPT_BYTES)?;
        let mut writer = Self { connection, turn, checkpointer: Checkpointer::new(path) };
        if format(&writer.connection)? != migrations.len() {
            writer.migrate(migrations)?;
        }
        Ok(writer)
    }

    fn migrate(&mut self, migrations: &[&str]) -> Result<()> {
        let transaction = self.begin()?;
        let (found, known) = (format(&transaction)?, migrations.len());
        ensure!(
            found <= known,
            "its format is {found}, and this release reads formats up to {known}; upgrade platform"
        );
        migrations[found..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.pragma_update(None, "user_version", known as i64)?;
        Ok(transaction.commit()?)
    }

    fn begin(&mut self) -> Result<Transaction<'_>> {
        self.turn.lock()?;
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate);
        self.turn.unlock()?;
        Ok(transaction?)
    }
}

/// Connections for reading, opened as they are needed.
#[derive(Clone)]
pub struct Readers(Arc<Pool>);

struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
}

impl Readers {
    fn new(path: &Path, size: usize) -> Self {
        Self(Arc::new(Pool { path: path.into(), idle: Mutex::default(), turns: Arc::new(Semaphore::new(size)) }))
    }

    /// Runs `work` on one snapshot.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pool = self.0.clone();
        let turn = pool.turns.clone().acquire_owned().await?;
        spawn_blocking(move || {
            let idle = pool.idle.lock().pop();
            let mut connection = idle.map_or_else(|| connect(&pool.path), Ok)?;
            let value = work(&*connection.transaction()?);
            pool.idle.lock().push(connection);
            drop(turn);
            value
        })
        .await?
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.busy_handler(Some(|waited| {
        std::thread::sleep(Duration::from_millis(1));
        waited < PATIENCE_MS
    }))?;
    Ok(connection)
}

fn format(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
