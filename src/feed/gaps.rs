//! Reads from the store what a merge lacks, in as few rounds as it can and no more of each list than is likely needed.

use anyhow::Result;
use itertools::{Itertools, izip};

use super::{
    flights::Cargo,
    list::{Position, Scan},
    loader::Loader,
    merge::{Gap, Lane, Route, Run, merge},
    survey::Surveys,
};
use crate::model::Time;

/// The entries that one round of loading reads, shared among the lanes that lack any: so many for each that is wanted,
/// within these bounds.
const ENTRIES_PER_WANTED: usize = 32;
const ENTRIES_PER_ROUND: (usize, usize) = (640, 2048);
/// The most that one of those lanes takes.
const LONGEST_FIRST_RUN: usize = 64;
/// A run in the cache is made longer until it has this many entries.
const DEEPEST: usize = 1024;
/// If no more runs than this end above a cursor, that cursor is taken to be near the top.
const FEW: usize = 32;
/// The same for lanes of which only the head is known.
const FEW_HEADS: usize = 128;

impl Loader {
    /// Merges `lanes`, filling their gaps. Later calls on the same lanes must not go back to a newer `before`.
    pub async fn merge(
        &self,
        surveys: &mut Surveys,
        lanes: &mut [Lane],
        before: Option<&Position>,
        wanted: usize,
    ) -> Result<Vec<Route>> {
        let mut round = 0;
        loop {
            let mut gaps = match merge(lanes, before, wanted) {
                Ok(routes) => return Ok(routes),
                Err(gaps) => gaps,
            };
            if self.survey(surveys, lanes, &gaps, before, wanted).await? {
                continue;
            }
            if round >= 2 {
                widen(&mut gaps, lanes, wanted.saturating_mul(4_usize.saturating_pow(round - 1)));
            }
            // Of many sources that were just surveyed, most will give one entry at most.
            let share = share(wanted, gaps.len().max(surveys.sources));
            let fill = async |lanes: &mut [Lane], gaps: &[Gap]| self.fill(lanes, gaps, before, wanted, share).await;
            // Only the first round is read together, since the cache may not keep what others read.
            if round == 0 && before.is_none() {
                self.together(Cargo::Runs, lanes, gaps, fill).await?;
            } else {
                fill(lanes, &gaps).await?;
            }
            round += 1;
        }
    }

    /// Reads the gaps that nobody else is reading. The rest come through the cache, which turns down a read that a
    /// write has overtaken.
    pub(super) async fn together(
        &self,
        cargo: Cargo,
        lanes: &mut [Lane],
        mut gaps: Vec<Gap>,
        read: impl AsyncFnOnce(&mut [Lane], &[Gap]) -> Result<()>,
    ) -> Result<()> {
        if !self.cache.keeps() {
            return read(lanes, &gaps).await;
        }
        let (mut flight, mut awaited) = (self.flights.depart(cargo), Vec::new());
        gaps.retain(|gap| flight.board(&lanes[gap.lane].list).map(|other| awaited.push((gap.lane, other))).is_none());
        if !gaps.is_empty() {
            read(lanes, &gaps).await?;
        }
        drop(flight);
        for (lane, other) in awaited {
            other.landed().await;
            self.cache.inform(&mut lanes[lane..=lane]);
        }
        Ok(())
    }

    async fn fill(
        &self,
        lanes: &mut [Lane],
        gaps: &[Gap],
        before: Option<&Position>,
        wanted: usize,
        share: usize,
    ) -> Result<()> {
        metrics::counter!("platform_feed_cache_misses_total", "of" => "list").increment(gaps.len() as u64);
        let keeps = self.cache.keeps();
        let scan = |gap: &Gap| {
            let Lane { list, head, run, .. } = &lanes[gap.lane];
            // A lane that is wholly below the cursor is read from its top, which can be kept.
            let before = before.filter(|before| run.is_some() || *head >= before.time).cloned();
            let length = run.as_ref().map_or(0, |run| run.positions.len());
            let longer = (4 * length).max(LONGEST_FIRST_RUN);
            let is_near = if gap.drained { length < DEEPEST } else { length < LONGEST_FIRST_RUN && gaps.len() <= FEW };
            let (before, limit) = match (before, run) {
                // A lane that was drained may fill the page alone.
                (None, Some(_)) if gap.drained => (None, wanted.max(share)),
                // Only what is read from the top is kept, so a reader who scrolls has more of that read.
                (Some(_), Some(run)) if run.is_top && is_near && keeps => (None, longer),
                (Some(_), None) if *head < Time::MAX && gaps.len() <= FEW_HEADS && keeps => (None, share),
                (before, Some(_)) if gap.drained => (before, longer.min(wanted).max(share)),
                (before, _) => (before, share),
            };
            Scan { list: list.clone(), before, limit }
        };
        let (scans, ticket) = (gaps.iter().map(scan).collect_vec(), self.cache.ticket());
        let found = self.store.scan(scans.clone()).await?;
        for (gap, scan, entries) in izip!(gaps, &scans, found) {
            lanes[gap.lane].set_run(Run::new(scan, entries));
        }
        self.cache.keep_lanes(ticket, gaps.iter().map(|gap| &lanes[gap.lane]));
        Ok(())
    }
}

/// The entries that each of so many `lanes` takes.
fn share(wanted: usize, lanes: usize) -> usize {
    let entries = (ENTRIES_PER_WANTED * wanted).clamp(ENTRIES_PER_ROUND.0, ENTRIES_PER_ROUND.1);
    (entries / lanes).clamp(2, LONGEST_FIRST_RUN.max(wanted))
}

/// Adds the `best` lanes that are unread, if any such is needed. A head outlives a deleted event, and many heads may be
/// of one event, so going by heads alone could take a round for every few lanes.
fn widen(gaps: &mut Vec<Gap>, lanes: &[Lane], best: usize) {
    if gaps.iter().any(|gap| lanes[gap.lane].is_unread()) {
        let more =
            lanes.iter().positions(Lane::is_unread).k_largest_by_key(best.min(lanes.len()), |&lane| lanes[lane].head);
        *gaps = gaps.drain(..).chain(more.map(Gap::unread)).unique_by(|gap| gap.lane).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{feed::list::Family, model::Key};

    #[test]
    fn widening_adds_the_best_lanes_that_have_something_to_show() {
        let lane = |(head, since)| Lane {
            head: Time::from_micros(head),
            ..Lane::unknown(Family::Out.of(&Key::fixed("source")), Time::from_micros(since))
        };
        let lanes = [(9, 0), (1, 0), (8, 10), (7, 0), (i64::MIN, i64::MIN), (5, 0)].map(lane);
        let widened = |best| {
            let mut gaps = vec![Gap::unread(0)];
            widen(&mut gaps, &lanes, best);
            gaps.iter().map(|gap| gap.lane).collect_vec()
        };
        assert_eq!((widened(3), widened(usize::MAX)), (vec![0, 3, 5], vec![0, 3, 5, 1]));
    }
}
