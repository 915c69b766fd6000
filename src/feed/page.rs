//! Builds pages of events: walk the list, then fill in objects and sub-events.

use std::ops::Range;

use anyhow::Result;
use futures::FutureExt;

use super::{
    cache::{Cache, Ends, Front, Name},
    card::{Audience, comma},
    horizon::Dated,
    list::Position,
    loader::Loader,
    merge::{lines, warm},
    print::{gather, print, printed},
    supply::{Objects, Supply},
    walk::{Filter, STRIDE, Source, Walk},
};
use crate::model::{Invalid, Key, limits::PAGE};

const OPENING: &str = r#"{"events":["#;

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
    if paging.cursor.is_some() {
        return Ok(as_it_stands(loader, source, paging).await?.0);
    }
    loader.horizon.settled(|cursor| as_it_stands(loader, source, Paging { cursor, ..paging.clone() })).await
}

async fn as_it_stands(loader: &Loader, source: Source<'_>, paging: Paging) -> Result<Dated<Page>> {
    match cached(&loader.cache, source, &paging) {
        Some(page) => Ok(page),
        // Boxed, so that the future of a warm page stays small.
        None => Box::pin(build(loader, source, &paging, |_| {})).await,
    }
}

/// The page, if the cache alone can make it.
fn cached(cache: &Cache, source: Source<'_>, paging: &Paging) -> Option<Dated<Page>> {
    let Source::Timeline(name) = source else { return None };
    // A long page would hold the cache's lock for too long.
    let view = cache.view().filter(|_| paging.limit <= STRIDE)?;
    if paging.cursor.is_some() || paging.filter != Filter::default() {
        return build(&&view, source, paging, |_| {}).now_or_never()?.ok();
    }
    let shape = (paging.limit, paging.audience);
    view.front(name, shape, reprint).or_else(|| {
        let keep = |Whole { json, events, cards, ends }: Whole<'_, _>| {
            view.keep_front((name, shape), cards, events.into_iter().map(|event| &json[event]), ends);
        };
        build(&&view, source, paging, keep).now_or_never()?.ok()
    })
}

fn reprint(Front { events, ends, .. }: &Front) -> Dated<Page> {
    warm(events.iter().flat_map(|event| lines(event)));
    let mut json = String::with_capacity(events.iter().map(|event| event.len() + 1).sum::<usize>() + 192);
    json.push_str(OPENING);
    json.extend(events.iter().enumerate().flat_map(|(index, event)| [comma(index), event]));
    close(json, ends)
}

/// A page that was printed in one go: where its events are, and what they were made from.
struct Whole<'a, C> {
    json: &'a str,
    events: Vec<Range<usize>>,
    cards: &'a [C],
    ends: &'a Ends,
}

async fn build<S: Supply>(
    supply: &S,
    source: Source<'_>,
    paging: &Paging,
    keep: impl FnOnce(Whole<'_, S::Card>),
) -> Result<Dated<Page>> {
    let Paging { limit, audience, ref cursor, ref filter } = *paging;
    let (mut json, mut walk) = (String::from(OPENING), Walk::new(supply, source, filter, cursor.clone()));
    walk.objects = Some(Objects::<S>::default());
    let (mut count, mut newest, mut last) = (0, None, None);
    let (next, events, cards) = loop {
        // One more than fits tells whether this is the last page.
        let (positions, found) = walk.next((limit - count).min(STRIDE) + 1).await?;
        let cards = gather(supply, &found[..found.len().min(limit - count)], walk.objects.as_ref()).await?;
        let events = print(&mut json, count, &cards, audience);
        count += events.len();
        newest = newest.or_else(|| positions.first().cloned());
        last = positions[..events.len()].last().cloned().or(last);
        if events.len() < found.len() {
            break (last, events, cards);
        }
        if walk.ended || walk.is_tired() {
            break (walk.before.filter(|_| !walk.ended), events, cards);
        }
    };
    let ends = Ends { newest, next };
    let is_whole = events.len() == count;
    if is_whole {
        keep(Whole { json: &json, events, cards: &cards, ends: &ends });
    }
    Ok(close(json, &ends))
}

fn close(mut json: String, ends: &Ends) -> Dated<Page> {
    let [newest, next] = [&ends.newest, &ends.next].map(|end| end.as_ref().map(Position::cursor));
    for (name, position) in [(r#"],"next":"#, &next), (r#","newest":"#, &newest)] {
        json.extend(position.as_ref().map_or([name, "null", "", ""], |position| [name, "\"", position, "\""]));
    }
    json.push('}');
    (Page { json, next }, ends.newest.as_ref().map(|newest| newest.time))
}

/// One event, as a page would show it.
pub async fn event(loader: &Loader, key: &Key) -> Result<Option<String>> {
    let cards = loader.cards(&[Name::Event(key.clone())]).await?;
    if !cards[0].is_event() {
        return Ok(None);
    }
    Ok(Some(printed(&gather(loader, &cards, None).await?, Audience::Trusted)))
}
