//! Twitter's API v1.1, its control messages, and the personal archives that are written in its terms.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Fields, Hints, Name, Object, Raw, Text, optional, parse, required,
    tweet::{self, Point, Polygon, Tweet},
};
use crate::{
    model::Time,
    nearby::{Author, Marker, Place, Post, Serial},
};

#[derive(Deserialize)]
pub struct User {
    id_str: Option<Serial>,
    id: Option<Id>,
    screen_name: Option<Name>,
    name: Option<Name>,
}

/// What a retweet takes from the post that it repeats.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Original<'a> {
    user: Option<User>,
    text: Raw<'a>,
    full_text: Raw<'a>,
    #[serde(default)]
    extended_tweet: Object<Extended<'a>>,
}

#[derive(Deserialize)]
pub struct Extended<'a> {
    #[serde(borrow)]
    full_text: Raw<'a>,
}

/// A point. Version 2 has a `geo` too, with an object for its `coordinates`.
#[derive(Deserialize)]
pub struct Geometry<'a> {
    #[serde(borrow)]
    coordinates: Raw<'a>,
}

/// A place. A Pixelfed status has one too, with a number for its `id`.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Tagged<'a> {
    full_name: Raw<'a>,
    id: Raw<'a>,
    bounding_box: Object<Polygon>,
}

/// A numeric id, which only counts where there is no `_str` beside it. A tool may have rounded it to a float, which
/// would name another post.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Id {
    Exact(Serial),
    Rounded(serde::de::IgnoredAny),
}

fn id(text: Option<Serial>, number: Option<Id>) -> Option<Serial> {
    text.or(if let Some(Id::Exact(id)) = number { Some(id) } else { None })
}

pub fn post(fields: &Fields, hints: &Hints) -> Result<Post> {
    let text = match &fields.retweeted_status {
        Some(Original { user: Some(User { screen_name: Some(handle), .. }), text, full_text, extended_tweet }) => {
            tweet::retweet(&handle.0, &whole_text(extended_tweet, full_text.or(*text))?)
        }
        _ => whole_text(&fields.extended_tweet, fields.full_text.or(fields.text))?,
    };
    // Some archives have `coordinates` the wrong way round, so `geo` is asked first.
    let location = match point("geo", &fields.geo)?.lat_lon() {
        None => point("coordinates", &fields.coordinates)?.lon_lat(),
        point => point,
    };
    let author = fields
        .user
        .as_ref()
        .and_then(|user| Some(tweet::author(id(user.id_str, user.id)?, user.screen_name.clone(), user.name.clone())));
    let reply_to = fields.in_reply_to_status_id_str.or(fields.in_reply_to_status_id);
    Ok(Post::from(Tweet {
        id: required("id", fields.id_str.or(fields.id))?,
        first: first_version(fields)?,
        time: time(&required::<String>("created_at", fields.created_at)?)?,
        text,
        lang: optional("lang", fields.lang)?,
        reply_to: reply_to.and_then(|id| parse(id).ok()),
        author: author.or_else(|| hints.owner.clone()),
        location,
        place: place(&fields.place)?,
    }))
}

fn whole_text(extended: &Object<Extended>, text: Raw) -> Result<String> {
    let whole = extended.get("extended_tweet")?.and_then(|extended| extended.full_text);
    required("text", whole.or(text)).map(|Text(text)| text)
}

fn point(name: &str, geometry: &Object<Geometry>) -> Result<Point> {
    Ok(Point { coordinates: optional(name, geometry.get(name)?.and_then(|geometry| geometry.coordinates))? })
}

fn place(place: &Object<Tagged>) -> Result<Option<Place>> {
    let Some(Tagged { full_name, id, bounding_box }) = place.get("place")? else { return Ok(None) };
    let bbox = bounding_box.get("bounding_box")?.and_then(Polygon::bbox);
    Ok(optional("place", full_name.or(*id))?.map(|Text(name)| Place { name, bbox }))
}

fn first_version(fields: &Fields) -> Result<Option<Serial>> {
    #[derive(Deserialize)]
    struct History {
        #[serde(alias = "initialTweetId")]
        initial_tweet_id: Option<Serial>,
    }

    #[derive(Deserialize)]
    struct Info {
        edit: Option<History>,
    }

    let archived = optional::<Info>("edit_info", fields.edit_info)?.and_then(|info| info.edit);
    Ok(optional::<History>("edit_history", fields.edit_history)?
        .or(archived)
        .and_then(|history| history.initial_tweet_id))
}

fn time(text: &str) -> Result<Time> {
    let formats = ["%a %b %d %H:%M:%S %z %Y", "%Y-%m-%d %H:%M:%S %z"];
    let time = formats.iter().find_map(|format| Timestamp::strptime(format, text).ok()).or_else(|| text.parse().ok());
    Ok(Time::from_micros(time.with_context(|| format!("`created_at`: {text:.64} is not a time"))?.as_microsecond()))
}

/// The entry of a personal archive's `account.js`.
pub fn owner(account: &RawValue) -> Result<Author> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Account {
        account_id: Serial,
        username: Option<Name>,
        account_display_name: Option<Name>,
    }

    parse(account).map(|Account { account_id, username, account_display_name }| {
        tweet::author(account_id, username, account_display_name)
    })
}

#[derive(Deserialize)]
struct Ids {
    id_str: Option<Serial>,
    id: Option<Id>,
}

impl Ids {
    fn id(self) -> Result<Serial> {
        id(self.id_str, self.id).context("it has no exact `id`")
    }
}

/// A delete may also be of a like or a direct message.
pub fn delete(delete: &RawValue) -> Result<Option<Marker>> {
    #[derive(Deserialize)]
    struct Delete {
        status: Option<Ids>,
    }

    parse::<Delete>(delete)?.status.map(|status| Ok(Marker::deleted(tweet::post_key(status.id()?)))).transpose()
}

pub fn edit(edit: &RawValue) -> Result<Marker> {
    #[derive(Deserialize)]
    struct Edit {
        id: Serial,
        initial_tweet_id: Serial,
    }

    parse(edit).map(|Edit { id, initial_tweet_id }| Marker::below(tweet::post_key(initial_tweet_id), id))
}

pub fn scrub(scrub: &RawValue) -> Result<Marker> {
    #[derive(Deserialize)]
    struct Scrub {
        user_id_str: Option<Serial>,
        user_id: Option<Id>,
        up_to_status_id_str: Option<Serial>,
        up_to_status_id: Option<Id>,
    }

    let scrub: Scrub = parse(scrub)?;
    let (user, up_to) = (id(scrub.user_id_str, scrub.user_id), id(scrub.up_to_status_id_str, scrub.up_to_status_id));
    Ok(Marker::scrubbed(
        tweet::user_key(user.context("it has no `user_id`")?),
        up_to.context("it has no `up_to_status_id`")?,
    ))
}

pub fn closed(user: &RawValue) -> Result<Marker> {
    #[derive(Deserialize)]
    struct Dated {
        timestamp_ms: Option<Serial>,
    }

    let time =
        parse::<Dated>(user)?.timestamp_ms.map_or_else(Time::now, |ms| Time::from_micros(ms.0.saturating_mul(1000)));
    Ok(Marker::closed(tweet::user_key(parse::<Ids>(user)?.id()?), time))
}
