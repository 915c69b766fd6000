//! Bluesky's Jetstream, in both wire formats: v1 nests a commit in its frame, and v2 has it flat in a `payload`.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{Batch, Degrees};
use crate::{
    model::{Key, Location, Time},
    nearby::{Author, Content, Marker, Post, Profile, Serial},
};

const POST: &str = "app.bsky.feed.post";
/// Accounts in these states have asked, or been made, not to be seen.
const WITHDRAWN: [&str; 4] = ["deleted", "takendown", "suspended", "deactivated"];

/// A frame, or any of the parts that the two formats nest differently.
#[derive(Deserialize)]
struct Part {
    #[serde(alias = "commit", alias = "account")]
    payload: Option<Box<Part>>,
    did: Option<String>,
    time_us: Option<i64>,
    time: Option<Time>,
    operation: Option<String>,
    collection: Option<String>,
    rkey: Option<String>,
    rev: Option<String>,
    record: Option<Value>,
    status: Option<String>,
}

pub fn read(whole: &[u8], batch: &mut Batch) -> Result<()> {
    let mut part: Part = serde_json::from_slice(whole)?;
    let (mut did, mut time) = (None, None);
    loop {
        (did, time) = (did.or(part.did.take()), time.or(part.time_us.map(Time::checked).transpose()?).or(part.time));
        let Some(inner) = part.payload else { break };
        part = *inner;
    }
    let (did, time) = (did.unwrap_or_default(), time.unwrap_or_else(Time::now));
    let author = Key::new(format!("bluesky:user:{did}"))?;
    let (Some(collection), Some(rkey)) = (part.collection, part.rkey) else {
        batch.mark(part.status.filter(|status| WITHDRAWN.contains(&&**status)).map(|_| Marker::closed(author, time)));
        return Ok(());
    };
    // Likes, follows and the rest of Bluesky's own records are never posts.
    if collection != POST && collection.starts_with("app.bsky.") {
        batch.notices += 1;
        return Ok(());
    }
    let key = Key::new(format!("bluesky:{did}/{collection}/{rkey}"))?;
    let version = match part.operation.as_deref() {
        Some("delete") => Serial::MAX,
        Some("update") => part.rev.as_deref().and_then(revision).context("an update has no `rev`")?,
        _ => Serial(0),
    };
    let record = part.record.unwrap_or_default();
    let location = locate(&record);
    if version == Serial::MAX || (collection != POST && location.is_none()) {
        batch.mark((version > Serial(0)).then(|| Marker::below(key, version)));
        return Ok(());
    }
    let url = match &*collection {
        POST => format!("https://bsky.app/profile/{did}/post/{rkey}"),
        _ => format!("at://{did}/{collection}/{rkey}"),
    };
    let parent = record["reply"]["parent"]["uri"].as_str().and_then(|uri| uri.strip_prefix("at://"));
    let data = Content {
        text: record["text"].as_str().or(record["name"].as_str()).unwrap_or_default().into(),
        url,
        lang: record["langs"][0].as_str().map(Into::into),
        reply_to: parent.and_then(|parent| Key::new(format!("bluesky:{parent}")).ok()),
        version,
        ..Content::default()
    };
    // The client sets this, so it could pin a post to the top for ever.
    let time =
        record["createdAt"].as_str().and_then(|time| time.parse().ok()).map_or(time, |created: Time| created.min(time));
    batch.post(Post { key, time, data, author: Some(Author { key: author, data: Profile::default() }), location })
}

/// A revision is a number in a base 32 that sorts.
fn revision(text: &str) -> Option<Serial> {
    let digit = |next| "234567abcdefghijklmnopqrstuvwxyz".find(next);
    text.chars().try_fold(0_i64, |number, next| number.checked_mul(32)?.checked_add(digit(next)? as i64)).map(Serial)
}

/// The first of the community's location objects, wherever in the record it is.
fn locate(value: &Value) -> Option<Location> {
    match value {
        Value::Array(items) => items.iter().find_map(locate),
        Value::Object(fields) => {
            let degrees = |name: &str| Degrees::deserialize(fields.get(name)?).ok();
            let point = || Location::observed(degrees("latitude")?.0, degrees("longitude")?.0);
            let cell = || {
                let cell = fields.get("value").filter(|_| value["$type"] == "community.lexicon.location.hthree");
                // A coarser cell is a district, and no point.
                let cell = cell?
                    .as_str()?
                    .parse()
                    .ok()
                    .filter(|cell: &h3o::CellIndex| cell.resolution() >= h3o::Resolution::Eight);
                cell.map(h3o::LatLng::from).and_then(|centre| Location::observed(centre.lat(), centre.lng()))
            };
            point().or_else(cell).or_else(|| fields.values().find_map(locate))
        }
        _ => None,
    }
}
