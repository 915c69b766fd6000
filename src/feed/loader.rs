//! Reads through the cache: each call asks the store once, for everything that it lacks.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use itertools::{Itertools, izip};

use super::{
    cache::{Cache, Name},
    card::Card,
    flights::Flights,
    list::{Entry, Family, List, Position, Scan},
    merge::{Gap, Lane, Route, Run, merge},
    record::{Record, Stored, Subject},
    store::{Part, Store},
};
use crate::model::{Key, Time};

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

#[derive(Clone)]
pub struct Loader {
    pub store: Arc<dyn Store>,
    pub cache: Arc<Cache>,
    /// Sub-events of each kind on a card.
    pub preview: usize,
    pub flights: Arc<Flights>,
}

impl Loader {
    /// Records, straight from the store.
    pub async fn records(&self, subjects: Vec<Subject>) -> Result<Vec<Option<Record>>> {
        let stored = if subjects.is_empty() { Vec::new() } else { self.store.records(subjects).await? };
        Ok(stored.into_iter().map(|stored| stored.map(|stored| Arc::unwrap_or_clone(stored.record))).collect())
    }

    /// All of a timeline's subscriptions, straight from the store.
    pub async fn subscriptions(&self, timeline: &Key) -> Result<Vec<Entry>> {
        let scan = Scan { list: Family::Subscriptions.of(timeline), before: None, limit: usize::MAX };
        Ok(self.store.scan(vec![scan]).await?.pop().unwrap_or_default())
    }

    /// A timeline's own list, and those that it subscribes to.
    pub async fn follows(&self, timeline: &Key) -> Result<Vec<Lane>> {
        metrics::counter!("platform_feed_cache_misses_total", "of" => "follows").increment(1);
        let ticket = self.cache.ticket();
        let subscriptions = self.subscriptions(timeline).await?.into_iter();
        let sources = subscriptions.map(|entry| (Family::Out.of(&entry.position.key), entry.since));
        let lists = [(Family::Own.of(timeline), None)].into_iter().chain(sources);
        let mut lanes = lists.map(|(list, since)| Lane::unknown(list, since.unwrap_or(Time::MIN))).collect_vec();
        self.cache.keep_follows(ticket, timeline, &lanes);
        self.cache.inform(&mut lanes);
        Ok(lanes)
    }

    /// Lanes for whole lists.
    pub fn lanes(&self, lists: impl IntoIterator<Item = List>) -> Vec<Lane> {
        let mut lanes = lists.into_iter().map(|list| Lane::unknown(list, Time::MIN)).collect_vec();
        self.cache.inform(&mut lanes);
        lanes
    }

    /// Merges `lanes`, filling their gaps. Later calls on the same lanes must not go back to a newer `before`.
    pub async fn merge(&self, lanes: &mut [Lane], before: Option<&Position>, wanted: usize) -> Result<Vec<Route>> {
        // Only the first round is shared, since the cache may not keep what others read.
        let mut shares = before.is_none() && self.cache.keeps();
        loop {
            match merge(lanes, before, wanted) {
                Ok(routes) => return Ok(routes),
                Err(gaps) if std::mem::take(&mut shares) => self.share(lanes, gaps, wanted).await?,
                Err(gaps) => self.fill(lanes, &gaps, before, wanted).await?,
            }
        }
    }

    /// Fills the gaps that nobody else is reading. The rest come through the cache, which turns down a read that a
    /// write has overtaken.
    async fn share(&self, lanes: &mut [Lane], mut gaps: Vec<Gap>, wanted: usize) -> Result<()> {
        let (mut flight, mut awaited) = (self.flights.depart(), Vec::new());
        gaps.retain(|gap| flight.board(&lanes[gap.lane].list).map(|other| awaited.push((gap.lane, other))).is_none());
        if !gaps.is_empty() {
            self.fill(lanes, &gaps, None, wanted).await?;
        }
        drop(flight);
        for (lane, other) in awaited {
            other.landed().await;
            self.cache.inform(&mut lanes[lane..=lane]);
        }
        Ok(())
    }

    async fn fill(&self, lanes: &mut [Lane], gaps: &[Gap], before: Option<&Position>, wanted: usize) -> Result<()> {
        metrics::counter!("platform_feed_cache_misses_total", "of" => "list").increment(gaps.len() as u64);
        let entries = (ENTRIES_PER_WANTED * wanted).clamp(ENTRIES_PER_ROUND.0, ENTRIES_PER_ROUND.1);
        let share = (entries / gaps.len()).clamp(2, LONGEST_FIRST_RUN.max(wanted));
        let keeps = self.cache.keeps();
        let scan = |gap: &Gap| {
            let (Lane { list, run, .. }, before) = (&lanes[gap.lane], before.cloned());
            let length = run.as_ref().map_or(0, |run| run.positions.len());
            let longer = (4 * length).max(LONGEST_FIRST_RUN);
            let is_near = if gap.drained { length < DEEPEST } else { length < LONGEST_FIRST_RUN && gaps.len() <= FEW };
            let (before, limit) = match (before, run) {
                // A lane that was drained may fill the page alone.
                (None, Some(_)) if gap.drained => (None, wanted.max(share)),
                // Only what is read from the top is kept, so a reader who scrolls has more of that read.
                (Some(_), Some(run)) if run.is_top && is_near && keeps => (None, longer),
                (before, Some(_)) if gap.drained => (before, longer.min(wanted).max(share)),
                (before, _) => (before, share),
            };
            Scan { list: list.clone(), before, limit }
        };
        let (scans, ticket) = (gaps.iter().map(scan).collect_vec(), self.cache.ticket());
        let found = self.store.scan(scans.clone()).await?;
        for (gap, scan, entries) in izip!(gaps, &scans, found) {
            let run = Run::new(scan, entries);
            (lanes[gap.lane].head, lanes[gap.lane].run) = (run.head(), Some(run));
        }
        let filled = gaps.iter().map(|gap| &lanes[gap.lane]);
        self.cache.keep_runs(
            ticket,
            filled.filter_map(|lane| Some((&lane.list, lane.run.as_ref().filter(|run| run.is_top)?))),
        );
        Ok(())
    }

    /// The card of each event or object.
    pub async fn cards(&self, names: &[Name]) -> Result<Vec<Arc<Card>>> {
        let cached = self.cache.cards(names);
        if cached.iter().all(Option::is_some) {
            return Ok(cached.into_iter().flatten().collect());
        }
        let missing =
            names.iter().zip(&cached).filter(|(_, card)| card.is_none()).map(|(name, _)| name).unique().collect_vec();
        metrics::counter!("platform_feed_cache_misses_total", "of" => "card").increment(missing.len() as u64);
        let ticket = self.cache.ticket();
        let loaded: HashMap<_, _> = missing.iter().copied().zip(self.load_cards(&missing).await?).collect();
        self.cache.keep_cards(ticket, loaded.iter().map(|(name, card)| (*name, card)));
        Ok(names.iter().zip(cached).map(|(name, card)| card.unwrap_or_else(|| loaded[name].clone())).collect())
    }

    async fn load_cards(&self, names: &[&Name]) -> Result<Vec<Arc<Card>>> {
        let (mut subjects, mut parents) = (Vec::new(), Vec::new());
        for name in names {
            if let Name::Event(key) = name {
                subjects.push(Subject::Event(key.clone()));
                parents.push(Family::Subevents.of(key));
            } else {
                subjects.push(Subject::Object(name.key().clone()));
            }
        }
        let (records, subevents) = tokio::try_join!(self.store.records(subjects), self.subevents(parents))?;
        let mut subevents = subevents.into_iter();
        let card = |(name, stored): (&&Name, Option<Stored>)| {
            let (preview, kinds) =
                matches!(name, Name::Event(_)).then(|| subevents.next()).flatten().unwrap_or_default();
            Arc::new(Card::new(stored.as_ref().map(|stored| &*stored.record), &kinds, preview))
        };
        Ok(names.iter().zip(records).map(card).collect())
    }

    /// For each parent, the newest few sub-events of each kind, and the count of each.
    async fn subevents(&self, parents: Vec<List>) -> Result<Vec<(Box<[Route]>, Vec<Part>)>> {
        if parents.is_empty() {
            return Ok(Vec::new());
        }
        let kinds = self.store.parts(parents.clone()).await?;
        let lists = parents
            .iter()
            .zip(&kinds)
            .flat_map(|(parent, kinds)| kinds.iter().map(|kind| parent.part(kind.name.clone())));
        let scans = lists.map(|list| Scan { list, before: None, limit: self.preview }).collect_vec();
        let fingerprints = scans.iter().map(|scan| scan.list.fingerprint()).collect_vec();
        let newest = if scans.is_empty() || self.preview == 0 { Vec::new() } else { self.store.scan(scans).await? };
        let mut newest = fingerprints.into_iter().zip(newest);
        let mut preview = |kinds: usize| {
            let routes = newest.by_ref().take(kinds).flat_map(|(list, entries)| {
                entries.into_iter().map(move |entry| Route { position: entry.position, list })
            });
            routes.sorted_unstable_by(|a, b| b.position.cmp(&a.position)).collect()
        };
        Ok(kinds.into_iter().map(|kinds| (preview(kinds.len()), kinds)).collect())
    }
}
