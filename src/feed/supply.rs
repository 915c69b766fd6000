//! Where a page gets its routes and cards: from the cache alone, or through it from the store.

use std::{future::pending, ops::Deref, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;

use super::{
    cache::{Lent, Name, Timeline, View},
    card::Card,
    list::Family,
    loader::Loader,
    merge::{Lane, Route},
    survey::Surveys,
    walk::Source,
};
use crate::model::{Key, Position};

/// The cache lends no more at once, so that its lock is soon free again.
const LENT_CARDS: usize = 1_000;
const LENT_BYTES: usize = 256 * 1024;

/// What one walk asks for.
pub struct Course<'a> {
    pub source: Source<'a>,
    /// Sub-events are listed by kind, so the others need not be merged.
    pub kind: Option<&'a Key>,
    /// Once anything has to be loaded, a walk keeps its own lanes, so writes cannot make it start over.
    pub lanes: Option<Vec<Lane>>,
    /// Objects that the events of the latest routes are likely to have, if the store could tell.
    pub objects: Vec<Key>,
}

/// The cards of objects that were loaded along with their events, which spares a page a round trip.
pub type Objects<S> = HashMap<Name, <S as Supply>::Card>;

pub trait Supply {
    type Card: Deref<Target = Card> + Clone;

    /// The routes of the next `wanted` positions.
    async fn routes(&self, course: &mut Course<'_>, before: Option<&Position>, wanted: usize) -> Result<Vec<Route>>;

    /// The card of each event or object.
    async fn cards(&self, names: &[Name]) -> Result<Vec<Self::Card>>;
}

impl Supply for Loader {
    type Card = Arc<Card>;

    async fn routes(&self, course: &mut Course<'_>, before: Option<&Position>, wanted: usize) -> Result<Vec<Route>> {
        let lanes = match (course.lanes.take(), course.source) {
            (Some(lanes), _) => lanes,
            (None, Source::Timeline(name)) => match self.cache.timeline(name, before, wanted) {
                Timeline::Merged(routes) => return Ok(routes),
                Timeline::Lanes(lanes) => lanes,
                Timeline::Unknown => self.follows(name).await?,
            },
            (None, Source::Subevents(parent)) => {
                let parent = Family::Subevents.of(parent);
                let kinds = self.store.parts(vec![parent.clone()]).await?.into_iter().flatten();
                let kinds = kinds.filter(|kind| course.kind.is_none() || kind.name.as_ref() == course.kind);
                self.lanes(kinds.map(|kind| parent.part(kind.name)))
            }
            (None, Source::All) => self.lanes([Family::All.only()]),
        };
        let mut surveys = Surveys::default();
        let routes = self.merge(&mut surveys, course.lanes.insert(lanes), before, wanted).await;
        course.objects = surveys.objects;
        routes
    }

    async fn cards(&self, names: &[Name]) -> Result<Vec<Arc<Card>>> {
        Self::cards(self, names).await
    }
}

/// It never answers with what it lacks, so its caller polls once and then turns to the loader.
impl<'a> Supply for &'a View<'_> {
    type Card = Lent<'a>;

    async fn routes(&self, course: &mut Course<'_>, before: Option<&Position>, wanted: usize) -> Result<Vec<Route>> {
        let Source::Timeline(name) = course.source else { return pending().await };
        match self.merge(name, before, wanted) {
            Some(Ok(routes)) => Ok(routes),
            _ => pending().await,
        }
    }

    async fn cards(&self, names: &[Name]) -> Result<Vec<Lent<'a>>> {
        let found = View::cards(self, &names[..names.len().min(LENT_CARDS)]);
        let cards = Vec::from_iter(found.into_iter().map_while(|card| card));
        let is_small = cards.iter().map(|card| card.length()).sum::<usize>() <= LENT_BYTES;
        if cards.len() == names.len() && is_small { Ok(cards) } else { pending().await }
    }
}
