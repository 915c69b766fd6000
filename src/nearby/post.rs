//! A post, in the shape of an event as it is read.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::SmolStr;

use super::cells::distance;
use crate::model::{Data, Event, Invalid, Key, Location, Object, Reference, Time};

/// Something that was said on a social service.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "post")]
pub struct Post {
    /// The service and its id there, such as `twitter:20`. An edit keeps the key of the first version.
    pub key: Key,
    /// When it was posted.
    pub time: Time,
    /// What was said.
    pub data: Content,
    /// Who said it, if that is known.
    #[serde(rename = "objects", with = "as_role")]
    pub author: Option<Author>,
    /// Its exact point.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
}

/// A post's `data`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// The whole text, as plain text.
    pub text: String,
    /// Where people can see it.
    pub url: String,
    /// Its language, as the service gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lang: Option<SmolStr>,
    /// The post that it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<Key>,
    /// The place that it is tagged with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// Zero for the first version, and larger for each edit.
    #[serde(default, skip_serializing_if = "Serial::is_zero")]
    pub version: Serial,
    /// The source that first brought it.
    #[serde(default)]
    pub source: SmolStr,
}

/// A named part of the world.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Its name, or its id if the name is not known.
    pub name: SmolStr,
    /// West, south, east and north, in degrees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bbox: Option<[f64; 4]>,
}

/// An account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Author {
    /// Such as `twitter:user:12`.
    pub key: Key,
    /// What is known of it.
    pub data: Profile,
}

/// An author's `data`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The name that follows the @.
    pub handle: Option<SmolStr>,
    /// The name that is shown.
    pub name: Option<SmolStr>,
}

impl Author {
    /// It as an object of the feeds.
    pub fn to_object(&self) -> Result<Object, Invalid> {
        Ok(Object { key: self.key.clone(), kind: Some(AUTHOR), data: Data::new(&self.data)? })
    }
}

impl Post {
    /// Whether it has a point or a place.
    pub fn is_located(&self) -> bool {
        self.location.is_some() || self.data.place.is_some()
    }

    /// Where the search finds it: its point, or the middle of a place that is under `widest` metres across.
    pub(super) fn spot(&self, widest: f64) -> Option<Location> {
        self.location.or_else(|| {
            let [west, south, east, north] = self.data.place.as_ref()?.bbox?;
            let across = distance(Location::new(south, west).ok()?, Location::new(north, east).ok()?);
            let width = (east - west).rem_euclid(360.0);
            let lon = west + width / 2.0;
            let middle = Location::observed((south + north) / 2.0, if lon > 180.0 { lon - 360.0 } else { lon });
            // The corners of a box around most of the world are close together too.
            middle.filter(|_| across < widest && width < 180.0)
        })
    }

    /// The keys whose markers concern it: its own and its author's.
    pub(super) fn subjects(&self) -> impl Iterator<Item = &Key> {
        [&self.key].into_iter().chain(self.author.iter().map(|author| &author.key))
    }

    /// Its id as a number, where the service numbers its posts.
    pub(super) fn serial(&self) -> Serial {
        Serial(self.key.split_once(':').and_then(|(_, id)| id.parse().ok()).unwrap_or(i64::MAX))
    }

    /// It as an event on its author's timeline, and under the post that it answers.
    pub fn to_event(&self) -> Result<Event, Invalid> {
        let author = self.author.as_ref().map(|author| author.key.clone());
        let roles = author.iter().map(|key| (AUTHOR, Reference::One(key.clone())));
        Ok(Event {
            key: Some(self.key.clone()),
            kind: Key::fixed("post"),
            time: Some(self.time),
            data: Data::new(&self.data)?,
            objects: std::collections::BTreeMap::from_iter(roles).try_into()?,
            timelines: author.map(Into::into).unwrap_or_default(),
            parents: self.data.reply_to.clone().map(Into::into).unwrap_or_default(),
            location: self.location,
            ..Event::default()
        })
    }

    /// The reverse of [`Post::to_event`], without the author's profile.
    pub fn from_event(event: &Event) -> Option<Self> {
        Some(Self {
            key: event.key.clone()?,
            time: event.time?,
            data: serde_json::from_str(event.data.json()).ok()?,
            author: event.objects.objects().next().map(|key| Author { key: key.clone(), data: Profile::default() }),
            location: event.location,
        })
    }
}

const AUTHOR: Key = Key::fixed("author");

/// The author is the one entry of an event's `objects`.
mod as_role {
    use super::{Author, Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(author: &Option<Author>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(author.iter().map(|author| ("author", author)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Author>, D::Error> {
        #[derive(Deserialize)]
        struct Roles {
            author: Option<Author>,
        }

        Ok(Roles::deserialize(deserializer)?.author)
    }
}

/// A 63-bit id. It is written as a string, since many readers of JSON round numbers above 2^53, and read as either.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub i64);

impl Serial {
    /// Above every id.
    pub const MAX: Self = Self(i64::MAX);

    pub(super) fn is_zero(&self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Serialize for Serial {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Serial {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Digits;

        impl de::Visitor<'_> for Digits {
            type Value = Serial;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an id of digits")
            }

            fn visit_u64<E: de::Error>(self, id: u64) -> Result<Serial, E> {
                id.try_into().map(Serial).map_err(|_| E::invalid_value(de::Unexpected::Unsigned(id), &self))
            }

            fn visit_str<E: de::Error>(self, id: &str) -> Result<Serial, E> {
                self.visit_u64(id.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(id), &Self))?)
            }
        }

        deserializer.deserialize_any(Digits)
    }
}
