//! GNIP's Activity Streams.

use anyhow::{Context, Result};
use serde::Deserialize;
use smol_str::SmolStr;

use super::{
    Batch, Name, Text,
    tweet::{self, Point, Polygon, Tweet},
};
use crate::{
    model::Time,
    nearby::{Marker, Place, Serial},
};

/// An activity, or the object of one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Activity {
    verb: Option<String>,
    id: Option<String>,
    posted_time: Option<Time>,
    body: Option<Text>,
    #[serde(rename = "long_object")]
    long: Option<Box<Activity>>,
    object: Option<Box<Activity>>,
    actor: Option<Actor>,
    #[serde(rename = "twitter_lang")]
    lang: Option<SmolStr>,
    in_reply_to: Option<Link>,
    geo: Option<Point>,
    location: Option<Tagged>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Actor {
    id: String,
    preferred_username: Option<Name>,
    display_name: Option<Name>,
}

#[derive(Deserialize)]
struct Link {
    link: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tagged {
    display_name: Option<Name>,
    geo: Option<Polygon>,
}

impl Activity {
    fn whole_text(&self) -> Option<&str> {
        self.long.as_ref().and_then(|long| long.body.as_ref()).or(self.body.as_ref()).map(|text| &*text.0)
    }
}

pub fn read(whole: &[u8], batch: &mut Batch) -> Result<()> {
    let activity: Activity = serde_json::from_slice(whole)?;
    let original = activity.object.as_deref();
    let retweet = match activity.verb.as_deref() {
        Some("post") => None,
        Some("share") => original.and_then(|original| {
            Some(tweet::retweet(&original.actor.as_ref()?.preferred_username.as_ref()?.0, original.whole_text()?))
        }),
        verb => {
            let deleted =
                original.filter(|_| verb == Some("delete")).and_then(|original| number(original.id.as_ref()?));
            batch.mark(deleted.map(|id| Marker::deleted(tweet::post_key(id))));
            return Ok(());
        }
    };
    let tweet = Tweet {
        id: activity.id.as_deref().and_then(number).context("it has no `id` that ends in digits")?,
        first: None,
        time: activity.posted_time.context("it has no `postedTime`")?,
        text: retweet.or_else(|| activity.whole_text().map(String::from)).context("it has no `body`")?,
        lang: activity.lang,
        reply_to: activity.in_reply_to.and_then(|parent| number(&parent.link)),
        author: activity
            .actor
            .and_then(|actor| Some(tweet::author(number(&actor.id)?, actor.preferred_username, actor.display_name))),
        location: activity.geo.and_then(Point::lat_lon),
        place: activity.location.and_then(|place| {
            Some(Place { name: place.display_name?.0, bbox: place.geo.as_ref().and_then(Polygon::bbox) })
        }),
    };
    batch.post(tweet.into())
}

/// The id at the end of a tag or a link.
fn number(text: &str) -> Option<Serial> {
    text.rsplit([':', '/']).next()?.parse().ok().map(Serial)
}
