//! Builds pages of events: merge, confirm each entry against its event, then fill in objects and sub-events.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::{
    cache::{Name, Timeline},
    card::{Audience, Card, comma},
    list::{Family, Position},
    loader::Loader,
    merge::{Lane, Route},
};
use crate::model::{
    Invalid, Key,
    limits::{PAGE, PAGE_BYTES},
};

/// A page is built this many events at a time, which bounds what is loaded past its limit in bytes.
const STRIDE: usize = 100;

/// Which page of a list to read. The default is the newest 20.
#[derive(Debug, Clone)]
pub struct Paging {
    pub(super) limit: usize,
    pub(super) cursor: Option<Position>,
    audience: Audience,
}

impl Paging {
    /// At most `limit` items, which follow the page whose `next` was `cursor`.
    pub fn new(limit: Option<usize>, cursor: Option<&str>) -> Result<Self, Invalid> {
        let limit = limit.unwrap_or(Self::default().limit);
        if !(1..=PAGE).contains(&limit) {
            return Err(Invalid(format!("limit is {limit}, but a page holds 1 to {PAGE} items")));
        }
        let cursor = cursor.filter(|cursor| !cursor.is_empty()).map(str::parse).transpose()?;
        Ok(Self { limit, cursor, ..Self::default() })
    }

    /// The same page as `audience` may see it.
    pub fn shown_to(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }
}

impl Default for Paging {
    fn default() -> Self {
        Self { limit: 20, cursor: None, audience: Audience::Trusted }
    }
}

/// A page of events, newest first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    /// `{"events": […], "next": …}`, as the HTTP API sends it.
    pub json: String,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

/// What a page is of.
pub enum Source<'a> {
    Timeline(&'a Key),
    Subevents(&'a Key),
    All,
}

pub async fn page(loader: &Loader, source: Source<'_>, paging: Paging) -> Result<Page> {
    let Paging { limit, cursor: mut before, audience } = paging;
    let mut json = String::from(r#"{"events":["#);
    let (mut lanes, mut count, mut last) = (None, 0, None);
    let more = loop {
        // One more than fits tells whether this is the last page.
        let wanted = (limit - count).min(STRIDE) + 1;
        let routes = routes(loader, &source, &mut lanes, before.as_ref(), wanted).await?;
        let candidates = routes.chunk_by(|a, b| a.position == b.position).collect_vec();
        let cards = loader.cards(&candidates.iter().map(|routes| name(&routes[0])).collect_vec()).await?;
        let (positions, cards): (Vec<_>, Vec<_>) = (candidates.iter().zip(cards))
            .filter(|(routes, card)| routes.iter().any(|route| card.confirms(route)))
            .map(|(routes, card)| (&routes[0].position, card))
            .unzip();
        let written = write(loader, &mut json, count, &cards[..cards.len().min(limit - count)], audience).await?;
        count += written;
        last = positions[..written].last().copied().cloned().or(last);
        if written < cards.len() || candidates.len() < wanted {
            break written < cards.len();
        }
        before = routes.last().map(|route| route.position.clone());
    };
    let next = last.filter(|_| more).map(|last: Position| last.to_string());
    json.extend(next.as_ref().map_or([r#"],"next":"#, "null", "}"], |next| [r#"],"next":""#, next, r#""}"#]));
    Ok(Page { json, next })
}

/// One event, as a page would show it.
pub async fn event(loader: &Loader, key: &Key) -> Result<Option<String>> {
    let cards = loader.cards(&[Name::Event(key.clone())]).await?;
    if !cards[0].is_event() {
        return Ok(None);
    }
    let mut json = String::new();
    write(loader, &mut json, 0, &cards, Audience::Trusted).await?;
    Ok(Some(json))
}

/// The next routes. Once anything has to be loaded, the page keeps its own `lanes`, so writes cannot make it start over.
async fn routes(
    loader: &Loader,
    source: &Source<'_>,
    lanes: &mut Option<Vec<Lane>>,
    before: Option<&Position>,
    wanted: usize,
) -> Result<Vec<Route>> {
    let found = match (lanes.take(), source) {
        (Some(lanes), _) => lanes,
        (None, Source::Timeline(name)) => match loader.cache.timeline(name, before, wanted) {
            Timeline::Merged(routes) => return Ok(routes),
            Timeline::Lanes(lanes) => lanes,
            Timeline::Unknown => loader.follows(name).await?,
        },
        (None, Source::Subevents(parent)) => {
            let parent = Family::Subevents.of(parent);
            let kinds = loader.store.parts(vec![parent.clone()]).await?.into_iter().flatten();
            loader.lanes(kinds.map(|kind| parent.part(kind.name)))
        }
        (None, Source::All) => loader.lanes([Family::All.only()]),
    };
    loader.merge(lanes.insert(found), before, wanted).await
}

/// Appends `events` after the `count` that `out` has, until it is too long. Returns how many it took.
async fn write(
    loader: &Loader,
    out: &mut String,
    count: usize,
    events: &[Arc<Card>],
    audience: Audience,
) -> Result<usize> {
    let previews = events.iter().flat_map(|event| &event.preview).map(name).collect_vec();
    let previews = loader.cards(&previews).await?;
    let mut previews = previews.iter();
    let mut shown = Vec::with_capacity(events.len());
    let mut objects = Vec::with_capacity(events.len());
    for event in events {
        let subevents = event.preview.iter().zip(previews.by_ref()).filter(|(route, card)| card.confirms(route));
        let subevents = subevents.map(|(_, card)| card).collect_vec();
        objects.extend([event].into_iter().chain(subevents.iter().copied()).flat_map(|card| card.objects()).cloned());
        shown.push((event, subevents));
    }
    let objects = loader.cards(&objects).await?;
    out.reserve(events.iter().chain(&objects).map(|card| card.length() + 16).sum::<usize>().min(PAGE_BYTES) + 128);
    let mut objects = objects.iter();
    for (index, (event, subevents)) in shown.iter().enumerate() {
        if out.len() >= PAGE_BYTES {
            return Ok(index);
        }
        out.push_str(comma(count + index));
        event.write(out, audience, &mut objects);
        out.push_str(r#","subevents":["#);
        for (index, subevent) in subevents.iter().enumerate() {
            out.push_str(comma(index));
            subevent.write(out, audience, &mut objects);
            out.push('}');
        }
        out.push_str("]}");
    }
    Ok(shown.len())
}

fn name(route: &Route) -> Name {
    Name::Event(route.position.key.clone())
}
