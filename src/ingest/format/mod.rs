//! One parser for each format. The format is told record by record, since one archive can mix them.
//!
//! A record's top level is scanned once into [`Fields`], and only the fields that its format needs are then parsed.

mod bluesky;
mod degrees;
mod gnip;
mod mastodon;
mod object;
mod tweet;
mod v1;
mod v2;

use anyhow::{Context, Result, bail, ensure};
use degrees::Degrees;
use object::Object;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::model::Text;
use crate::nearby::{Author, Marker, Post};

/// Bytes in a post's text, link and names together. With its escapes, it must fit in an event's `data`.
const POST_BYTES: usize = 200 * 1024;

/// What some records held.
#[derive(Debug, Default)]
pub struct Batch {
    /// The posts.
    pub posts: Vec<Post>,
    /// What was taken back.
    pub markers: Vec<Marker>,
    /// How many records were neither.
    pub notices: u64,
    /// The records that could not be read.
    pub unreadable: Vec<Fault>,
    /// What an operator should hear of.
    pub remarks: Vec<String>,
}

#[derive(Debug)]
pub struct Fault {
    pub place: String,
    pub cause: String,
}

impl Batch {
    pub(super) fn len(&self) -> usize {
        self.posts.len() + self.markers.len() + self.notices as usize + self.unreadable.len()
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.posts.iter().flat_map(texts).map(str::len).sum()
    }

    pub(super) fn append(&mut self, more: Self) {
        self.posts.extend(more.posts);
        self.markers.extend(more.markers);
        self.notices += more.notices;
        self.unreadable.extend(more.unreadable);
        self.remarks.extend(more.remarks);
    }

    fn post(&mut self, post: Post) -> Result<()> {
        ensure!(fits(&post), "the post is over the limit of {} kB of text", POST_BYTES / 1024);
        self.posts.push(post);
        Ok(())
    }

    fn mark(&mut self, marker: Option<Marker>) {
        self.notices += u64::from(marker.is_none());
        self.markers.extend(marker);
    }

    fn remark(&mut self, what: &str, json: &RawValue) {
        self.notices += 1;
        self.remarks.push(format!("{what}: {:.300}", json.get()));
    }

    /// Reads each item of a page. One that is bad does not take the others with it.
    fn page<'a>(
        &mut self,
        items: &'a RawValue,
        mut read: impl FnMut(&'a RawValue, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let items: Vec<&RawValue> = parse(items)?;
        for (index, item) in items.into_iter().enumerate() {
            if let Err(error) = read(item, self) {
                self.unreadable.push(Fault {
                    place: String::new(),
                    cause: format!("item {} of the page: {:.300}", index + 1, error.to_string()),
                });
            }
        }
        Ok(())
    }
}

fn fits(post: &Post) -> bool {
    let bytes: usize = texts(post).map(str::len).sum();
    // An escape takes up to six bytes.
    let escapes = || texts(post).flat_map(str::bytes).filter(|byte| matches!(byte, ..0x20 | b'"' | b'\\')).count();
    6 * bytes <= POST_BYTES || bytes + 5 * escapes() <= POST_BYTES
}

fn texts(Post { data, author, .. }: &Post) -> impl Iterator<Item = &str> {
    let profile = author.iter().flat_map(|author| [&author.data.handle, &author.data.name]).flatten();
    let names = profile.chain(&data.lang).chain(data.place.iter().map(|place| &place.name));
    [&*data.text, &*data.url].into_iter().chain(names.map(SmolStr::as_str))
}

impl FromIterator<Self> for Batch {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        parts.into_iter().for_each(|part| whole.append(part));
        whole
    }
}

/// What a record does not say of itself.
#[derive(Debug, Clone, Default)]
pub struct Hints {
    /// The ids in a batch compliance file are those of users, and not of posts.
    pub user_compliance: bool,
    /// The owner of the personal archive that is being read.
    pub owner: Option<Author>,
}

/// A text that is seldom long enough to need the heap.
type Name = Text<SmolStr>;
type Raw<'a> = Option<&'a RawValue>;

/// The top-level fields of every format.
///
/// `serde_json` goes through a `Raw` twice before it is parsed, so the long fields of a common record are read at once.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Fields<'a> {
    id: Raw<'a>,
    id_str: Raw<'a>,
    created_at: Raw<'a>,
    text: Raw<'a>,
    lang: Raw<'a>,
    geo: Object<v1::Geometry<'a>>,

    full_text: Raw<'a>,
    extended_tweet: Object<v1::Extended<'a>>,
    in_reply_to_status_id: Raw<'a>,
    in_reply_to_status_id_str: Raw<'a>,
    user: Option<v1::User>,
    retweeted_status: Option<v1::Original<'a>>,
    place: Object<v1::Tagged<'a>>,
    coordinates: Object<v1::Geometry<'a>>,
    edit_history: Raw<'a>,
    edit_info: Raw<'a>,
    #[serde(alias = "results")]
    statuses: Raw<'a>,
    tweet: Raw<'a>,
    #[serde(alias = "drop")]
    delete: Raw<'a>,
    tweet_edit: Raw<'a>,
    /// What was purged cannot come back.
    #[serde(alias = "user_undelete", alias = "user_unprotect", alias = "user_unsuspend")]
    undrop: Raw<'a>,
    scrub_geo: Raw<'a>,
    #[serde(alias = "user_suspend", alias = "user_protect")]
    user_delete: Raw<'a>,
    #[serde(alias = "warning", alias = "disconnect", alias = "status_withheld", alias = "user_withheld")]
    limit: Raw<'a>,

    data: Raw<'a>,
    includes: Raw<'a>,
    errors: Raw<'a>,
    meta: Raw<'a>,
    author: Raw<'a>,
    author_id: Raw<'a>,
    #[serde(alias = "edit_history_post_ids")]
    edit_history_tweet_ids: Raw<'a>,
    action: Raw<'a>,
    reason: Raw<'a>,

    verb: Raw<'a>,
    did: Raw<'a>,
    #[serde(rename = "$type")]
    frame: Raw<'a>,
    event: Raw<'a>,
    payload: Raw<'a>,
    account: Raw<'a>,
    content: Raw<'a>,
    kind: Raw<'a>,
    marker: Raw<'a>,
}

impl Fields<'_> {
    /// Adds what the record holds to `batch`. `whole` is its text.
    pub fn read(&self, whole: &[u8], hints: &mut Hints, batch: &mut Batch) -> Result<()> {
        let is_v1 = self.user.is_some() || self.id_str.is_some();
        let is_v2 = self.author.or(self.author_id).or(self.edit_history_tweet_ids).or(self.text).is_some();
        let mut nested = |item: &RawValue, batch: &mut Batch| {
            let fields: Fields = parse(item)?;
            // Wrappers inside wrappers could be made to nest without end.
            ensure!(fields.statuses.or(fields.tweet).is_none(), "it is not a post");
            fields.read(item.get().as_bytes(), hints, batch)
        };
        match self {
            Self { text: Some(_), .. } | Self { full_text: Some(_), .. } if is_v1 => {
                batch.post(v1::post(self, hints)?)?
            }
            Self { kind: Some(kind), .. } if kind.get() == r#""post""# => batch.post(serde_json::from_slice(whole)?)?,
            Self { marker: Some(marker), .. } => batch.markers.push(parse(marker)?),
            Self { data: Some(data), .. } => v2::response(data, self.includes, hints, batch)?,
            Self { statuses: Some(items), .. } => batch.page(items, nested)?,
            Self { tweet: Some(tweet), .. } => nested(tweet, batch)?,
            Self { verb: Some(_), .. } => gnip::read(whole, batch)?,
            Self { did: Some(_), .. } | Self { frame: Some(_), .. } => bluesky::read(whole, batch)?,
            Self { event: Some(event), payload, .. } => mastodon::event(&text(event)?, *payload, batch)?,
            Self { content: Some(_), account: Some(_), .. } => mastodon::status(whole, batch)?,
            Self { account: Some(account), .. } => {
                hints.owner = Some(v1::owner(account)?);
                batch.notices += 1;
            }
            Self { action: Some(action), id: Some(id), reason, .. } => {
                batch.mark(v2::compliance(id, action, *reason, hints)?)
            }
            Self { id: Some(_), .. } if is_v2 => v2::flattened(whole, batch)?,
            Self { delete: Some(delete), .. } => batch.mark(v1::delete(delete)?),
            Self { tweet_edit: Some(edit), .. } => batch.markers.push(v1::edit(edit)?),
            Self { scrub_geo: Some(scrub), .. } => batch.markers.push(v1::scrub(scrub)?),
            Self { user_delete: Some(user), .. } => batch.markers.push(v1::closed(user)?),
            Self { limit: Some(notice), .. } => batch.remark("the service sent a notice", notice),
            Self { errors: Some(errors), .. } => batch.remark("the service sent errors", errors),
            Self { meta: Some(_), .. } | Self { undrop: Some(_), .. } => batch.notices += 1,
            _ => bail!("it is not a post or a notice in any known format"),
        }
        Ok(())
    }
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Result<T> {
    Ok(serde_json::from_str(raw.get())?)
}

fn required<'a, T: Deserialize<'a>>(name: &str, raw: Raw<'a>) -> Result<T> {
    let value = serde_json::from_str(raw.with_context(|| format!("it has no `{name}`"))?.get());
    value.map_err(|error| anyhow::anyhow!("`{name}`: {}", super::split::without_place(&error)))
}

fn optional<'a, T: Deserialize<'a>>(name: &str, raw: Raw<'a>) -> Result<Option<T>> {
    raw.map(|_| required(name, raw)).transpose()
}

fn text(raw: &RawValue) -> Result<String> {
    parse(raw).map(|Text(text)| text)
}
