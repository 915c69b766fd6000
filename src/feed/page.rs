//! Builds pages of events: walk the list, then fill in objects and sub-events.

use anyhow::Result;
use futures::FutureExt;
use itertools::Itertools;

use super::{
    cache::Name,
    card::{Audience, comma},
    list::Position,
    loader::Loader,
    merge::Route,
    supply::Supply,
    walk::{Filter, STRIDE, Source, Walk},
};
use crate::model::{
    Invalid, Key,
    limits::{PAGE, PAGE_BYTES},
};

/// Which page of a list to read. The default is the newest 20.
#[derive(Debug, Clone)]
pub struct Paging {
    pub(super) limit: usize,
    pub(super) cursor: Option<Position>,
    pub(super) audience: Audience,
    pub(super) filter: Filter,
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

    /// How many items it holds, at most.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The same page of only some events.
    pub fn only(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The same page as `audience` may see it.
    pub fn shown_to(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }
}

impl Default for Paging {
    fn default() -> Self {
        Self { limit: 20, cursor: None, audience: Audience::Trusted, filter: Filter::default() }
    }
}

/// A page of events, newest first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    /// `{"events": […], "next": …, "newest": …}`, as the HTTP API sends it.
    pub json: String,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

pub async fn page(loader: &Loader, source: Source<'_>, paging: Paging) -> Result<Page> {
    // A long page would hold the cache's lock for too long.
    let warm = || build(&&loader.cache.view().filter(|_| paging.limit <= STRIDE)?, source, &paging).now_or_never();
    match warm() {
        Some(page) => page,
        // Boxed, so that the future of a warm page stays small.
        None => Box::pin(build(loader, source, &paging)).await,
    }
}

async fn build(supply: &impl Supply, source: Source<'_>, paging: &Paging) -> Result<Page> {
    let Paging { limit, audience, ref cursor, ref filter } = *paging;
    let (mut json, mut walk) = (String::from(r#"{"events":["#), Walk::new(supply, source, filter, cursor.clone()));
    let (mut count, mut newest, mut last) = (0, None, None);
    let next = loop {
        // One more than fits tells whether this is the last page.
        let (positions, cards) = walk.next((limit - count).min(STRIDE) + 1).await?;
        let written = write(supply, &mut json, count, &cards[..cards.len().min(limit - count)], audience).await?;
        count += written;
        newest = newest.or_else(|| positions.first().map(Position::to_string));
        last = positions[..written].last().cloned().or(last);
        if written < cards.len() {
            break last;
        }
        if walk.ended {
            break None;
        }
        if walk.is_tired() {
            break walk.before;
        }
    };
    let next = next.map(|next| next.to_string());
    for (name, position) in [(r#"],"next":"#, &next), (r#","newest":"#, &newest)] {
        json.extend(position.as_ref().map_or([name, "null", "", ""], |position| [name, "\"", position, "\""]));
    }
    json.push('}');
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

/// Appends `events` after the `count` that `out` has, until it is too long. Returns how many it took.
pub async fn write<S: Supply>(
    supply: &S,
    out: &mut String,
    count: usize,
    events: &[S::Card],
    audience: Audience,
) -> Result<usize> {
    let previews = events.iter().flat_map(|event| &event.preview).map(name).collect_vec();
    let previews = supply.cards(&previews).await?;
    let mut previews = previews.iter();
    let mut shown = Vec::with_capacity(events.len());
    let mut objects = Vec::with_capacity(events.len());
    for event in events {
        let subevents = event.preview.iter().zip(previews.by_ref()).filter(|(route, card)| card.confirms(route));
        let subevents = subevents.map(|(_, card)| card).collect_vec();
        objects.extend([event].into_iter().chain(subevents.iter().copied()).flat_map(|card| card.objects()).cloned());
        shown.push((event, subevents));
    }
    let objects = supply.cards(&objects).await?;
    out.reserve(events.iter().chain(&objects).map(|card| card.length() + 16).sum::<usize>().min(PAGE_BYTES) + 192);
    let mut objects = objects.iter().map(|object| &**object);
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
