//! The verbs that read a feed.

use std::sync::Arc;

use serde::Serialize;

use super::{
    Error, Feed, Page, Paging, Timelines,
    list::{Entry, Family, Scan},
    page::{self, Source},
    reach,
    record::{Record, Subject},
};
use crate::model::{Key, Object, Subscription};

/// A page of subscriptions, newest first.
#[derive(Debug, Clone, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Subscriptions {
    /// The page.
    pub subscriptions: Vec<Subscription>,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

impl Feed {
    /// A page of a timeline. One that nobody has written to is empty.
    pub async fn timeline(&self, name: &Key, paging: Paging) -> Result<Page, Error> {
        Ok(page::page(&self.0.loader, Source::Timeline(name), paging).await?)
    }

    /// A page of all events.
    pub async fn events(&self, paging: Paging) -> Result<Page, Error> {
        Ok(page::page(&self.0.loader, Source::All, paging).await?)
    }

    /// A page of an event's sub-events, of every kind.
    pub async fn subevents(&self, parent: &Key, paging: Paging) -> Result<Page, Error> {
        Ok(page::page(&self.0.loader, Source::Subevents(parent), paging).await?)
    }

    /// The JSON of one event, as a page would show it.
    pub async fn event(&self, key: &Key) -> Result<Option<String>, Error> {
        Ok(page::event(&self.0.loader, key).await?)
    }

    /// One object.
    pub async fn object(&self, key: &Key) -> Result<Option<Object>, Error> {
        let record = self.record(Subject::Object(key.clone())).await?;
        Ok(if let Some(Record::Object(object)) = record { Some(object) } else { None })
    }

    /// One subscription.
    pub async fn subscription(&self, timeline: &Key, source: &Key) -> Result<Option<Subscription>, Error> {
        let record = self.record(Subject::Subscription(timeline.clone(), source.clone())).await?;
        Ok(if let Some(Record::Subscription(subscription)) = record { Some(subscription) } else { None })
    }

    /// A page of what `timeline` subscribes to.
    pub async fn subscriptions(&self, timeline: &Key, paging: Paging) -> Result<Subscriptions, Error> {
        self.links(Family::Subscriptions, timeline, paging).await
    }

    /// A page of the subscriptions to `source`.
    pub async fn subscribers(&self, source: &Key, paging: Paging) -> Result<Subscriptions, Error> {
        self.links(Family::Subscribers, source, paging).await
    }

    /// Whether one of `timelines` shows the event, or an event that it descends from.
    pub async fn reaches(&self, event: &Key, timelines: &Timelines) -> Result<bool, Error> {
        reach::reaches(&*self.0.loader.store, event, timelines).await
    }

    async fn record(&self, subject: Subject) -> Result<Option<Record>, Error> {
        let stored = self.0.loader.store.records(vec![subject]).await?.pop().flatten();
        Ok(stored.map(|stored| Arc::unwrap_or_clone(stored.record)))
    }

    async fn links(&self, family: Family, name: &Key, paging: Paging) -> Result<Subscriptions, Error> {
        let scan = Scan { list: family.of(name), before: paging.cursor, limit: paging.limit + 1 };
        let mut entries = self.0.loader.store.scan(vec![scan]).await?.pop().unwrap_or_default();
        let next = (entries.len() > paging.limit).then(|| entries[paging.limit - 1].position.to_string());
        entries.truncate(paging.limit);
        let link = |Entry { position, since }| {
            let (timeline, source) = if family == Family::Subscriptions {
                (name.clone(), position.key)
            } else {
                (position.key, name.clone())
            };
            Subscription { since, time: Some(position.time), ..Subscription::new(timeline, source) }
        };
        Ok(Subscriptions { subscriptions: entries.into_iter().map(link).collect(), next })
    }
}
