//! Reads the entries in one segment of a list, and copies them into a single value.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use scylla::{
    deserialize::{
        DeserializationError, FrameSlice, TypeCheckError,
        value::{DeserializeValue, ListlikeIterator},
    },
    frame::response::result::ColumnType,
    value::CqlValue,
};

use super::cql::Cql;
use crate::{
    feed::store::{Entry, List, Position},
    model::{Invalid, Key, Time},
};

/// The most that a copy holds. Every write to its segment writes it again.
const COPY_ENTRIES: usize = 1_000;
const COPY_KEY_BYTES: usize = 40_000;

/// The reads that can share a query: those of one segment number, with one cursor and one limit.
pub type Shape<'a> = (i32, Option<&'a Position>, usize);

/// The time, key and `since` of each entry, newest first. Cassandra reads one value in far less time than many rows.
pub type Contents = Vec<(i64, String, Option<i64>)>;

/// [`Contents`] as they are read, which takes no allocation for each.
#[derive(Clone)]
pub struct Copied(pub Arc<[Entry]>);

impl<'frame, 'metadata> DeserializeValue<'frame, 'metadata> for Copied {
    fn type_check(column: &ColumnType<'_>) -> Result<(), TypeCheckError> {
        Contents::type_check(column)
    }

    fn deserialize(
        column: &'metadata ColumnType<'metadata>,
        value: Option<FrameSlice<'frame>>,
    ) -> Result<Self, DeserializationError> {
        let items = ListlikeIterator::deserialize(column, value)?;
        let mut entries = Vec::with_capacity(items.len());
        for item in items {
            let (time, key, since) = item?;
            entries.push(entry(time, key, since).map_err(DeserializationError::new)?);
        }
        Ok(Self(entries.into()))
    }
}

/// The entries in one segment of each of the lists with these ids.
pub async fn read(cql: &Cql, (segment, before, limit): Shape<'_>, ids: &[Vec<u8>]) -> Result<Vec<Vec<Entry>>> {
    type Columns = (Bytes, i64, String, Option<i64>);
    let (time, key) = before.map_or((Time::MAX, ""), |before| (before.time, &before.key));
    let limit = CqlValue::Int(limit.try_into().unwrap_or(i32::MAX));
    let rest = [CqlValue::Int(segment), CqlValue::BigInt(time.micros()), CqlValue::Text(key.into()), limit];
    let entries = |rows: &[Columns]| rows.iter().map(|(_, time, key, since)| Ok(entry(*time, key, *since)?)).collect();
    cql.select((&cql.entries, &rest), ids, |row: &Columns| &row.0, entries).await
}

/// Whether a segment has no entries left. It looks first just past one that was `removed`, which spares a cascade from
/// going through all the tombstones that it has left above.
pub async fn is_empty(cql: &Cql, list: &List, segment: i32, removed: &Position) -> Result<bool> {
    for before in [Some(removed), None] {
        if !read(cql, (segment, before, 1), &[list.id()]).await?[0].is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// All of a segment, unless that is too much.
pub async fn copy(cql: &Cql, list: &List, segment: i32) -> Result<Option<Contents>> {
    let entries = read(cql, (segment, None, COPY_ENTRIES + 1), &[list.id()]).await?.swap_remove(0);
    let bytes: usize = entries.iter().map(|entry| entry.position.key.len()).sum();
    let columns =
        |Entry { position, since }: &Entry| (position.time.micros(), position.key.to_string(), since.map(Time::micros));
    Ok((entries.len() <= COPY_ENTRIES && bytes <= COPY_KEY_BYTES).then(|| entries.iter().map(columns).collect()))
}

fn entry(time: i64, key: &str, since: Option<i64>) -> Result<Entry, Invalid> {
    let position = Position { time: Time::from_micros(time), key: Key::new(key)? };
    Ok(Entry { position, since: since.map(Time::from_micros).filter(|since| *since > Time::MIN) })
}
