//! Reads the newest entries of lists that are split into segments.

use anyhow::Result;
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
            let Scan { list, before, limit } = walk.scan;
            let segments = std::iter::from_fn(|| walk.next_segment()).take(stride);
            reads.extend(segments.map(|segment| ((segment, before.as_ref(), *limit), (index, list.id()))));
        }
        if reads.is_empty() {
            return Ok(walks.into_iter().map(|walk| walk.found).collect());
        }
        let reads = reads.into_iter().into_group_map().into_iter().map(|(shape, lists)| read(cql, shape, lists));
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
        let found = read(cql, (segment, before, 1), vec![(0, list.id())]).await?;
        if found.iter().any(|(_, entries)| !entries.is_empty()) {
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
        let merged = std::mem::take(&mut self.found).into_iter().merge_by(entries, |a, b| a.position > b.position);
        self.found = merged.dedup_by(|a, b| a.position == b.position).take(self.scan.limit).collect();
    }
}

async fn read(
    cql: &Cql,
    (segment, before, limit): Shape<'_>,
    lists: Vec<(usize, Vec<u8>)>,
) -> Result<Vec<(usize, Vec<Entry>)>> {
    let (time, key) = before.map_or((Time::MAX, ""), |before| (before.time, &before.key));
    let limit = CqlValue::Int(limit.try_into().unwrap_or(i32::MAX));
    let rest = [CqlValue::Int(segment), CqlValue::BigInt(time.micros()), CqlValue::Text(key.into()), limit];
    let ids = lists.iter().map(|(_, id)| id.clone()).unique().collect();
    let rows: Vec<(Vec<u8>, i64, String, Option<i64>)> = cql.select(&cql.entries, ids, &rest).await?;
    let entries = rows.into_iter().map(|(id, time, key, since)| {
        let position = Position { time: Time::from_micros(time), key: Key::new(key)? };
        anyhow::Ok((id, Entry { position, since: since.map(Time::from_micros).filter(|since| *since > Time::MIN) }))
    });
    let found = entries.process_results(|entries| entries.into_group_map())?;
    Ok(lists.into_iter().map(|(index, id)| (index, found.get(&id).cloned().unwrap_or_default())).collect())
}
