//! What Twitter's three formats share: keys, links, escapes, points and boxes.

use std::fmt::NumBuffer;

use serde::Deserialize;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Degrees, Name};
use crate::{
    model::{Key, Location, Time},
    nearby::{Author, Content, Place, Post, Profile, Serial},
};

/// A tweet, whichever format it came in.
pub struct Tweet {
    pub id: Serial,
    /// The id of its first version, if that is given.
    pub first: Option<Serial>,
    pub time: Time,
    /// As Twitter sends it, with escapes.
    pub text: String,
    pub lang: Option<SmolStr>,
    pub reply_to: Option<Serial>,
    pub author: Option<Author>,
    pub location: Option<Location>,
    pub place: Option<Place>,
}

impl From<Tweet> for Post {
    fn from(Tweet { id, first, time, text, lang, reply_to, author, location, place }: Tweet) -> Self {
        let handle = author.as_ref().and_then(|author| author.data.handle.as_deref());
        let plain = |handle: &&str| {
            !handle.is_empty() && handle.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let url = [
            "https://x.com/",
            handle.filter(plain).unwrap_or("i"),
            "/status/",
            id.0.format_into(&mut NumBuffer::new()),
        ]
        .concat();
        let text = if text.contains('&') { unescape(&text) } else { text };
        let first = first.unwrap_or(id);
        let version = if first == id { Serial(0) } else { id };
        let data =
            Content { text, url, lang, reply_to: reply_to.map(post_key), place, version, source: SmolStr::default() };
        Self { key: post_key(first), time, data, author, location }
    }
}

fn unescape(text: &str) -> String {
    let (mut parts, mut plain) = (text.split('&'), String::with_capacity(text.len()));
    plain.extend(parts.next());
    for part in parts {
        let known = |(entity, sign)| Some([sign, part.strip_prefix(entity)?]);
        plain.extend([("lt;", "<"), ("gt;", ">"), ("amp;", "&")].into_iter().find_map(known).unwrap_or(["&", part]));
    }
    plain
}

fn key(prefix: &str, id: Serial) -> Key {
    SmolStr::from_iter([prefix, id.0.format_into(&mut NumBuffer::new())]).try_into().expect("an id is short")
}

pub fn post_key(id: Serial) -> Key {
    key("twitter:", id)
}

pub fn user_key(id: Serial) -> Key {
    key("twitter:user:", id)
}

pub fn author(id: Serial, handle: Option<Name>, name: Option<Name>) -> Author {
    Author { key: user_key(id), data: Profile { handle: handle.map(|text| text.0), name: name.map(|text| text.0) } }
}

/// A retweet's own text is cut short, so it is made again from the whole of the original.
pub fn retweet(handle: &str, original: &str) -> String {
    format!("RT @{handle}: {original}")
}

/// A point, whose axis order depends on the field that it is in.
#[derive(Deserialize)]
pub struct Point {
    pub coordinates: Option<[Degrees; 2]>,
}

impl Point {
    pub fn lon_lat(self) -> Option<Location> {
        self.coordinates.and_then(|[lon, lat]| Location::observed(lat.0, lon.0))
    }

    pub fn lat_lon(self) -> Option<Location> {
        self.coordinates.and_then(|[lat, lon]| Location::observed(lat.0, lon.0))
    }
}

/// The corners of a place, as longitude and latitude.
#[derive(Deserialize)]
pub struct Polygon {
    coordinates: Option<SmallVec<SmallVec<[Degrees; 2], 5>, 1>>,
}

impl Polygon {
    pub fn bbox(&self) -> Option<[f64; 4]> {
        let corners = self.coordinates.as_ref()?.iter().flatten().map(|[lon, lat]| [lon.0, lat.0, lon.0, lat.0]);
        corners.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])])
    }
}
