//! Reads through the cache: each call asks the store once, for everything that it lacks.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;

use super::{
    cache::{Cache, Name},
    card::Card,
    flights::Flights,
    horizon::Horizon,
    list::{Entry, Family, List, Scan},
    merge::{Lane, Route},
    record::{Record, Stored, Subject},
    store::{Part, Store},
};
use crate::model::{Key, Time};

#[derive(Clone)]
pub struct Loader {
    pub store: Arc<dyn Store>,
    pub cache: Arc<Cache>,
    /// Sub-events of each kind on a card.
    pub preview: usize,
    pub flights: Arc<Flights>,
    pub horizon: Arc<Horizon>,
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
