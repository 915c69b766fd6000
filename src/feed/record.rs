//! What a store holds: one record for each subject, and the list entries that follow from it.

use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};

use super::list::{Entry, Family, List, Position};
use crate::model::{Event, Key, Mark, Object, Subscription, Time};

/// The thing that a record is about.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// An event.
    Event(Key),
    /// An object.
    Object(Key),
    /// A timeline's subscription to a source.
    Subscription(Key, Key),
    /// A cascade.
    Job(Key),
    /// A timeline, whose record is its marks.
    Timeline(Key),
}

impl Subject {
    /// The bytes that stores file the record under.
    pub fn id(&self) -> Vec<u8> {
        match self {
            Self::Event(key) => [b"e", key.as_bytes()].concat(),
            Self::Object(key) => [b"o", key.as_bytes()].concat(),
            Self::Subscription(timeline, source) => [b"s", timeline.as_bytes(), b"\xFF", source.as_bytes()].concat(),
            Self::Timeline(key) => [b"t", key.as_bytes()].concat(),
            Self::Job(key) => [b"j", key.as_bytes()].concat(),
        }
    }
}

/// A subject's state. Its JSON is the operation that would create it, with every key and time filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    /// An event.
    Event(Box<Event>),
    /// An object.
    Object(Object),
    /// A subscription.
    #[serde(rename = "subscribe")]
    Subscription(Subscription),
    /// A cascade that is not finished.
    Job(Job),
    /// A timeline's marks.
    Mark(Mark),
}

impl Record {
    /// The time of an event or a subscription.
    pub fn time(&self) -> Option<Time> {
        match self {
            Self::Event(event) => event.time,
            Self::Subscription(subscription) => subscription.time,
            Self::Object(_) | Self::Job(_) | Self::Mark(_) => None,
        }
    }

    /// The kind of an event or an object.
    pub fn kind(&self) -> Option<&Key> {
        match self {
            Self::Event(event) => Some(&event.kind),
            Self::Object(object) => object.kind.as_ref(),
            Self::Subscription(_) | Self::Job(_) | Self::Mark(_) => None,
        }
    }

    /// What it is about.
    pub fn subject(&self) -> Subject {
        match self {
            Self::Event(event) => Subject::Event(event.key.clone().expect("a record has its key")),
            Self::Object(object) => Subject::Object(object.key.clone()),
            Self::Subscription(link) => Subject::Subscription(link.timeline.clone(), link.source.clone()),
            Self::Job(job) => Subject::Job(job.id.clone()),
            Self::Mark(mark) => Subject::Timeline(mark.timeline.clone()),
        }
    }

    /// Every list entry that stands for this record, sorted, with one for each list.
    pub fn entries(&self) -> Vec<(List, Entry)> {
        let entry = |key: &Key, time: Option<Time>, since| Entry {
            position: Position { time: time.expect("a record has its time"), key: key.clone() },
            since,
        };
        match self {
            Self::Object(_) | Self::Mark(_) => Vec::new(),
            Self::Job(job) => vec![(Family::Jobs.only(), entry(&job.id, Some(job.older_than), None))],
            Self::Subscription(Subscription { timeline, source, since, time, backlink, .. }) => [
                (Family::Subscriptions.of(timeline), entry(source, *time, *since)),
                (Family::Subscribers.of(source), entry(timeline, *time, *since)),
            ]
            .into_iter()
            .chain(
                backlink
                    .iter()
                    .map(|_| (Family::Backlinks.of(source).part(backlink.clone()), entry(timeline, *time, None))),
            )
            .collect(),
            Self::Event(event) => {
                let entry = entry(event.key.as_ref().expect("a record has its key"), event.time, None);
                lists(event).sorted_unstable().dedup().map(|list| (list, entry.clone())).collect()
            }
        }
    }
}

/// The lists that an event belongs in. One may come twice.
pub(super) fn lists(event: &Event) -> impl Iterator<Item = List> {
    let subevents = |parent| Family::Subevents.of(parent).part(Some(event.kind.clone()));
    (event.timelines.iter().map(|name| Family::Own.of(name)))
        .chain(event.sources().map(|name| Family::Out.of(name)))
        .chain(event.objects.objects().map(|key| Family::Dependents.of(key)))
        .chain(event.parents.iter().map(subevents))
        .chain([Family::All.only()])
}

/// The durable intent to delete what depends on a deleted event, object or timeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Its own key.
    pub id: Key,
    /// The event, object or timeline.
    pub target: Subject,
    /// Whatever was written after this is left alone.
    pub older_than: Time,
}

/// A record as a store returns it.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    /// The state.
    pub record: Arc<Record>,
    /// When a user last wrote it, by the store's own clock, which all writers share.
    pub written: Time,
}

/// The net effect of a commit on one subject.
#[derive(Debug, Clone)]
pub struct Change {
    /// What changed.
    pub subject: Subject,
    /// Its state before.
    pub before: Option<Stored>,
    /// Its state after.
    pub after: Option<Stored>,
    /// The list entries that go.
    pub removed: Vec<(List, Entry)>,
    /// The list entries that come.
    pub added: Vec<(List, Entry)>,
}

impl Change {
    pub(super) fn new(subject: Subject, before: Option<Stored>, after: Option<Stored>) -> Self {
        let entries =
            |stored: &Option<Stored>| stored.as_ref().map(|stored| stored.record.entries()).unwrap_or_default();
        let (removed, added) = difference(entries(&before), entries(&after));
        Self { subject, before, after, removed, added }
    }

    /// What other processes are told. A record that was written again as it was tells them nothing.
    pub(super) fn notice(&self, clock: Time, origin: Origin) -> Option<Notice> {
        let (before, after) = (self.before.as_ref(), self.after.as_ref());
        (before.map(|stored| &stored.record) != after.map(|stored| &stored.record)).then(|| Notice {
            subject: self.subject.clone(),
            lists: self.removed.iter().chain(&self.added).map(|(list, _)| list.clone()).collect(),
            was: before.map(|stored| Outline { kind: stored.record.kind().cloned(), time: stored.record.time() }),
            kind: after.and_then(|stored| stored.record.kind().cloned()),
            version: after
                .map(|stored| stored.written)
                .filter(|written| Some(*written) > before.map(|stored| stored.written))
                .unwrap_or(clock)
                .micros(),
            origin,
        })
    }
}

/// What is only in `before`, and what is only in `after`. Both are sorted.
pub(super) fn difference<T: Ord>(before: Vec<T>, after: Vec<T>) -> (Vec<T>, Vec<T>) {
    if before.is_empty() || after.is_empty() {
        return (before, after);
    }
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    for pair in before.into_iter().merge_join_by(after, Ord::cmp) {
        match pair {
            EitherOrBoth::Left(item) => removed.push(item),
            EitherOrBoth::Right(item) => added.push(item),
            EitherOrBoth::Both(..) => {}
        }
    }
    (removed, added)
}

/// An item of the journal: a subject changed, and so did these lists.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// What changed.
    pub subject: Subject,
    /// The lists that gained or lost an entry.
    pub lists: Vec<List>,
    /// What it was, unless it is new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<Outline>,
    /// The kind that it has now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Key>,
    /// When it changed, by the store's clock.
    pub version: i64,
    /// What caused the change.
    #[serde(default, skip_serializing_if = "Origin::is_plain")]
    pub origin: Origin,
}

/// What live streams and the relay need to know of a record that has been replaced or deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// Its kind.
    pub kind: Option<Key>,
    /// Its time.
    pub time: Option<Time>,
}

/// Where a write came from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// One of the relay's own messages caused it, so it is not relayed.
    pub relayed: bool,
    /// The `traceparent` of what caused it.
    pub trace: Option<Arc<str>>,
}

impl Origin {
    pub(super) fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}
