//! The directory of each list: which segments it has, and what is known of them.
//!
//! A row is written after the entries that it describes, with a timestamp taken between writing those and counting
//! them. So of two rows for one segment, the one that wins has seen the entries of both, with no lock on the list.

use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use itertools::{Either, Itertools};
use scylla::value::{CqlValue, MaybeUnset};

use super::cql::{Cql, all};
use crate::{
    feed::store::{List, Part},
    model::{Key, Time},
};

const UNKNOWN: i64 = -1;

/// One segment of one list.
pub type Place = (List, i32);

/// A row of the directory.
#[derive(Clone, Copy)]
pub struct Segment {
    pub number: i32,
    /// Entries ever put in it, which bounds its rows and its tombstones alike.
    pub writes: i64,
    /// `None` if it has grown since it was last counted. Its bounds are then all of time. In a list that is not counted,
    /// deletes may leave it too high and its bounds too wide, until the segment is empty.
    pub length: Option<u64>,
    pub oldest: Time,
    pub newest: Time,
}

type Row = (Bytes, String, i32, Option<i64>, i64, i64, i64);

fn prefix(row: &Row) -> &Bytes {
    &row.0
}

impl From<&Row> for Segment {
    fn from(&(_, _, number, writes, length, oldest, newest): &Row) -> Self {
        let (oldest, newest) = (Time::from_micros(oldest), Time::from_micros(newest));
        Self { number, writes: writes.unwrap_or(0), length: length.try_into().ok(), oldest, newest }
    }
}

/// What to do to a segment's row.
pub struct Update {
    pub place: Place,
    /// Its new number of writes, if it had any.
    pub writes: Option<i64>,
    /// Whether to count it, or only to note that it has grown.
    pub count: bool,
    /// A later segment exists, so this one can be dropped when it is empty.
    pub sealed: bool,
}

/// The last `limit` segments of each list that has any, latest first.
pub async fn read<'a>(cql: &Cql, lists: Vec<&'a List>, limit: i32) -> Result<HashMap<&'a List, Vec<Segment>>> {
    let read_part = async |(part, lists): (&str, Vec<&'a List>)| {
        let rest = [CqlValue::Text(part.into()), CqlValue::Int(limit)];
        let prefixes = lists.iter().map(|list| list.prefix()).collect_vec();
        let segments = |rows: &[Row]| Ok(rows.iter().map(Segment::from).collect_vec());
        let found = cql.select((&cql.directory_of_part, &rest), &prefixes, prefix, segments).await?;
        Ok(lists.into_iter().zip(found).filter(|(_, segments)| !segments.is_empty()))
    };
    let by_part = lists.into_iter().into_group_map_by(|list| part(list));
    Ok(all(by_part.into_iter().map(read_part)).await?.into_iter().flatten().collect())
}

/// The lengths of the parts of counted lists.
pub async fn parts(cql: &Cql, lists: &[List]) -> Result<Vec<Vec<Part>>> {
    let part = |rows: &[Row]| Part {
        name: Key::new(&rows[0].1).ok(),
        length: rows.iter().filter_map(|row| Segment::from(row).length).sum(),
    };
    let parts = |rows: &[Row]| Ok(rows.chunk_by(|a, b| a.1 == b.1).map(part).filter(|part| part.length > 0).collect());
    cql.select((&cql.directory, &[]), &lists.iter().map(List::prefix).collect_vec(), prefix, parts).await
}

/// Writes the rows, and raises the mark that keeps later timestamps above `stamp` whatever happens to Redis.
pub async fn write(cql: &Cql, updates: Vec<Update>, stamp: i64) -> Result<()> {
    let counted = updates.iter().filter(|update| update.count).map(|Update { place: (list, segment), .. }| {
        cql.rows::<(i64, Option<i64>, Option<i64>)>(&cql.summarize, (list.id(), *segment))
    });
    let mut summaries = all(counted).await?.into_iter().flatten();
    let (put, deleted) =
        updates.iter().partition_map(|&Update { place: (ref list, segment), writes, count, sealed }| {
            let (length, oldest, newest) = count.then(|| summaries.next()).flatten().unwrap_or((UNKNOWN, None, None));
            if length == 0 && sealed {
                return Either::Right((stamp, list.prefix(), part(list), segment));
            }
            let (oldest, newest) = (oldest.unwrap_or(i64::MIN), newest.unwrap_or(i64::MAX));
            Either::Left((
                list.prefix(),
                part(list),
                segment,
                MaybeUnset::from_option(writes),
                length,
                oldest,
                newest,
                stamp,
            ))
        });
    let (put, deleted) = (cql.write_rows(&cql.put_segment, put), cql.write_rows(&cql.delete_segment, deleted));
    tokio::try_join!(put, deleted, cql.write(&cql.put_clock, (stamp, stamp))).map(drop)
}

fn part(list: &List) -> &str {
    list.part.as_deref().unwrap_or_default()
}
