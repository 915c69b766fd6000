//! Reads the newest entries of lists that are split into segments.

use anyhow::Result;
use itertools::Itertools;

use super::{
    cql::{Cql, all},
    directory::{self, Segment},
    entries::{self, Copied},
};
use crate::{
    feed::store::{Entry, Scan},
    model::Time,
};

/// A scan in progress.
struct Walk<'a> {
    scan: &'a Scan,
    /// The segments not yet read. The one that reaches latest in time is last.
    unread: Vec<Segment>,
    found: Vec<Entry>,
}

pub async fn scan(cql: &Cql, scans: &[Scan]) -> Result<Vec<Vec<Entry>>> {
    let directories = directory::whole(cql, scans.iter().map(|scan| &scan.list).collect()).await?;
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
            Ok(walks.into_iter().zip(entries::read(cql, shape, &ids).await?))
        });
        for (index, entries) in all(reads).await?.into_iter().flatten() {
            walks[index].add(entries);
        }
        stride *= 2;
    }
}

impl<'a> Walk<'a> {
    /// Starts with the segments of which the directory has a copy.
    fn new(scan: &'a Scan, segments: Option<&Vec<(Segment, Copied)>>) -> Self {
        let mut walk = Self { scan, unread: Vec::new(), found: Vec::new() };
        let before = scan.before.as_ref().map_or(Time::MAX, |before| before.time);
        let is_due = |entry: &&Entry| scan.before.as_ref().is_none_or(|before| entry.position < *before);
        for (segment, Copied(copy)) in segments.into_iter().flatten() {
            if !copy.is_empty() {
                walk.add(copy.iter().filter(is_due).take(scan.limit).cloned().collect());
            } else if segment.length != Some(0) && segment.oldest <= before {
                walk.unread.push(*segment);
            }
        }
        walk.unread.sort_by_key(|segment| (segment.newest, segment.number));
        walk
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
