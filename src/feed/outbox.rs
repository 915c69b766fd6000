//! The journal as an outbox: the changes to the kinds that the settings list, for a relay to publish.
//!
//! The relay's place is a pin in the journal, which is not trimmed past it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Result;
use foldhash::HashMap;
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{
    Error, Feed, Record,
    record::{Notice, Stored, Subject},
    rules::{Step, Verb},
    store::{Bookmark, Extent, Pin, Store},
};
use crate::model::{Key, Text, Time, to_json};

/// What is published afresh must outrank what a reader had before a restore, and not a write that is still landing.
/// So its version is this long ago.
const IN_FLIGHT_MICROS: i64 = 60_000_000;

/// The kinds that are published.
pub type Published = BTreeMap<Key, Selection>;

/// A `[feed.publish.KIND]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// The fields of `data` that are published, and then nothing else is. By default: the whole event or object.
    properties: Option<Vec<String>>,
}

/// A message for the relay to publish.
#[derive(Debug)]
pub struct Bulletin {
    /// `KIND.create`, `KIND.update` or `KIND.delete`.
    pub routing_key: String,
    /// The same for the same version of the same key.
    pub id: Key,
    /// Its JSON.
    pub body: String,
    /// The trace of the write that caused it.
    pub trace: Option<Arc<str>>,
}

/// One read of the outbox.
#[derive(Debug)]
pub struct Changes {
    /// Those to the listed kinds, in order.
    pub notices: Vec<Notice>,
    /// Where the next read starts.
    pub bookmark: Bookmark,
    /// Changes before these may have been lost.
    pub gap: bool,
}

pub struct Outbox {
    pub published: Published,
    /// In commits.
    pub max_backlog: u64,
    pub full: AtomicBool,
}

impl Outbox {
    /// Makes sure of the pin, and measures what waits behind it.
    pub async fn watch(&self, store: &dyn Store) -> Result<()> {
        let Extent { pin, start, end } =
            store.pin(if self.published.is_empty() { Pin::Look } else { Pin::Ensure }).await?;
        let backlog = pin.map_or(0, |pin| end.number - if pin.epoch == end.epoch { pin.number } else { start.number });
        metrics::gauge!("platform_feed_outbox_backlog").set(backlog as f64);
        self.full.store(backlog > self.max_backlog as i64, Relaxed);
        Ok(())
    }

    /// Refuses steps that would add to a backlog that is over its cap.
    pub async fn admit(&self, store: &dyn Store, steps: &[Step]) -> Result<(), Error> {
        if !self.full.load(Relaxed) {
            return Ok(());
        }
        let loud = || steps.iter().filter(|step| !step.origin.relayed);
        let stored = store.records(loud().map(|step| step.subject.clone()).collect()).await?;
        let written = loud().filter_map(|step| if let Verb::Put(record) = &step.verb { Some(record) } else { None });
        let mut records = written.chain(stored.iter().flatten().map(|stored| &stored.record));
        let listed = records.find_map(|record| record.kind().filter(|kind| self.published.contains_key(*kind)));
        listed.map_or(Ok(()), |kind| Err(Error::Backlogged(kind.clone())))
    }

    /// The kinds that a subject had and has, if they are listed.
    fn kinds<'a>(&self, notice: &'a Notice) -> (Option<&'a Key>, Option<&'a Key>) {
        let listed = |kind: &&Key| self.published.contains_key(*kind);
        (notice.was.as_ref().and_then(|was| was.kind.as_ref()).filter(listed), notice.kind.as_ref().filter(listed))
    }

    /// The bulletin of a subject that now has this `record` of `kind`, or no longer has.
    fn bulletin(
        &self,
        subject: &Subject,
        (kind, verb): (&Key, &str),
        record: Option<&Record>,
        version: i64,
    ) -> Result<Bulletin> {
        type Fields = BTreeMap<String, Box<RawValue>>;
        let properties = self.published.get(kind).and_then(|selection| selection.properties.as_ref());
        let mut body: Fields = match record {
            Some(Record::Event(event)) => serde_json::from_str(&to_json(event))?,
            Some(Record::Object(object)) => serde_json::from_str(&to_json(object))?,
            _ => Fields::new(),
        };
        if let Some((properties, data)) = properties.zip(body.get("data")) {
            let mut data: BTreeMap<Text, &RawValue> = serde_json::from_str(data.get())?;
            data.retain(|name, _| properties.contains(&name.0));
            body = Fields::from([("data".into(), to_raw_value(&data)?)]);
        }
        let (sort, key) = match subject {
            Subject::Event(key) => ("event", key),
            Subject::Object(key) => ("object", key),
            _ => anyhow::bail!("only events and objects have a kind"),
        };
        let fields = [
            ("type", to_raw_value(sort)?),
            ("key", to_raw_value(key)?),
            ("kind", to_raw_value(kind)?),
            ("version", to_raw_value(&version)?),
        ];
        body.extend(fields.map(|(name, value)| (name.into(), value)));
        let id = Key::derive(to_json(&(subject, kind, version)).as_bytes());
        Ok(Bulletin { routing_key: format!("{kind}.{verb}"), id, body: to_json(&body), trace: None })
    }
}

impl Feed {
    /// The changes that follow `after`, or else the pin.
    pub async fn changes(&self, after: Option<Bookmark>) -> Result<Changes> {
        let store = &self.0.loader.store;
        let after = if after.is_some() { after } else { store.pin(Pin::Ensure).await?.pin };
        let tail = store.journal(after).await?;
        let Some(mut notices) = tail.notices else {
            return Ok(Changes { notices: Vec::new(), bookmark: store.pin(Pin::Look).await?.start, gap: true });
        };
        notices.retain(|notice| !notice.origin.relayed && self.0.outbox.kinds(notice) != (None, None));
        Ok(Changes { notices, bookmark: tail.bookmark, gap: false })
    }

    /// What to publish for some changes. Each has its key's state as it is now.
    pub async fn bulletins(&self, notices: &[Notice]) -> Result<Vec<Bulletin>> {
        let (store, outbox) = (&self.0.loader.store, &self.0.outbox);
        let subjects = notices.iter().map(|notice| notice.subject.clone()).unique().collect_vec();
        let stored = store.records(subjects.clone()).await?;
        let now: HashMap<_, _> = subjects.iter().zip(stored).collect();

        let mut bulletins = Vec::new();
        for notice in notices {
            let (now, (was, is)) = (now[&notice.subject].as_ref(), outbox.kinds(notice));
            let kind = now.and_then(|stored| stored.record.kind());
            // Whatever a later change has undone is left to that change.
            let gone = was
                .filter(|was| Some(*was) != is && Some(*was) != kind)
                .map(|was| ((was, "delete"), None, notice.version));
            let there = now.zip(is.filter(|is| Some(*is) == kind)).map(|(Stored { record, written }, is)| {
                (
                    (is, if was == Some(is) { "update" } else { "create" }),
                    Some(&**record),
                    written.micros().max(notice.version),
                )
            });
            for (change, record, version) in gone.into_iter().chain(there) {
                bulletins.push(Bulletin {
                    trace: notice.origin.trace.clone(),
                    ..outbox.bulletin(&notice.subject, change, record, version)?
                });
            }
        }
        Ok(bulletins.into_iter().unique_by(|bulletin| bulletin.id.clone()).collect())
    }

    /// An update for everything of one `kind`, a few at a time.
    pub fn bulletins_of<'a>(&'a self, kind: &'a Key) -> impl Stream<Item = Result<Vec<Bulletin>>> + 'a {
        let store = &self.0.loader.store;
        let of_kind = store.dump().try_filter(move |record| std::future::ready(record.kind() == Some(kind)));
        of_kind
            .try_chunks(200)
            .map_err(|failed| failed.1)
            .and_then(move |records| async move {
                let (subjects, settled) = (
                    records.iter().map(|record| record.subject()).collect_vec(),
                    Time::now().micros() - IN_FLIGHT_MICROS,
                );
                let stored = subjects
                    .iter()
                    .zip(store.records(subjects.clone()).await?)
                    .filter_map(|(subject, stored)| Some((subject, stored?)));
                (stored.filter(|(_, stored)| stored.record.kind() == Some(kind)))
                    .map(|(subject, Stored { record, written })| {
                        self.0.outbox.bulletin(subject, (kind, "update"), Some(&record), written.micros().max(settled))
                    })
                    .collect()
            })
            .boxed()
    }

    /// Everything up to `bookmark` is published. `None` lets the journal go, for when nothing is published any more.
    pub async fn published_to(&self, bookmark: Option<Bookmark>) -> Result<()> {
        self.0.loader.store.pin(bookmark.map_or(Pin::Remove, Pin::Move)).await.map(drop)
    }
}
