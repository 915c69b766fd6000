//! Events as Chronologic shows them: objects as their bare data, and a page of sub-events under each.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    feed::{self, Page, Paging},
    http::problem::Problem,
    model::{Invalid, Key, parse},
};

pub type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Serialize)]
pub struct Feed {
    pub feed: Vec<Event>,
    pub count: i8,
    pub next_page: Option<String>,
}

/// It is read from a page of ours, and written as Chronologic's.
#[derive(Serialize, Deserialize)]
pub struct Event {
    key: Key,
    data: Box<RawValue>,
    objects: Fields,
    timelines: Vec<Key>,
    #[serde(default)]
    subevents: Vec<Event>,
    #[serde(skip_serializing)]
    subevent_counts: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Filled {
    key: Key,
    data: Option<Box<RawValue>>,
}

pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("it is JSON already")
}

pub fn events(page: &Page) -> Result<Vec<Event>, Invalid> {
    #[derive(Deserialize)]
    struct Events {
        events: Vec<Event>,
    }

    parse(page.json.as_bytes()).map(|Events { events }| events)
}

/// A sub-event that is shown under its parent is not shown beside it too.
pub async fn show(
    feed: &feed::Feed,
    events: Vec<Event>,
    subevents: Paging,
    fills: bool,
) -> Result<Vec<Event>, Problem> {
    let mut events =
        try_join_all(events.into_iter().map(|event| event.complete(feed, subevents.clone(), fills))).await?;
    let beneath: BTreeSet<_> =
        events.iter().flat_map(|event| &event.subevents).map(|child| child.key.clone()).collect();
    events.retain(|event| !beneath.contains(&event.key) || !event.subevents.is_empty());
    Ok(events)
}

impl Event {
    async fn complete(mut self, feed: &feed::Feed, paging: Paging, fills: bool) -> Result<Self, Problem> {
        let limit = paging.limit();
        if self.subevent_counts.values().sum::<usize>() > self.subevents.len() {
            self.subevents = events(&feed.subevents(&self.key, paging).await?)?;
        }
        self.subevents.truncate(limit);
        for child in &mut self.subevents {
            child.subevents.clear();
            child.strip(fills)?;
        }
        self.strip(fills)?;
        Ok(self)
    }

    fn strip(&mut self, fills: bool) -> Result<(), Invalid> {
        let bare = |Filled { key, data }| if fills { data.unwrap_or_else(|| raw(&Fields::new())) } else { raw(&key) };
        for filled in self.objects.values_mut() {
            let json = filled.get().as_bytes();
            *filled = if json.starts_with(b"[") {
                raw(&parse::<Vec<_>>(json)?.into_iter().map(bare).collect::<Vec<_>>())
            } else {
                bare(parse(json)?)
            };
        }
        Ok(())
    }
}
