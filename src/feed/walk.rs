//! Goes down a timeline, newest first: merge its lists, and confirm each entry against its event.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::{
    cache::{Name, Timeline},
    card::Card,
    list::Family,
    loader::Loader,
    merge::{Lane, Route},
};
use crate::model::{
    Key, Position,
    limits::{EXAMINED, PAGE_BYTES},
};

/// Events that are loaded at a time, which bounds what is loaded past a limit.
pub const STRIDE: usize = 100;

/// What is walked.
pub enum Source<'a> {
    Timeline(&'a Key),
    Subevents(&'a Key),
    All,
}

/// Which events count.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Only those of this kind.
    pub kind: Option<Key>,
    /// Only those that are newer than this.
    pub since: Option<Position>,
}

/// Some events, and where each is.
pub type Stretch = (Vec<Position>, Vec<Arc<Card>>);

pub struct Walk<'a> {
    loader: &'a Loader,
    source: Source<'a>,
    filter: &'a Filter,
    /// Once anything has to be loaded, a walk keeps its own lanes, so writes cannot make it start over.
    lanes: Option<Vec<Lane>>,
    /// How far it has come.
    pub before: Option<Position>,
    /// Events that the filter has turned down.
    skipped: usize,
    pub ended: bool,
}

impl<'a> Walk<'a> {
    pub fn new(loader: &'a Loader, source: Source<'a>, filter: &'a Filter, before: Option<Position>) -> Self {
        Self { loader, source, filter, lanes: None, before, skipped: 0, ended: false }
    }

    /// Whether it has done as much fruitless work as one request may.
    pub fn is_tired(&self) -> bool {
        self.skipped >= EXAMINED
    }

    /// Those of the next `wanted` events that count. It may look further while a filter matches little.
    pub async fn next(&mut self, wanted: usize) -> Result<Stretch> {
        let wanted = if self.skipped > 0 { wanted.max(STRIDE) } else { wanted };
        let mut routes = self.routes(wanted).await?;
        routes.truncate(routes.partition_point(|route| Some(&route.position) > self.filter.since.as_ref()));
        let candidates = routes.chunk_by(|a, b| a.position == b.position).collect_vec();
        let names = candidates.iter().map(|routes| Name::Event(routes[0].position.key.clone())).collect_vec();
        let cards = self.loader.cards(&names).await?;
        self.ended = candidates.len() < wanted;
        self.before = routes.last().map(|route| route.position.clone());
        let mut stretch = (Vec::with_capacity(cards.len()), Vec::with_capacity(cards.len()));
        for (routes, card) in
            candidates.iter().zip(cards).filter(|(routes, card)| routes.iter().any(|route| card.confirms(route)))
        {
            if self.filter.kind.as_ref().is_none_or(|kind| card.is_of_kind(kind)) {
                stretch.extend([(routes[0].position.clone(), card)]);
            } else {
                self.skipped += 1;
            }
        }
        Ok(stretch)
    }

    /// The next `most` events that count, or as many as would fill a page, and whether they are all that there are.
    pub async fn take(mut self, most: usize) -> Result<(Stretch, bool)> {
        let (mut positions, mut cards) = Stretch::default();
        let mut bytes = 0;
        while !self.ended && !self.is_tired() && cards.len() <= most && bytes < PAGE_BYTES {
            // Only what the first stride loads stays in the cache, so it is long.
            let (more_positions, more_cards) = self.next((most - cards.len()).min(5 * STRIDE) + 1).await?;
            bytes += more_cards.iter().map(|card| card.length()).sum::<usize>();
            positions.extend(more_positions);
            cards.extend(more_cards);
        }
        let whole = self.ended && cards.len() <= most;
        positions.truncate(most);
        cards.truncate(most);
        Ok(((positions, cards), whole))
    }

    async fn routes(&mut self, wanted: usize) -> Result<Vec<Route>> {
        let (loader, before) = (self.loader, self.before.as_ref());
        let lanes = match (self.lanes.take(), &self.source) {
            (Some(lanes), _) => lanes,
            (None, Source::Timeline(name)) => match loader.cache.timeline(name, before, wanted) {
                Timeline::Merged(routes) => return Ok(routes),
                Timeline::Lanes(lanes) => lanes,
                Timeline::Unknown => loader.follows(name).await?,
            },
            (None, Source::Subevents(parent)) => {
                let parent = Family::Subevents.of(parent);
                let kinds = loader.store.parts(vec![parent.clone()]).await?.into_iter().flatten();
                let kinds = kinds.filter(|kind| self.filter.kind.is_none() || kind.name == self.filter.kind);
                loader.lanes(kinds.map(|kind| parent.part(kind.name)))
            }
            (None, Source::All) => loader.lanes([Family::All.only()]),
        };
        loader.merge(self.lanes.insert(lanes), before, wanted).await
    }
}
