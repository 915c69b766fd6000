//! Events and the objects that they refer to, as they are written.

use std::{collections::BTreeMap, fmt, ops::Deref};

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use super::{Data, Invalid, Key, Time, limits::NAMES};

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

/// At most 5,000 names, in the order given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Vec<Key>")]
pub struct Keys(Vec<Key>);

impl Keys {
    /// These names without `key`.
    pub fn without(&self, key: &Key) -> Self {
        Self(self.0.iter().filter(|other| *other != key).cloned().collect())
    }
}

impl TryFrom<Vec<Key>> for Keys {
    type Error = Invalid;

    fn try_from(keys: Vec<Key>) -> Result<Self, Invalid> {
        within_limit(keys.len()).map(|()| Self(keys))
    }
}

impl From<Key> for Keys {
    fn from(key: Key) -> Self {
        Self(vec![key])
    }
}

impl Deref for Keys {
    type Target = [Key];

    fn deref(&self) -> &[Key] {
        &self.0
    }
}

/// Objects by the role that they play, such as `author`. At most 5,000 in all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "BTreeMap<Key, Reference>")]
#[schema(value_type = BTreeMap<Key, Reference>)]
pub struct Roles(BTreeMap<Key, Reference>);

impl Roles {
    /// Each role with what fills it.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Reference)> {
        self.0.iter()
    }

    /// The key of every object. One may come twice.
    pub fn objects(&self) -> impl Iterator<Item = &Key> {
        self.0.values().flat_map(Reference::keys)
    }

    /// Whether there is no role.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<BTreeMap<Key, Reference>> for Roles {
    type Error = Invalid;

    fn try_from(roles: BTreeMap<Key, Reference>) -> Result<Self, Invalid> {
        within_limit(roles.values().map(|role| role.keys().len().max(1)).sum()).map(|()| Self(roles))
    }
}

fn within_limit(names: usize) -> Result<(), Invalid> {
    if names > NAMES {
        return Err(Invalid(format!("{names} names are over the limit of {NAMES} on an event")));
    }
    Ok(())
}

/// The key of one object, or a list of keys.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Reference {
    /// Read back as one `{"key", "data"}`.
    One(Key),
    /// Read back as a list of them.
    Many(Vec<Key>),
}

impl Reference {
    /// The keys, in either form.
    pub fn keys(&self) -> &[Key] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::Many(keys) => keys,
        }
    }
}

// An untagged derive would hide why a key was refused.
impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> de::Visitor<'de> for OneOrMany {
            type Value = Reference;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object's key as a string, or a list of them")
            }

            fn visit_str<E: de::Error>(self, key: &str) -> Result<Reference, E> {
                Key::new(key).map(Reference::One).map_err(E::custom)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, keys: A) -> Result<Reference, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(keys)).map(Reference::Many)
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}

/// A point on the Earth, in degrees.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Degrees", deny_unknown_fields)]
pub struct Location {
    #[schema(minimum = -90, maximum = 90)]
    lat: f64,
    #[schema(minimum = -180, maximum = 180)]
    lon: f64,
}

impl Location {
    /// Checks that the point is on the Earth.
    pub fn new(lat: f64, lon: f64) -> Result<Self, Invalid> {
        if lat.abs() <= 90.0 && lon.abs() <= 180.0 {
            return Ok(Self { lat, lon });
        }
        Err(Invalid(format!("lat {lat}, lon {lon} is not a place: lat is within ±90 and lon within ±180")))
    }

    /// A point that a device reported. One that has no fix reports [0, 0], which is no place.
    pub fn observed(lat: f64, lon: f64) -> Option<Self> {
        Self::new(lat, lon).ok().filter(|_| (lat, lon) != (0.0, 0.0))
    }

    /// Degrees north.
    pub fn lat(self) -> f64 {
        self.lat
    }

    /// Degrees east.
    pub fn lon(self) -> f64 {
        self.lon
    }
}

// Serde also reads a struct from a list, whose axis order would be a guess. Reading through a map refuses that.
type Degrees = BTreeMap<String, f64>;

impl TryFrom<Degrees> for Location {
    type Error = Invalid;

    fn try_from(degrees: Degrees) -> Result<Self, Invalid> {
        match (degrees.get("lat"), degrees.get("lon"), degrees.len()) {
            (Some(&lat), Some(&lon), 2) => Self::new(lat, lon),
            _ => Err(Invalid("a location has exactly the fields `lat` and `lon`".into())),
        }
    }
}
