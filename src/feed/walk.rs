//! Goes down a timeline, newest first: merge its lists, and confirm each entry against its event.

use anyhow::Result;
use itertools::Itertools;

use super::{
    cache::Name,
    supply::{Course, Objects, Supply},
};
use crate::model::{
    Key, Position,
    limits::{EXAMINED, PAGE_BYTES},
    to_json,
};

/// Events that are loaded at a time, which bounds what is loaded past a limit.
pub const STRIDE: usize = 100;
/// The same where many are known to be needed.
const LONG_STRIDE: usize = 500;

/// What is walked.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Timeline(&'a Key),
    Subevents(&'a Key),
    All,
}

/// Which events count.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    /// Only those of this kind.
    pub kind: Option<Key>,
    /// Only those that are newer than this.
    pub since: Option<Position>,
}

/// Some events, and where each is.
pub type Stretch<S> = (Vec<Position>, Vec<<S as Supply>::Card>);

pub struct Walk<'a, S: Supply> {
    supply: &'a S,
    course: Course<'a>,
    filter: &'a Filter,
    /// The filter's kind, as cards have it.
    kind: Option<String>,
    /// How far it has come.
    pub before: Option<Position>,
    /// Events that the filter has turned down.
    skipped: usize,
    pub ended: bool,
    /// For a walk whose events will be printed: the objects that came with the latest of them.
    pub objects: Option<Objects<S>>,
}

impl<'a, S: Supply> Walk<'a, S> {
    pub fn new(supply: &'a S, source: Source<'a>, filter: &'a Filter, before: Option<Position>) -> Self {
        Self {
            supply,
            course: Course { source, kind: filter.kind.as_ref(), lanes: None, objects: Vec::new() },
            filter,
            kind: filter.kind.as_ref().map(to_json),
            before,
            skipped: 0,
            ended: false,
            objects: None,
        }
    }

    /// Whether it has done as much fruitless work as one request may.
    pub fn is_tired(&self) -> bool {
        self.skipped >= EXAMINED
    }

    /// Those of the next `wanted` events that count. It may look further while a filter matches little.
    pub async fn next(&mut self, wanted: usize) -> Result<Stretch<S>> {
        let further = self.skipped.clamp(STRIDE, LONG_STRIDE).min(EXAMINED.saturating_sub(self.skipped));
        let wanted = if self.skipped > 0 { wanted.max(further) } else { wanted };
        let mut routes = self.supply.routes(&mut self.course, self.before.as_ref(), wanted).await?;
        routes.truncate(routes.partition_point(|route| Some(&route.position) > self.filter.since.as_ref()));
        let candidates = routes.chunk_by(|a, b| a.position == b.position).collect_vec();
        let mut names = candidates.iter().map(|routes| Name::Event(routes[0].position.key.clone())).collect_vec();
        names.extend(self.course.objects.drain(..).filter(|_| self.objects.is_some()).map(Name::Object));
        let mut cards = self.supply.cards(&names).await?;
        if let Some(objects) = &mut self.objects {
            *objects = names.drain(candidates.len()..).zip(cards.drain(candidates.len()..)).collect();
        }
        self.ended = candidates.len() < wanted;
        self.before = routes.last().map(|route| route.position.clone());
        let mut stretch = (Vec::with_capacity(cards.len()), Vec::with_capacity(cards.len()));
        for (routes, card) in
            candidates.iter().zip(cards).filter(|(routes, card)| routes.iter().any(|route| card.confirms(route)))
        {
            if self.kind.as_ref().is_none_or(|kind| card.kind() == kind) {
                stretch.extend([(routes[0].position.clone(), card)]);
            } else {
                self.skipped += 1;
            }
        }
        Ok(stretch)
    }

    /// The next `most` events that count, or as many as would fill a page, and whether they are all that there are.
    pub async fn take(mut self, most: usize) -> Result<(Stretch<S>, bool)> {
        let (mut positions, mut cards) = Stretch::<S>::default();
        let mut bytes = 0;
        while !self.ended && !self.is_tired() && cards.len() <= most && bytes < PAGE_BYTES {
            // Only what the first stride loads stays in the cache, so it is long.
            let (more_positions, more_cards) = self.next((most - cards.len()).min(LONG_STRIDE) + 1).await?;
            bytes += more_cards.iter().map(|card| card.length()).sum::<usize>();
            positions.extend(more_positions);
            cards.extend(more_cards);
        }
        let whole = self.ended && cards.len() <= most;
        positions.truncate(most);
        cards.truncate(most);
        Ok(((positions, cards), whole))
    }
}
