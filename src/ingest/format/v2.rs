//! X's API v2: stream messages, pages, twarc's flattened form, and compliance events.

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{
    Batch, Degrees, Fields, Hints, Name, Raw, Text, optional, parse, text,
    tweet::{self, Point, Tweet},
    v1,
};
use crate::{
    model::Time,
    nearby::{Author, Marker, Place, Post, Serial},
};

/// When Twitter's ids began, in milliseconds since 1970. Their high bits count from then.
const SNOWFLAKE_EPOCH: i64 = 1_288_834_974_657;

#[derive(Deserialize)]
struct Data {
    id: Serial,
    text: Option<Text>,
    #[serde(alias = "note_post")]
    note_tweet: Option<Note>,
    created_at: Option<Time>,
    lang: Option<SmolStr>,
    author_id: Option<Serial>,
    author: Option<User>,
    geo: Option<Geo>,
    #[serde(alias = "edit_history_post_ids")]
    edit_history_tweet_ids: Option<Vec<Serial>>,
    #[serde(alias = "referenced_posts")]
    referenced_tweets: Option<Vec<Data>>,
    /// In `referenced_tweets`, how it is referred to.
    #[serde(rename = "type")]
    relation: Option<String>,
}

#[derive(Deserialize)]
struct Note {
    text: Option<Text>,
}

#[derive(Deserialize)]
struct User {
    id: Option<Serial>,
    username: Option<Name>,
    name: Option<Name>,
}

/// A post's `geo`, or a place. The flattened form merges the two.
#[derive(Deserialize)]
struct Geo {
    coordinates: Option<Point>,
    place_id: Option<SmolStr>,
    id: Option<SmolStr>,
    full_name: Option<Name>,
    geo: Option<Extent>,
}

#[derive(Deserialize)]
struct Extent {
    bbox: Option<[Degrees; 4]>,
}

/// What a response's posts refer to, by id.
#[derive(Default)]
struct Includes {
    users: HashMap<i64, Author>,
    places: HashMap<SmolStr, Place>,
    tweets: HashMap<i64, Data>,
}

impl Includes {
    fn new(raw: Raw) -> Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Lists {
            users: Vec<User>,
            places: Vec<Geo>,
            #[serde(alias = "posts")]
            tweets: Vec<Data>,
        }

        let Lists { users, places, tweets } = optional("includes", raw)?.unwrap_or_default();
        Ok(Self {
            users: users.into_iter().filter_map(|user| Some((user.id?.0, user.author()?))).collect(),
            places: places.into_iter().filter_map(|place| Some((place.id.clone()?, place.place()?))).collect(),
            tweets: tweets.into_iter().map(|tweet| (tweet.id.0, tweet)).collect(),
        })
    }
}

impl User {
    fn author(self) -> Option<Author> {
        Some(tweet::author(self.id?, self.username, self.name))
    }
}

impl Geo {
    fn place(self) -> Option<Place> {
        let name = self.full_name.map(|name| name.0).or(self.place_id).or(self.id)?;
        Some(Place { name, bbox: self.geo.and_then(|extent| Some(extent.bbox?.map(|edge| edge.0))) })
    }
}

impl Data {
    fn whole_text(&self) -> Option<&str> {
        self.note_tweet.as_ref().and_then(|note| note.text.as_ref()).or(self.text.as_ref()).map(|text| &*text.0)
    }

    fn related(&self, relation: &str) -> Option<&Self> {
        self.referenced_tweets.iter().flatten().find(|other| other.relation.as_deref() == Some(relation))
    }

    fn post(self, includes: &Includes) -> Result<Post> {
        let own = self.whole_text().context("it has no `text`")?;
        let retweet = self.related("retweeted").and_then(|original| {
            let handle = own.strip_prefix("RT @")?.split_once(": ")?.0;
            Some(tweet::retweet(handle, includes.tweets.get(&original.id.0).unwrap_or(original).whole_text()?))
        });
        let (text, reply_to) =
            (retweet.unwrap_or_else(|| own.into()), self.related("replied_to").map(|parent| parent.id));
        let included = self.author_id.and_then(|id| includes.users.get(&id.0).cloned());
        let author =
            self.author.and_then(User::author).or(included).or(self.author_id.map(|id| tweet::author(id, None, None)));
        let (location, place) = self.geo.map_or((None, None), |mut geo| {
            let included = geo.place_id.as_ref().and_then(|id| includes.places.get(id).cloned());
            (geo.coordinates.take().and_then(Point::lon_lat), included.or_else(|| geo.place()))
        });
        let time = self.created_at.unwrap_or(Time::from_micros(((self.id.0 >> 22) + SNOWFLAKE_EPOCH) * 1000));
        let first = self.edit_history_tweet_ids.and_then(|ids| ids.first().copied());
        Ok(Tweet { id: self.id, first, time, text, lang: self.lang, reply_to, author, location, place }.into())
    }
}

pub fn flattened(whole: &[u8], batch: &mut Batch) -> Result<()> {
    batch.post(serde_json::from_slice::<Data>(whole)?.post(&Includes::default())?)
}

/// Anything with `data`, which may also hold counts, users, a compliance event or a post of v1.1.
pub fn response(data: &RawValue, includes: Raw, hints: &Hints, batch: &mut Batch) -> Result<()> {
    let includes = Includes::new(includes)?;
    let read = |item: &RawValue, batch: &mut Batch| match parse::<Fields>(item)? {
        fields @ Fields { id_str: Some(_), .. } => batch.post(v1::post(&fields, hints)?),
        Fields { text: Some(_), .. } => batch.post(parse::<Data>(item)?.post(&includes)?),
        _ => parse(item).map(|event: Event| batch.mark(event.marker())),
    };
    if data.get().starts_with('[') { batch.page(data, read) } else { read(data, batch) }
}

/// An event of the compliance streams.
#[derive(Deserialize)]
struct Event {
    #[serde(alias = "drop")]
    delete: Option<Subject>,
    tweet_edit: Option<Subject>,
    #[serde(alias = "user_suspend", alias = "user_protect")]
    user_delete: Option<Subject>,
    scrub_geo: Option<Subject>,
}

#[derive(Deserialize)]
struct Subject {
    #[serde(alias = "user")]
    tweet: Identified,
    initial_tweet_id: Option<Serial>,
    up_to_tweet_id: Option<Serial>,
    event_at: Option<Time>,
}

#[derive(Deserialize)]
struct Identified {
    id: Serial,
}

impl Event {
    fn marker(self) -> Option<Marker> {
        let edited = |edit: Subject| Some(Marker::below(tweet::post_key(edit.initial_tweet_id?), edit.tweet.id));
        let closed =
            |user: Subject| Marker::closed(tweet::user_key(user.tweet.id), user.event_at.unwrap_or_else(Time::now));
        let scrubbed = |user: Subject| Some(Marker::scrubbed(tweet::user_key(user.tweet.id), user.up_to_tweet_id?));
        (self.delete.map(|deleted| Marker::deleted(tweet::post_key(deleted.tweet.id))))
            .or_else(|| edited(self.tweet_edit?))
            .or_else(|| self.user_delete.map(closed))
            .or_else(|| scrubbed(self.scrub_geo?))
    }
}

/// A line of a batch compliance job's results. Those for posts and for users look alike.
pub fn compliance(id: &RawValue, action: &RawValue, reason: Raw, hints: &Hints) -> Result<Option<Marker>> {
    let (id, reason) = (parse(id)?, reason.map(text).transpose()?);
    let key = if hints.user_compliance { tweet::user_key(id) } else { tweet::post_key(id) };
    Ok(match (&*text(action)?, reason.as_deref()) {
        (_, Some("scrub_geo")) => Some(Marker::scrubbed(key, Serial::MAX)),
        ("delete", _) if hints.user_compliance => Some(Marker::closed(key, Time::now())),
        ("delete", _) => Some(Marker::deleted(key)),
        _ => None,
    })
}
