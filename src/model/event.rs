//! Events and the objects that they refer to, as they are written.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Data, Key, Keys, Location, Roles, Time};

/// Something that happened. Every field is optional.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an event")]
pub struct Event {
    /// Writing a key again replaces the event. A missing key is generated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    /// What sort of event this is. Sub-events are counted by kind.
    #[serde(default = "Event::plain")]
    pub kind: Key,
    /// When missing: the stored time if the key is known, or else now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Any JSON object.
    #[serde(default)]
    pub data: Data,
    /// Objects that the event depends on: it is deleted with any of them.
    #[serde(default, skip_serializing_if = "Roles::is_empty")]
    pub objects: Roles,
    /// Objects that the event outlives.
    #[serde(default, skip_serializing_if = "Roles::is_empty")]
    pub mentions: Roles,
    /// The event shows on these timelines and, with `fanout`, on those subscribed to them.
    #[serde(default, skip_serializing_if = "<[Key]>::is_empty")]
    pub timelines: Keys,
    /// The event shows only on the timelines subscribed to these names.
    #[serde(default, skip_serializing_if = "<[Key]>::is_empty")]
    pub subscribers: Keys,
    /// The event is a sub-event of these events, which may arrive later.
    #[serde(default, skip_serializing_if = "<[Key]>::is_empty")]
    pub parents: Keys,
    /// Whether the subscribers of `timelines` see the event.
    #[serde(default = "super::operation::yes", skip_serializing_if = "Clone::clone")]
    pub fanout: bool,
    /// Carried and returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
}

impl Event {
    fn plain() -> Key {
        Key::fixed("event")
    }

    /// The names whose subscribers see this event. One may come twice.
    pub fn sources(&self) -> impl Iterator<Item = &Key> {
        self.timelines.iter().filter(|_| self.fanout).chain(self.subscribers.iter())
    }
}

impl Default for Event {
    fn default() -> Self {
        super::parse(b"{}").expect("every field is optional")
    }
}

/// Something that events refer to, such as a user or a place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
#[schema(as = FeedObject)]
pub struct Object {
    /// Writing a key again replaces the object.
    pub key: Key,
    /// What sort of object this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Key>,
    /// Any JSON object.
    #[serde(default)]
    pub data: Data,
}
