//! Turns notices into messages for the timelines that they concern.
//!
//! A message carries its subject as it is now, so changes may merge, and one that comes twice does no harm.

use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::json;

use super::index::{Id, Index};
use crate::{
    feed::{
        Audience, Record,
        cache::Name,
        card::Card,
        list::{Family, List},
        loader::Loader,
        merge::Route,
        print::{gather, printed},
        record::{Notice, Subject},
        walk::STRIDE,
    },
    model::{Key, Position, Time, to_json},
};

/// One thing that a stream is told.
#[derive(Debug)]
pub struct Message {
    /// What sort of thing. `docs/live.md` lists them.
    pub name: &'static str,
    trusted: String,
    /// Where that differs.
    scoped: Option<String>,
}

impl Message {
    fn new(name: &'static str, data: &impl serde::Serialize) -> Arc<Self> {
        Arc::new(Self { name, trusted: to_json(data), scoped: None })
    }

    fn of_source(name: &'static str, source: &Key) -> Arc<Self> {
        Arc::new(Self { name, trusted: to_json(&json!({"source": source})), scoped: Some("{}".into()) })
    }

    pub(super) fn reload() -> Arc<Self> {
        Self::new("reload", &json!({}))
    }

    /// Its JSON, on one line.
    pub fn data(&self, audience: Audience) -> &str {
        self.scoped.as_ref().filter(|_| audience == Audience::Scoped).unwrap_or(&self.trusted)
    }

    pub(super) fn weight(&self) -> usize {
        self.trusted.len() + 64
    }
}

/// The events that are sent for one read of the journal.
const NEWS_BYTES: usize = 32 << 20;

type News = Vec<(Id, Arc<Message>)>;

/// Follows the changes to subscriptions in `index`, and gives each timeline's messages in order, unless they are too
/// many to hold.
pub async fn sort(loader: &Loader, index: &mut Index, notices: &[Notice]) -> Result<Option<News>> {
    let mut news = of_timelines(loader, index, notices).await?;
    let changes = changes(index, notices);
    let mut events = records(loader, changes.iter().map(|change| Subject::Event(change.key.clone()))).await?;
    let parents = changes.iter().flat_map(|change| change.lists.iter().copied());
    let parents =
        parents.chain(events.values().flat_map(|(lists, _)| lists)).filter(|list| list.family == Family::Subevents);
    let parents = parents.map(|list| Subject::Event(list.name.clone())).unique().collect_vec();
    events.extend(records(loader, parents.into_iter()).await?);

    let showing = |lists: &mut dyn Iterator<Item = &List>, time: Time| -> [HashSet<Id>; 2] {
        let (mut direct, mut beneath) = (HashSet::default(), HashSet::default());
        for list in lists {
            direct.extend(index.showing(list, time));
            if let Some((lists, time)) = events.get(&list.name).filter(|_| list.family == Family::Subevents) {
                beneath.extend(lists.iter().flat_map(|list| index.showing(list, *time)));
            }
        }
        [direct, beneath]
    };
    let audiences = changes.iter().map(|change| {
        let now = events.get(change.key);
        let is = now.map(|(lists, time)| showing(&mut lists.iter(), *time)).unwrap_or_default();
        let was = change.was.map(|time| showing(&mut change.lists.iter().copied(), time)).unwrap_or_default();
        (change, is, was)
    });
    let concerned = audiences.filter(|(_, is, was)| is.iter().chain(was).any(|ids| !ids.is_empty())).collect_vec();
    let mut bytes = 0;
    for some in concerned.chunks(STRIDE) {
        let cards =
            loader.cards(&some.iter().map(|(change, ..)| Name::Event(change.key.clone())).collect_vec()).await?;
        let rendered = try_join_all(
            some.iter().zip(cards).map(|((change, ..), card)| render(loader, change.key, card, events.get(change.key))),
        )
        .await?;
        bytes += rendered.iter().flatten().map(|(json, _)| json.len()).sum::<usize>();
        if bytes > NEWS_BYTES {
            return Ok(None);
        }
        for ((change, is, was), rendered) in some.iter().zip(rendered) {
            let names = [["create", "update", "delete"], ["subevent.create", "subevent.update", "subevent.delete"]];
            for (([created, updated, deleted], is), was) in names.into_iter().zip(is).zip(was) {
                if let Some((trusted, scoped)) = rendered.as_ref().filter(|_| !is.is_empty()) {
                    let name = if change.is_new { created } else { updated };
                    let message = Arc::new(Message { name, trusted: trusted.clone(), scoped: Some(scoped.clone()) });
                    news.extend(is.iter().map(|id| (*id, message.clone())));
                }
                let parents =
                    change.lists.iter().filter(|list| list.family == Family::Subevents).map(|list| &list.name);
                let message =
                    Message::new(deleted, &json!({"key": change.key, "parents": parents.unique().collect_vec()}));
                news.extend(was.difference(is).map(|id| (*id, message.clone())));
            }
        }
    }
    Ok(Some(news))
}

/// The event for each audience. A card that is not of the record by which its readers were chosen may hold what they
/// must not see. It is left out, since the change between the two has a notice of its own.
async fn render(
    loader: &Loader,
    key: &Key,
    card: Arc<Card>,
    record: Option<&(Vec<List>, Time)>,
) -> Result<Option<(String, String)>> {
    let Some((lists, time)) = record else { return Ok(None) };
    let route = |list: &List| Route { position: Position { time: *time, key: key.clone() }, list: list.fingerprint() };
    if !lists.iter().all(|list| list.family == Family::Dependents || card.confirms(&route(list))) {
        return Ok(None);
    }
    let cards = gather(loader, &[card], None).await?;
    Ok(Some([Audience::Trusted, Audience::Scoped].map(|audience| printed(&cards, audience)).into()))
}

/// The subscriptions and marks that changed.
async fn of_timelines(loader: &Loader, index: &mut Index, notices: &[Notice]) -> Result<News> {
    let watched = notices.iter().filter_map(|notice| match &notice.subject {
        subject @ (Subject::Subscription(timeline, _) | Subject::Timeline(timeline)) => {
            Some((index.id(timeline)?, subject))
        }
        _ => None,
    });
    let (watched, mut news) = (watched.unique().collect_vec(), News::new());
    let stored = loader.records(watched.iter().map(|(_, subject)| Subject::clone(subject)).collect()).await?;
    for ((id, subject), record) in watched.into_iter().zip(stored) {
        let message = match (subject, record) {
            (_, Some(Record::Subscription(link))) => {
                index.follow(id, &link.source, Some(link.since.unwrap_or(Time::MIN)));
                Message::of_source("subscribe", &link.source)
            }
            (Subject::Subscription(_, source), _) => {
                index.follow(id, source, None);
                Message::of_source("unsubscribe", source)
            }
            (_, Some(Record::Mark(mark))) => Message::new("marks", &json!({"seen": mark.seen, "read": mark.read})),
            _ => Message::new("marks", &json!({"seen": null, "read": null})),
        };
        news.push((id, message));
    }
    Ok(news)
}

/// What some notices say of one event.
struct Change<'a> {
    key: &'a Key,
    is_new: bool,
    /// The lists that it has joined or left.
    lists: Vec<&'a List>,
    /// The latest time that it had before a change.
    was: Option<Time>,
}

/// Leaves out the new events that nobody could be watching, which spares reading most of an import.
fn changes<'a>(index: &Index, notices: &'a [Notice]) -> Vec<Change<'a>> {
    let (mut changes, mut places) = (Vec::new(), HashMap::default());
    for Notice { subject, lists, was, .. } in notices {
        let Subject::Event(key) = subject else { continue };
        let watched = |list: &List| list.family == Family::Subevents || index.showing(list, Time::MAX).next().is_some();
        if was.is_some() || lists.iter().any(watched) {
            let place = *places.entry(key).or_insert_with(|| {
                changes.push(Change { key, is_new: was.is_none(), lists: Vec::new(), was: None });
                changes.len() - 1
            });
            let change = &mut changes[place];
            change.lists.extend(lists);
            change.was = change.was.max(was.as_ref().and_then(|was| was.time));
        }
    }
    changes
}

/// The lists and the time of each of these events that exists.
async fn records(loader: &Loader, events: impl Iterator<Item = Subject>) -> Result<HashMap<Key, (Vec<List>, Time)>> {
    let place = |record: Record| {
        let (lists, entries): (Vec<_>, Vec<_>) = record.entries().into_iter().unzip();
        entries.into_iter().next().map(|entry| (entry.position.key, (lists, entry.position.time)))
    };
    let mut found = HashMap::default();
    for some in events.collect_vec().chunks(2 * STRIDE) {
        found.extend(loader.records(some.into()).await?.into_iter().flatten().filter_map(place));
    }
    Ok(found)
}
