//! The verbs that read a feed.

use serde::Serialize;

use super::{
    Error, Feed, Page, Paging, Timelines,
    list::{Entry, Family, Scan},
    page, reach,
    record::{Record, Subject},
    walk::Source,
};
use crate::model::{Key, Object, Position, Subscription};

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

    /// The record of each subject, as it was written.
    pub async fn records(&self, subjects: Vec<Subject>) -> Result<Vec<Option<Record>>, Error> {
        Ok(self.0.loader.records(subjects).await?)
    }

    /// Where the newest `limit` events are that depend on `object` and are older than `before`.
    pub async fn dependents(
        &self,
        object: &Key,
        before: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Position>, Error> {
        let found = self.0.loader.store.scan(vec![Scan { list: Family::Dependents.of(object), before, limit }]).await?;
        Ok(found.into_iter().flatten().map(|entry| entry.position).collect())
    }

    /// Whether some subscription to `source` has this backlink.
    pub async fn has_backlink(&self, source: &Key, backlink: &Key) -> Result<bool, Error> {
        let scan = Scan { list: Family::Backlinks.of(source).part(Some(backlink.clone())), before: None, limit: 1 };
        Ok(self.0.loader.store.scan(vec![scan]).await?.iter().any(|entries| !entries.is_empty()))
    }

    async fn record(&self, subject: Subject) -> Result<Option<Record>, Error> {
        Ok(self.records(vec![subject]).await?.pop().flatten())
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
