//! Reads the newest entries of lists that are split into segments.

use anyhow::Result;
use bytes::Bytes;
use itertools::Itertools;
use scylla::value::CqlValue;

use super::{
    cql::{Cql, all},
    directory::{self, Segment},
};
use crate::{
    feed::store::{Entry, List, Position, Scan},
    model::{Key, Time},
};

/// A scan in progress.
struct Walk<'a> {
    scan: &'a Scan,
    /// The segments not yet read. The one that reaches latest in time is last.
    unread: Vec<Segment>,
    found: Vec<Entry>,
}

/// The scans that can share a query: those of one segment number, with one cursor and one limit.
type Shape<'a> = (i32, Option<&'a Position>, usize);

pub async fn scan(cql: &Cql, scans: &[Scan]) -> Result<Vec<Vec<Entry>>> {
    let directories = directory::read(cql, scans.iter().map(|scan| &scan.list).collect(), i32::MAX).await?;
    let mut walks = scans.iter().map(|scan| Walk::new(scan, directories.get(&scan.list))).collect_vec();
    // Most scans end in their first segment. The stride doubles for those whose segments overlap or are nearly empty.
    let mut stride = 1;
    loop {
        let mut reads = Vec::new();
        for (index, walk) in walks.iter_mut().enumerate() {
            let Scan { before, limit, .. } = walk.scan;
            let segments = std::iter::from_fn(|| walk.next_segment()).take(stride);
            reads.extend(segments.map(|segment| ((segment, before.as_ref(), *limit), index)));
        }
        if reads.is_empty() {
            return Ok(walks.into_iter().map(|walk| walk.found).collect());
        }
        let reads = reads.into_iter().into_group_map().into_iter().map(async |(shape, walks)| {
            let ids = walks.iter().map(|&index| scans[index].list.id()).collect_vec();
            Ok(walks.into_iter().zip(read(cql, shape, &ids).await?))
        });
        for (index, entries) in all(reads).await?.into_iter().flatten() {
            walks[index].add(entries);
        }
        stride *= 2;
    }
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

impl<'a> Walk<'a> {
    fn new(scan: &'a Scan, segments: Option<&Vec<Segment>>) -> Self {
        let before = scan.before.as_ref().map_or(Time::MAX, |before| before.time);
        let useful =
            segments.into_iter().flatten().filter(|segment| segment.length != Some(0) && segment.oldest <= before);
        Self {
            scan,
            unread: useful.copied().sorted_by_key(|segment| (segment.newest, segment.number)).collect(),
            found: Vec::new(),
        }
    }

    fn next_segment(&mut self) -> Option<i32> {
        let to_beat = self.found.get(self.scan.limit.checked_sub(1)?).map_or(Time::MIN, |last| last.position.time);
        self.unread.pop_if(|segment| segment.newest >= to_beat).map(|segment| segment.number)
    }

    fn add(&mut self, entries: Vec<Entry>) {
        if self.found.is_empty() {
            self.found = entries;
            return;
        }
        let merged = std::mem::take(&mut self.found).into_iter().merge_by(entries, |a, b| a.position > b.position);
        self.found = merged.dedup_by(|a, b| a.position == b.position).take(self.scan.limit).collect();
    }
}

/// The entries in one segment of each of the lists with these ids.
async fn read(cql: &Cql, (segment, before, limit): Shape<'_>, ids: &[Vec<u8>]) -> Result<Vec<Vec<Entry>>> {
    type Columns = (Bytes, i64, String, Option<i64>);
    let (time, key) = before.map_or((Time::MAX, ""), |before| (before.time, &before.key));
    let limit = CqlValue::Int(limit.try_into().unwrap_or(i32::MAX));
    let rest = [CqlValue::Int(segment), CqlValue::BigInt(time.micros()), CqlValue::Text(key.into()), limit];
    let entry = |(_, time, key, since): &Columns| {
        let position = Position { time: Time::from_micros(*time), key: Key::new(key)? };
        Ok(Entry { position, since: since.map(Time::from_micros).filter(|since| *since > Time::MIN) })
    };
    cql.select((&cql.entries, &rest), ids, |row: &Columns| &row.0, |rows| rows.iter().map(entry).collect()).await
}
