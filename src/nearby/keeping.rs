//! Stores posts, and honours markers, with no transaction across the two.
//!
//! Whoever marks writes the marker, which moves the store's generation, and then removes what it forbids. Whoever
//! inserts checks the markers first, and again if the generation moved meanwhile. So one of the two always sees the other.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;

use super::{Marker, Markers, Post, Posts, store::Row};
use crate::model::Key;

/// Posts of marked authors that are in hand at once.
const STRIDE: usize = 2_000;

/// What became of a batch. The counts add up to its posts.
#[derive(Default)]
pub struct Kept {
    /// New posts and new versions.
    pub stored: u64,
    /// Posts that were there already.
    pub duplicates: u64,
    /// Posts that were skipped for having no location.
    pub unlocated: u64,
    /// Posts that a marker forbids.
    pub withdrawn: u64,
    /// The batch's markers and those that its edits imply, as they now stand.
    pub markers: Markers,
}

impl Posts {
    /// Applies `markers` and stores `posts`: the located ones, or all with `everything`. It is safe to repeat.
    pub async fn keep(&self, posts: &[Post], markers: &[Marker], everything: bool) -> Result<Kept> {
        let markers =
            self.mark(markers.iter().cloned().chain(posts.iter().flat_map(Marker::of_edit)).collect()).await?;
        let wanted = |post: &Post| everything || post.is_located();
        let candidates = posts.iter().filter(|post| wanted(post));
        let (count, generation) = (candidates.clone().count(), self.store.generation().await?);
        let standing = if generation == 0 { Markers::default() } else { self.markers(candidates.clone()).await? };
        let (mut rows, mut withdrawn) = (Vec::with_capacity(count), 0);
        for post in candidates {
            match standing.allow(post) {
                Some(allowed) if wanted(&allowed) => rows.push(self.row(allowed)),
                Some(_) => {}
                None => withdrawn += 1,
            }
        }
        let edits = rows.iter().filter(|row| !row.post.data.version.is_zero()).map(|row| Post::clone(&row.post));
        let (offered, edits) = (rows.len(), edits.collect());
        let mut stored = if rows.is_empty() { 0 } else { self.store.insert(rows).await? };
        if stored > 0 && self.store.generation().await? != generation {
            let keys = posts.iter().map(|post| post.key.clone()).collect();
            self.enforce(&self.markers(posts).await?, self.store.posts(keys).await?).await?;
        }
        if stored < offered as u64 {
            stored = (stored + self.insist(edits, everything).await?).min(offered as u64);
        }
        let (withdrawn, unlocated) = (withdrawn as u64, (posts.len() - withdrawn - offered) as u64);
        Ok(Kept { stored, duplicates: offered as u64 - stored, unlocated, withdrawn, markers })
    }

    /// Stores again those of `edits` that an older version kept out: another writer can bring one at the last moment.
    async fn insist(&self, edits: Vec<Post>, everything: bool) -> Result<u64> {
        if edits.is_empty() {
            return Ok(0);
        }
        let found = self.store.posts(edits.iter().map(|edit| edit.key.clone()).collect()).await?;
        let held: HashMap<_, _> = found.into_iter().map(|post| (post.key, post.data.version)).collect();
        let kept_out = |edit: &Post| held.get(&edit.key).is_none_or(|version| *version < edit.data.version);
        let edits = edits.into_iter().filter(kept_out).unique_by(|edit| edit.key.clone()).collect_vec();
        Ok(Box::pin(self.keep(&edits, &[], everything)).await?.stored)
    }

    /// What the markers leave of `posts`.
    pub async fn allowed(&self, posts: &[Post]) -> Result<Vec<Post>> {
        let markers = self.markers(posts).await?;
        Ok(posts.iter().filter_map(|post| markers.allow(post)).map(Cow::into_owned).collect())
    }

    /// The keys of those of `posts` that markers have come to forbid, and their markers, if there are any.
    /// Whoever copies posts elsewhere asks this afterwards, since whoever marked may have looked there too early.
    pub async fn overtaken(&self, posts: &[Post]) -> Result<Option<(Vec<Key>, Markers)>> {
        if posts.is_empty() || self.store.generation().await? == 0 {
            return Ok(None);
        }
        let markers = self.markers(posts).await?;
        let forbidden =
            posts.iter().filter(|post| !matches!(markers.allow(post), Some(Cow::Borrowed(_)))).collect_vec();
        if forbidden.is_empty() {
            return Ok(None);
        }
        Ok(Some((forbidden.iter().map(|post| post.key.clone()).collect(), self.markers(forbidden).await?)))
    }

    /// What the markers leave of the stored posts with these keys.
    pub async fn standing(&self, keys: &[Key]) -> Result<Vec<Post>> {
        self.allowed(&self.store.posts(keys.to_vec()).await?).await
    }

    async fn markers(&self, posts: impl IntoIterator<Item = &Post>) -> Result<Markers> {
        let keys = posts.into_iter().flat_map(Post::subjects).cloned().collect();
        Ok(Markers::new(self.store.markers(keys).await?))
    }

    async fn mark(&self, markers: Vec<Marker>) -> Result<Markers> {
        let mut standing = self.raise(markers).await?;
        standing.extend(self.raise(standing.iter().filter_map(Marker::passed_on).collect()).await?);
        let markers = Markers::new(standing);
        let (authors, posts): (Vec<_>, Vec<_>) = markers.iter().partition(|marker| marker.is_of_author());
        if !posts.is_empty() {
            self.enforce(&markers, self.store.posts(keys(posts)).await?).await?;
        }
        if !authors.is_empty() {
            for theirs in self.store.written_by(keys(authors)).await?.chunks(STRIDE) {
                self.enforce(&markers, self.store.posts(theirs.to_vec()).await?).await?;
            }
        }
        Ok(markers)
    }

    /// Writes markers, and reads them back merged with the earlier ones.
    async fn raise(&self, markers: Vec<Marker>) -> Result<Vec<Marker>> {
        if markers.is_empty() {
            return Ok(markers);
        }
        let keys = keys(&markers);
        self.store.mark(markers).await?;
        self.store.markers(keys).await
    }

    async fn enforce(&self, markers: &Markers, stored: Vec<Post>) -> Result<()> {
        let (mut gone, mut changed) = (Vec::new(), Vec::new());
        for post in &stored {
            match markers.allow(post) {
                None => gone.push((post.key.clone(), post.data.version)),
                Some(allowed @ Cow::Owned(_)) => changed.push(self.row(allowed)),
                Some(_) => {}
            }
        }
        if gone.is_empty() && changed.is_empty() { Ok(()) } else { self.store.amend(gone, changed).await }
    }

    fn row<'a>(&self, post: Cow<'a, Post>) -> Row<'a> {
        Row { spot: post.spot(self.settings.max_place_km * 1000.0), post }
    }
}

fn keys<'a>(markers: impl IntoIterator<Item = &'a Marker>) -> Vec<Key> {
    markers.into_iter().map(|marker| marker.key.clone()).collect()
}
