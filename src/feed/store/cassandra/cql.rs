//! The prepared statements, and running them with bounded concurrency.
//!
//! Every write carries its timestamp, so all of them are safe to retry and a late one cannot undo a newer one.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt, stream};
use scylla::{
    client::session::Session,
    deserialize::row::DeserializeRow,
    serialize::{row::SerializeRow, value::SerializeValue},
    statement::{
        batch::{Batch, BatchType},
        prepared::PreparedStatement,
    },
    value::CqlValue,
};
use tokio::sync::Semaphore;

use super::packing::pack;

/// Requests that a process has at the cluster at once.
const IN_FLIGHT: usize = 256;
/// Those of one call, so that a bulk write leaves room for readers.
const IN_FLIGHT_PER_CALL: usize = 96;
/// Partitions in one read. Asking for several shares the cost of a request, which is most of the cost of a small read.
const PARTITIONS: usize = 50;

pub struct Cql {
    pub session: Session,
    places: Semaphore,
    pub records: Select,
    pub all_records: PreparedStatement,
    pub put_record: PreparedStatement,
    pub delete_record: PreparedStatement,
    pub entries: Select,
    pub put_entry: PreparedStatement,
    pub delete_entry: PreparedStatement,
    pub summarize: PreparedStatement,
    pub directory: Select,
    pub start_of_directory: Select,
    pub directory_of_part: Select,
    pub directory_with_contents: Select,
    pub put_segment: PreparedStatement,
    pub delete_segment: PreparedStatement,
    pub heads: Select,
    pub heads_from_token: PreparedStatement,
    pub put_head: PreparedStatement,
    meta: PreparedStatement,
    put_meta: PreparedStatement,
}

/// A read of partitions by their first key. The form for one partition goes straight to a replica.
pub struct Select {
    one: PreparedStatement,
    many: PreparedStatement,
}

type Value<'a> = &'a (dyn SerializeValue + Sync);

/// A row that owns its values.
pub trait Row: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + Send {}
impl<T: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + Send> Row for T {}

impl Cql {
    pub async fn prepare(session: Session) -> Result<Self> {
        let prepare = async |cql: &str| {
            let mut statement = session.prepare(cql).await?;
            statement.set_is_idempotent(true);
            // Each names its columns, whose types never change, so answers need not describe them again.
            statement.set_use_cached_result_metadata(true);
            anyhow::Ok(statement)
        };
        let select = async |cql: &str| {
            anyhow::Ok(Select { one: prepare(&cql.replace(" IN ", " = ")).await?, many: prepare(cql).await? })
        };
        let directory = |more: &str, filter: &str| {
            format!(
                "SELECT list, part, segment, writes, length, oldest, newest{more} FROM segments WHERE list IN ? {filter}"
            )
        };
        Ok(Self {
            records: select("SELECT subject, written, body, segments FROM records WHERE subject IN ?").await?,
            all_records: prepare("SELECT body FROM records").await?,
            put_record: prepare(
                "INSERT INTO records (subject, written, body, segments) VALUES (?, ?, ?, ?) USING TIMESTAMP ?",
            )
            .await?,
            delete_record: prepare("DELETE FROM records USING TIMESTAMP ? WHERE subject = ?").await?,
            entries: select(
                "SELECT list, time, entry, since FROM lists WHERE list IN ? AND segment = ? AND (time, entry) < (?, ?) \
                 PER PARTITION LIMIT ?",
            )
            .await?,
            put_entry: prepare(
                "INSERT INTO lists (list, segment, time, entry, since) VALUES (?, ?, ?, ?, ?) USING TIMESTAMP ?",
            )
            .await?,
            delete_entry: prepare(
                "DELETE FROM lists USING TIMESTAMP ? WHERE list = ? AND segment = ? AND time = ? AND entry = ?",
            )
            .await?,
            summarize: prepare("SELECT count(*), min(time), max(time) FROM lists WHERE list = ? AND segment = ?")
                .await?,
            directory: select(&directory("", "")).await?,
            start_of_directory: select(&directory("", "PER PARTITION LIMIT ?")).await?,
            directory_of_part: select(&directory("", "AND part = ? PER PARTITION LIMIT ?")).await?,
            directory_with_contents: select(&directory(", contents", "AND part = ?")).await?,
            put_segment: prepare(
                "INSERT INTO segments (list, part, segment, writes, length, oldest, newest, contents) \
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
            )
            .await?,
            delete_segment: prepare(
                "DELETE FROM segments USING TIMESTAMP ? WHERE list = ? AND part = ? AND segment = ?",
            )
            .await?,
            heads: select("SELECT source, newest FROM heads WHERE source IN ?").await?,
            heads_from_token: prepare(
                "SELECT token(source), source, newest FROM heads WHERE token(source) >= ? LIMIT ?",
            )
            .await?,
            put_head: prepare("INSERT INTO heads (source, newest) VALUES (?, ?) USING TIMESTAMP ?").await?,
            meta: prepare("SELECT value FROM meta WHERE name = ?").await?,
            put_meta: prepare("INSERT INTO meta (name, value) VALUES (?, ?) USING TIMESTAMP ?").await?,
            places: Semaphore::new(IN_FLIGHT),
            session,
        })
    }

    /// One of the timestamps in `meta`, or 0 if it was never raised.
    pub async fn mark(&self, name: &str) -> Result<i64> {
        Ok(self.rows::<(i64,)>(&self.meta, (name,)).await?.pop().map_or(0, |(stamp,)| stamp))
    }

    pub async fn raise_mark(&self, name: &str, stamp: i64) -> Result<()> {
        self.write(&self.put_meta, (name, stamp, stamp)).await
    }

    /// What `each` makes of the rows of each partition. It is called once for each of `keys`, in their order. Those are
    /// the partitions' first keys, which `key` finds in a row. `rest` is bound after them.
    pub async fn select<T: Row, U>(
        &self,
        (select, rest): (&Select, &[CqlValue]),
        keys: &[Vec<u8>],
        key: fn(&T) -> &Bytes,
        mut each: impl FnMut(&[T]) -> Result<U>,
    ) -> Result<Vec<U>> {
        let read = async |keys: &[&Vec<u8>]| {
            let (statement, keys): (_, Value<'_>) = match keys {
                [key] => (&select.one, key),
                _ => (&select.many, &keys),
            };
            let rest = rest.iter().map(|value| value as Value<'_>);
            self.rows::<T>(statement, Vec::from_iter([keys].into_iter().chain(rest))).await
        };
        let distinct = Vec::from_iter(HashSet::from_iter(keys));
        let answers = all(distinct.chunks(PARTITIONS).map(read)).await?;
        let partitions = answers.iter().flat_map(|rows| rows.chunk_by(|a, b| key(a) == key(b)));
        let found: HashMap<_, _> = partitions.map(|rows| (&key(&rows[0])[..], rows)).collect();
        keys.iter().map(|key| each(found.get(&key[..]).copied().unwrap_or_default())).collect()
    }

    pub async fn rows<T: Row>(&self, statement: &PreparedStatement, values: impl SerializeRow) -> Result<Vec<T>> {
        let _place = self.places.acquire().await?;
        let result = self.session.execute_unpaged(statement, values).await.map_err(failed)?;
        Ok(result.into_rows_result()?.rows::<T>()?.collect::<Result<_, _>>()?)
    }

    async fn write(&self, statement: &PreparedStatement, values: impl SerializeRow) -> Result<()> {
        let _place = self.places.acquire().await?;
        self.session.execute_unpaged(statement, values).await.map(drop).map_err(failed)
    }

    /// Runs `statement` for each row, in no order.
    pub async fn write_rows<T: SerializeRow + Sync>(&self, statement: &PreparedStatement, rows: Vec<T>) -> Result<()> {
        let batches = pack(&self.session, statement, rows)?;
        all(batches.iter().map(|rows| self.write_batch(statement, rows))).await.map(drop)
    }

    async fn write_batch<T: SerializeRow + Sync>(&self, statement: &PreparedStatement, rows: &[T]) -> Result<()> {
        if let [row] = rows {
            return self.write(statement, row).await;
        }
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); rows.len()]);
        batch.set_is_idempotent(true);
        let _place = self.places.acquire().await?;
        self.session.batch(&batch, rows).await.map(drop).map_err(failed)
    }
}

/// Runs requests side by side, and gives their results in order.
pub fn all<T, F: Future<Output = Result<T>>, I: IntoIterator<Item = F>>(
    requests: I,
) -> impl Future<Output = Result<Vec<T>>> + use<T, F, I> {
    stream::iter(Vec::from_iter(requests)).buffered(IN_FLIGHT_PER_CALL).try_collect()
}

fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("Cassandra: {error}")
}
