//! Every change to stored state, in the form that batches, files and messages share.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

// utoipa takes a type that is named `Object` for any JSON object.
use super::{Event, Invalid, Key, Object as FeedObject, Position, Time};

/// One change, written as a JSON object with a single field: `{"event": {…}}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Creates or replaces an event.
    Event(Box<Event>),
    /// Creates or replaces an object.
    Object(FeedObject),
    /// Makes a timeline show a source's events.
    Subscribe(Subscription),
    /// Ends a subscription.
    Unsubscribe(Unsubscribe),
    /// Deletes an event and, with `cascade`, the sub-events that have no other parent.
    DeleteEvent(Delete),
    /// Deletes an object and, with `cascade`, the events that depend on it.
    DeleteObject(Delete),
    /// Moves a timeline's marks forward.
    Mark(Mark),
    /// Deletes a timeline's subscriptions in both directions, its marks, and the events that are only there.
    EraseTimeline(Erase),
}

impl Operation {
    /// Parses one line of a batch or a file.
    pub fn parse(line: &[u8]) -> Result<Self, Invalid> {
        super::parse(line).map_err(|Invalid(cause)| match serde_json::from_slice::<serde::de::IgnoredAny>(line) {
            _ if line.starts_with(&[0x1F, 0x8B]) => Invalid("it is compressed; pipe it through `gzip -dc`".into()),
            _ if line.starts_with(b"[") => {
                Invalid("it is a list; write one operation per line, as `jq -c '.[]'` does".into())
            }
            Err(_) => Invalid(format!("not a whole JSON value ({cause}); write one operation per line")),
            Ok(_) if cause.starts_with("expected value") => {
                Invalid(r#"an operation is an object with a single field, such as {"event": {…}}"#.into())
            }
            Ok(_) => Invalid(cause),
        })
    }

    /// Gives an event that has no key one that depends on its content alone, so that it can be applied twice.
    pub fn with_stable_key(mut self) -> Self {
        if let Self::Event(event) = &mut self
            && event.key.is_none()
        {
            event.key = Some(Key::derive(super::to_json(event).as_bytes()));
        }
        self
    }
}

impl From<Event> for Operation {
    fn from(event: Event) -> Self {
        Self::Event(Box::new(event))
    }
}

/// `timeline` shows the events of `source`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a subscription")]
pub struct Subscription {
    /// The reader.
    pub timeline: Key,
    /// What it reads.
    pub source: Key,
    /// Only events from this time on are shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// When false and `since` is missing, a new subscription starts now and an existing one stays as it is.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub backfill: bool,
    /// When the subscription was made, which orders the lists. When missing: the stored time, or else now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Who is behind the timeline, for Chronologic's `is_connected`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backlink: Option<Key>,
}

impl Subscription {
    /// A subscription to the source's whole history.
    pub fn new(timeline: Key, source: Key) -> Self {
        Self { timeline, source, since: None, backfill: true, time: None, backlink: None }
    }
}

/// `timeline` stops showing the events of `source`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a timeline and a source")]
pub struct Unsubscribe {
    /// The reader.
    pub timeline: Key,
    /// What it read.
    pub source: Key,
}

/// What to delete.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a key")]
pub struct Delete {
    /// The event or object.
    pub key: Key,
    /// Whether what depends on it goes too.
    #[serde(default = "yes")]
    pub cascade: bool,
}

/// How far a timeline's reader has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a timeline with `seen` or `read`")]
pub struct Mark {
    /// The timeline.
    pub timeline: Key,
    /// Events up to here are seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Position>,
    /// Events up to here are read, and so seen too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read: Option<Position>,
}

/// What to erase.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a timeline")]
pub struct Erase {
    /// The timeline.
    pub timeline: Key,
}

pub(super) fn yes() -> bool {
    true
}
