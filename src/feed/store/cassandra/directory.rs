//! The directory of each list: which segments it has, and what is known of them.
//!
//! A row is written after the entries that it describes, with a timestamp taken between writing those and counting
//! them. So of two rows for one segment, the one that wins has seen the entries of both, with no lock on the list.

use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use itertools::{Either, Itertools};
use scylla::value::{CqlValue, MaybeUnset};

use super::{
    cql::{self, Cql, Select, all},
    entries::{self, Contents, Copied},
};
use crate::{
    feed::store::{Family, List, Part},
    model::{Key, Time},
};

/// The mark of the highest timestamp in use.
pub const CLOCK: &str = "clock";
/// The latest segments of a list that a writer looks at, and counts if they were sealed without it.
const RECENT_SEGMENTS: u8 = 4;
/// A shared partition is read at one go if it has fewer rows than this.
const SHARED_ROWS: u8 = 16;
/// Bounds the memory of a bulk write.
const COPIES_AT_ONCE: usize = 400;
const UNKNOWN: Summary = (-1, i64::MIN, i64::MAX);

/// A segment's length, and its oldest and newest times.
type Summary = (i64, i64, i64);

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

fn partition(row: &Row) -> &Bytes {
    &row.0
}

impl Segment {
    fn new(number: i32, writes: Option<i64>, (length, oldest, newest): Summary) -> Self {
        let (oldest, newest) = (Time::from_micros(oldest), Time::from_micros(newest));
        Self { number, writes: writes.unwrap_or(0), length: length.try_into().ok(), oldest, newest }
    }
}

impl From<&Row> for Segment {
    fn from(&(_, _, number, writes, length, oldest, newest): &Row) -> Self {
        Self::new(number, writes, (length, oldest, newest))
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

impl Update {
    /// Subscriptions are read whole by every cold page, and by every write in order to count them.
    fn is_copied(&self) -> bool {
        self.place.0.family == Family::Subscriptions
    }
}

/// The last few segments of each list that has any, latest first.
pub async fn recent<'a>(cql: &Cql, lists: Vec<&'a List>) -> Result<HashMap<&'a List, Vec<Segment>>> {
    let one_by_one = async |lists| {
        let query = (&cql.directory_of_part, &[CqlValue::Int(RECENT_SEGMENTS.into())][..]);
        read(cql, query, lists, partition, |row| Segment::from(row)).await
    };
    let (sharing, others): (Vec<_>, Vec<_>) = lists.into_iter().partition(|list| shared(&list.prefix()).is_some());
    let (partitions, parts): (Vec<_>, Vec<_>) = sharing.iter().map(|list| address(list)).unzip();
    let query = (&cql.start_of_directory, &[CqlValue::Int(SHARED_ROWS.into())][..]);
    let mut parts = parts.into_iter();
    let of_part = |rows: &[Row]| {
        let part = parts.next().unwrap_or_default();
        let segments = rows.iter().filter(|row| row.1 == part).take(RECENT_SEGMENTS.into());
        Ok((rows.len() < SHARED_ROWS.into()).then(|| segments.map(Segment::from).collect_vec()))
    };
    let together = cql.select(query, &partitions, partition, of_part);
    let (together, mut found) = tokio::try_join!(together, one_by_one(others))?;
    let mut crowded = Vec::new();
    for (list, segments) in sharing.into_iter().zip(together) {
        match segments {
            None => crowded.push(list),
            Some(segments) if segments.is_empty() => {}
            Some(segments) => drop(found.insert(list, segments)),
        }
    }
    found.extend(one_by_one(crowded).await?);
    Ok(found)
}

/// All the segments of each list that has any, each with its entries if the directory has a copy of them.
pub async fn whole<'a>(cql: &Cql, lists: Vec<&'a List>) -> Result<HashMap<&'a List, Vec<(Segment, Copied)>>> {
    type Columns = (Bytes, String, i32, Option<i64>, i64, i64, i64, Copied);
    let copied = |&(_, _, number, writes, length, oldest, newest, ref copy): &Columns| {
        (Segment::new(number, writes, (length, oldest, newest)), copy.clone())
    };
    read(cql, (&cql.directory_with_contents, &[]), lists, |row: &Columns| &row.0, copied).await
}

/// What `each` makes of the rows of each list that has any. `rest` is bound after the part.
async fn read<'a, T: cql::Row, U>(
    cql: &Cql,
    (select, rest): (&Select, &[CqlValue]),
    lists: Vec<&'a List>,
    partition: fn(&T) -> &Bytes,
    each: fn(&T) -> U,
) -> Result<HashMap<&'a List, Vec<U>>> {
    let read_part = async |(part, lists): (&str, Vec<&'a List>)| {
        let rest = [&[CqlValue::Text(part.into())], rest].concat();
        let partitions = lists.iter().map(|list| address(list).0).collect_vec();
        let found: Vec<Vec<U>> =
            cql.select((select, &rest), &partitions, partition, |rows| Ok(rows.iter().map(each).collect())).await?;
        Ok(lists.into_iter().zip(found).filter(|(_, segments)| !segments.is_empty()))
    };
    let by_part = lists.into_iter().into_group_map_by(|list| address(list).1);
    Ok(all(by_part.into_iter().map(read_part)).await?.into_iter().flatten().collect())
}

/// The lengths of the parts of counted lists.
pub async fn parts(cql: &Cql, lists: &[List]) -> Result<Vec<Vec<Part>>> {
    let part = |rows: &[Row]| Part {
        name: Key::new(&rows[0].1).ok(),
        length: rows.iter().filter_map(|row| Segment::from(row).length).sum(),
    };
    let parts = |rows: &[Row]| Ok(rows.chunk_by(|a, b| a.1 == b.1).map(part).filter(|part| part.length > 0).collect());
    cql.select((&cql.directory, &[]), &lists.iter().map(List::prefix).collect_vec(), partition, parts).await
}

/// Writes the rows, and raises the mark that keeps later timestamps above `stamp` whatever happens to Redis.
pub async fn write(cql: &Cql, updates: Vec<Update>, stamp: i64) -> Result<()> {
    let (copied, others): (Vec<_>, Vec<_>) = updates.into_iter().partition(Update::is_copied);
    let copied = async {
        for updates in copied.chunks(COPIES_AT_ONCE) {
            write_rows(cql, updates, stamp).await?;
        }
        Ok(())
    };
    tokio::try_join!(copied, write_rows(cql, &others, stamp), cql.raise_mark(CLOCK, stamp)).map(drop)
}

async fn write_rows(cql: &Cql, updates: &[Update], stamp: i64) -> Result<()> {
    let counted = updates.iter().filter(|update| update.count).map(|update| count(cql, update));
    let mut counts = all(counted).await?.into_iter();
    let (put, deleted) =
        updates.iter().partition_map(|&Update { place: (ref list, segment), writes, count, sealed }| {
            let ((length, oldest, newest), contents) =
                count.then(|| counts.next()).flatten().unwrap_or((UNKNOWN, None));
            let (partition, part) = address(list);
            if length == 0 && sealed {
                return Either::Right((stamp, partition, part, segment));
            }
            let (writes, contents) = (MaybeUnset::from_option(writes), MaybeUnset::from_option(contents));
            Either::Left((partition, part, segment, writes, length, oldest, newest, contents, stamp))
        });
    tokio::try_join!(cql.write_rows(&cql.put_segment, put), cql.write_rows(&cql.delete_segment, deleted)).map(drop)
}

/// Reads a segment. One that has outgrown its copy gets an empty one.
async fn count(
    cql: &Cql,
    update @ Update { place: (list, segment), .. }: &Update,
) -> Result<(Summary, Option<Contents>)> {
    let summary = |(length, oldest, newest): (i64, Option<i64>, Option<i64>)| {
        (length, oldest.unwrap_or(i64::MIN), newest.unwrap_or(i64::MAX))
    };
    if update.is_copied()
        && let Some(copy) = entries::copy(cql, list, *segment).await?
    {
        let [oldest, newest] = [copy.last(), copy.first()].map(|entry| entry.map(|(time, ..)| *time));
        return Ok((summary((copy.len().try_into()?, oldest, newest)), Some(copy)));
    }
    let counted = cql.rows(&cql.summarize, (list.id(), *segment)).await?.pop();
    Ok((counted.map_or(UNKNOWN, summary), update.is_copied().then(Contents::new)))
}

/// The partition and the part under which a list's rows are.
fn address(list: &List) -> (Vec<u8>, &str) {
    let prefix = list.prefix();
    match shared(&prefix) {
        Some((partition, part)) => (partition.into(), part),
        None => (prefix, list.part.as_deref().unwrap_or_default()),
    }
}

/// The same for the list with this prefix, if it shares a partition. A post is usually in three lists of its author's,
/// and then reads and writes one partition here.
pub fn shared(prefix: &[u8]) -> Option<(&[u8], &'static str)> {
    let (&last, partition) = prefix.split_last()?;
    let parts = [(Family::Own, "own"), (Family::Out, "out"), (Family::Dependents, "dependents")];
    parts.into_iter().find(|(family, _)| *family as u8 == last).map(|(_, part)| (partition, part))
}
