//! A commit as writes to Cassandra, in the order that makes it safe to stop anywhere: new entries and then their
//! directory rows, beside heads and then tops; next the records; and last the removal of old entries.
//!
//! The record is the commit point. Before it, readers discard the new entries, and after it the old ones.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    coordinator::Announcement,
    cql::{Cql, all},
    directory::{self, Place, Segment, Update},
    entries,
    records::{self, Placed, Row},
    tops::Tops,
};
use crate::{
    feed::store::{List, Stored, Subject},
    model::Time,
};

/// A segment takes no more entries after this many.
const SEGMENT_WRITES: i64 = 10_000;
/// Most segments stay below this many writes, and their totals are not added up in Redis. A writer may then overwrite
/// what others added during its own write, which only makes that segment longer by as much.
const BUSY_WRITES: i64 = 200;

/// A subject, and every entry that it has or may have.
pub type Intent = (Subject, Vec<Placed>);

pub struct Plan {
    writes: Vec<Write>,
    /// The recent segments of each list that is touched, latest first, with those that this plan opens.
    segments: HashMap<List, Vec<Segment>>,
    /// The entries that each segment gains.
    growth: HashMap<Place, i64>,
}

struct Write {
    subject: Subject,
    row: Option<Row>,
    /// All of the row's entries, even those that it had: a stalled writer may yet remove them at an older timestamp.
    entries: Vec<Placed>,
    stale: Vec<Placed>,
}

impl Plan {
    pub fn new(segments: HashMap<&List, Vec<Segment>>) -> Self {
        let segments = segments.into_iter().map(|(list, segments)| (list.clone(), segments)).collect();
        Self { writes: Vec::new(), segments, growth: HashMap::default() }
    }

    /// Replaces `before` with `after`. An entry that keeps its position keeps its segment.
    pub fn change(&mut self, subject: Subject, before: Option<&Row>, after: Option<Stored>) {
        let had = before.iter().flat_map(|row| row.entries()).collect_vec();
        let kept: HashMap<_, _> =
            had.iter().map(|placed| ((&placed.list, &placed.entry.position), placed.segment)).collect();
        let row = after.map(|stored| {
            let entries = stored.record.entries();
            let segments = entries.iter().map(|(list, entry)| {
                kept.get(&(list, &entry.position)).copied().unwrap_or_else(|| self.allocate(list))
            });
            Row { segments: segments.collect(), stored }
        });
        self.keep(subject, row, had);
    }

    /// Writes `row` with its entries, and removes those of `others` that are not among them.
    pub fn keep(&mut self, subject: Subject, row: Option<Row>, mut others: Vec<Placed>) {
        let entries = row.iter().flat_map(Row::entries).collect_vec();
        let live: HashSet<_> =
            entries.iter().map(|placed| (&placed.list, placed.segment, &placed.entry.position)).collect();
        others.retain(|placed| !live.contains(&(&placed.list, placed.segment, &placed.entry.position)));
        for placed in &entries {
            self.growth.entry((placed.list.clone(), placed.segment)).or_default();
        }
        self.writes.push(Write { subject, row, entries, stale: others });
    }

    fn allocate(&mut self, list: &List) -> i32 {
        let segments = self.segments.entry(list.clone()).or_default();
        let gained = |number| self.growth.get(&(list.clone(), number)).copied().unwrap_or(0);
        if segments.first().is_none_or(|latest| latest.writes + gained(latest.number) >= SEGMENT_WRITES) {
            let number = segments.first().map_or(0, |latest| latest.number + 1);
            segments.insert(0, Segment { number, writes: 0, length: None, oldest: Time::MIN, newest: Time::MAX });
        }
        *self.growth.entry((list.clone(), segments[0].number)).or_default() += 1;
        segments[0].number
    }

    /// What a sweeper needs in order to finish this plan, or to undo it.
    pub fn intents(&self) -> Vec<Intent> {
        self.writes
            .iter()
            .map(|write| (write.subject.clone(), [&write.entries[..], &write.stale[..]].concat()))
            .collect()
    }

    fn stale(&self) -> impl Iterator<Item = &Placed> {
        self.writes.iter().flat_map(|write| &write.stale)
    }

    /// Writes all that must be there before the records are.
    pub async fn prepare(&self, cql: &Cql, tops: &Tops, announcement: &Announcement<'_>, stamp: i64) -> Result<()> {
        let added = self.writes.iter().flat_map(|write| &write.entries).map(|Placed { list, segment, entry }| {
            // A null would be a tombstone.
            let since = entry.since.unwrap_or(Time::MIN).micros();
            (list.id(), *segment, entry.position.time.micros(), &*entry.position.key, since, stamp)
        });
        let in_lists = async {
            cql.write_rows(&cql.put_entry, added.collect()).await?;
            self.note_growth(cql, announcement, stamp).await
        };
        let kept = self.writes.iter().filter_map(|write| Some((&write.entries, &*write.row.as_ref()?.stored.record)));
        let kept = kept.flat_map(|(entries, record)| entries.iter().map(move |placed| (placed, record)));
        // The heads go first, so that Redis merges the tops while Cassandra takes the entries.
        tokio::try_join!(biased; tops.note(cql, kept.collect(), self.stale().collect()), in_lists).map(drop)
    }

    /// Writes the records, and then removes the entries that they no longer have.
    pub async fn commit(&self, cql: &Cql, announcement: &Announcement<'_>, stamp: i64) -> Result<()> {
        let (jobs, others): (Vec<_>, Vec<_>) =
            self.writes.iter().partition(|write| matches!(write.subject, Subject::Job(_)));
        for writes in [jobs, others] {
            records::write(cql, writes.iter().map(|write| (&write.subject, write.row.as_ref())).collect(), stamp)
                .await?;
        }

        let removed = Vec::from_iter(self.stale().map(|Placed { list, segment, entry }| {
            (stamp, list.id(), *segment, entry.position.time.micros(), &*entry.position.key)
        }));
        if removed.is_empty() {
            return Ok(());
        }
        cql.write_rows(&cql.delete_entry, removed).await?;
        let shrunk = self.stale().map(|placed| ((&placed.list, placed.segment), &placed.entry.position));
        let needed = shrunk.into_grouping_map().min().into_iter().map(async |((list, segment), oldest)| {
            // A list that is not counted needs to know only when a segment is empty.
            let is_needed = list.family.is_counted() || entries::is_empty(cql, list, segment, oldest).await?;
            Ok(is_needed.then(|| Update { count: true, ..self.update((list.clone(), segment), None) }))
        });
        let recounts = all(needed).await?.into_iter().flatten().collect_vec();
        if recounts.is_empty() {
            return Ok(());
        }
        let (stamp, _) = announcement.tally(stamp, Vec::new()).await?;
        directory::write(cql, recounts, stamp).await
    }

    async fn note_growth(&self, cql: &Cql, announcement: &Announcement<'_>, stamp: i64) -> Result<()> {
        let (mut updates, mut busy) = (Vec::with_capacity(self.growth.len()), Vec::new());
        for (place @ (list, number), &growth) in &self.growth {
            let segment = self.segments.get(list).into_iter().flatten().find(|segment| segment.number == *number);
            match segment.map_or(0, |segment| segment.writes) {
                _ if growth == 0 => updates.push(self.update(place.clone(), None)),
                seen if seen + growth < BUSY_WRITES => updates.push(self.update(place.clone(), Some(seen + growth))),
                seen => busy.push((place, seen, growth)),
            }
        }
        let tallies = busy
            .iter()
            .map(|&((list, number), seen, growth)| ([&list.id()[..], &number.to_be_bytes()].concat(), seen, growth));
        let (stamp, totals) = announcement.tally(stamp, tallies.collect()).await?;
        let sealed = self
            .segments
            .iter()
            .flat_map(|(list, segments)| segments.iter().skip(1).map(move |segment| (list, segment)));
        let neglected = sealed.filter(|(_, segment)| matches!(segment.length, None | Some(0)));
        let neglected = neglected
            .map(|(list, segment)| (list.clone(), segment.number))
            .filter(|place| !self.growth.contains_key(place));
        updates.extend(busy.iter().zip(totals).map(|(&(place, ..), total)| self.update(place.clone(), Some(total))));
        updates.extend(neglected.map(|place| self.update(place, None)));
        directory::write(cql, updates, stamp).await
    }

    /// Counting costs a read of the segment, so the latest one of a list that needs no count goes without.
    fn update(&self, place: Place, writes: Option<i64>) -> Update {
        let sealed = self
            .segments
            .get(&place.0)
            .and_then(|segments| segments.first())
            .is_some_and(|latest| latest.number > place.1);
        Update { count: sealed || place.0.family.is_counted(), sealed, writes, place }
    }
}
