//! What a service has taken back: deletes, edits, scrubbed locations and closed accounts.
//!
//! A marker's numbers only ever grow, so markers can be applied in any order and any number of times.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Post, Serial};
use crate::model::{Key, Time};

/// What may no longer be kept of one post, or of one author's posts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Marker {
    /// The post or the author.
    pub key: Key,
    /// Of a post, the versions below this are gone. Of an author, the posts from before this many microseconds.
    #[serde(default, skip_serializing_if = "Serial::is_zero")]
    pub floor: Serial,
    /// Posts with ids up to this have no location.
    #[serde(default, skip_serializing_if = "Serial::is_zero")]
    pub scrub: Serial,
    /// The key is that of an edit, which is stored under this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Key>,
}

impl Marker {
    /// Versions of `post` below `version` are replaced. [`Serial::MAX`] deletes them all.
    pub fn below(post: Key, version: Serial) -> Self {
        Self { key: post, floor: version, scrub: Serial(0), first: None }
    }

    /// `post` is deleted.
    pub fn deleted(post: Key) -> Self {
        Self::below(post, Serial::MAX)
    }

    /// What `author` posted up to `time` is gone.
    pub fn closed(author: Key, time: Time) -> Self {
        Self::below(author, Serial(time.micros().saturating_add(1).max(1)))
    }

    /// A post, or an author's posts, lose their locations up to an id.
    pub fn scrubbed(key: Key, up_to: Serial) -> Self {
        Self { scrub: up_to, ..Self::below(key, Serial(0)) }
    }

    /// Whether it is about an author.
    pub fn is_of_author(&self) -> bool {
        self.key.split(':').nth(1) == Some("user")
    }

    /// What an edit implies. Twitter gives each edit an id of its own, which a delete may name.
    pub(super) fn of_edit(post: &Post) -> impl Iterator<Item = Self> {
        let version = Some(post.data.version).filter(|version| !version.is_zero());
        let alias = version.filter(|_| post.key.starts_with("twitter:")).and_then(|id| {
            Some(Self {
                first: Some(post.key.clone()),
                ..Self::below(format!("twitter:{id}").parse().ok()?, Serial(0))
            })
        });
        version.map(|version| Self::below(post.key.clone(), version)).into_iter().chain(alias)
    }

    /// The same marker on the first version, if it is on an edit.
    pub(super) fn passed_on(&self) -> Option<Self> {
        Some(Self { key: self.first.clone()?, first: None, ..*self })
    }
}

/// Markers by key.
#[derive(Default)]
pub struct Markers(HashMap<Key, Marker>);

impl Markers {
    pub(super) fn new(markers: Vec<Marker>) -> Self {
        Self(markers.into_iter().map(|marker| (marker.key.clone(), marker)).collect())
    }

    /// Those that concern `posts`.
    pub(super) fn of<'a>(&self, posts: impl Iterator<Item = &'a Post>) -> Self {
        Self::new(posts.flat_map(Post::subjects).filter_map(|key| self.0.get(key).cloned()).collect())
    }

    /// Each of them.
    pub fn iter(&self) -> impl Iterator<Item = &Marker> {
        self.0.values()
    }

    /// What may be kept of `post`. It is borrowed if that is all of it.
    pub fn allow<'a>(&self, post: &'a Post) -> Option<Cow<'a, Post>> {
        let (own, author) = (self.0.get(&post.key), post.author.as_ref().and_then(|author| self.0.get(&author.key)));
        if own.is_some_and(|marker| post.data.version < marker.floor)
            || author.is_some_and(|marker| !marker.floor.is_zero() && post.time.micros() < marker.floor.0)
        {
            return None;
        }
        let scrubs = |marker: &Marker| !marker.scrub.is_zero() && post.serial() <= marker.scrub;
        if !(post.is_located() && own.into_iter().chain(author).any(scrubs)) {
            return Some(Cow::Borrowed(post));
        }
        let mut scrubbed = post.clone();
        (scrubbed.location, scrubbed.data.place) = (None, None);
        Some(Cow::Owned(scrubbed))
    }
}
