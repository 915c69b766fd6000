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

/// What the markers left of some posts.
#[derive(Default)]
pub struct Allowed {
    /// The posts, less what was taken back.
    pub posts: Vec<Post>,
    generation: i64,
}

impl Posts {
    /// Applies `markers` and stores `posts`: the located ones, or all with `everything`. It is safe to repeat.
    pub async fn keep(&self, posts: &[Post], markers: &[Marker], everything: bool) -> Result<Kept> {
        let markers =
            self.mark(markers.iter().cloned().chain(posts.iter().flat_map(Marker::of_edit)).collect()).await?;
        let wanted = |post: &Post| everything || post.is_located();
        let candidates = posts.iter().filter(|post| wanted(post));
        let (count, generation) = (candidates.clone().count(), self.store.generation().await?);
        let standing = self.markers(generation, candidates.clone()).await?;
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
        if stored > 0
            && let Some(markers) = self.markers_since(generation, posts).await?
        {
            let keys = posts.iter().map(|post| post.key.clone()).collect();
            self.enforce(&markers, self.store.posts(keys).await?).await?;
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
        Ok(if edits.is_empty() { 0 } else { Box::pin(self.keep(&edits, &[], everything)).await?.stored })
    }

    /// What the markers leave of `posts`.
    pub async fn allowed(&self, posts: &[Post]) -> Result<Allowed> {
        let generation = self.store.generation().await?;
        let markers = self.markers(generation, posts).await?;
        let posts = posts.iter().filter_map(|post| markers.allow(post)).map(Cow::into_owned).collect();
        Ok(Allowed { posts, generation })
    }

    /// The keys of the posts that markers have come to forbid since they were allowed, and their markers, if there are
    /// any. Whoever copies posts elsewhere asks this afterwards, since whoever marked may have looked there too early.
    pub async fn overtaken(&self, Allowed { posts, generation }: &Allowed) -> Result<Option<(Vec<Key>, Markers)>> {
        let Some(markers) = self.markers_since(*generation, posts).await? else { return Ok(None) };
        let forbidden = posts.iter().filter(|post| !matches!(markers.allow(post), Some(Cow::Borrowed(_))));
        let keys = forbidden.clone().map(|post| post.key.clone()).collect_vec();
        Ok((!keys.is_empty()).then(|| (keys, markers.of(forbidden))))
    }

    /// What the markers leave of the stored posts with these keys.
    pub async fn standing(&self, keys: &[Key]) -> Result<Allowed> {
        self.allowed(&self.store.posts(keys.to_vec()).await?).await
    }

    /// The markers of `posts`, in a store that was just seen to be at `generation`.
    async fn markers(&self, generation: i64, posts: impl IntoIterator<Item = &Post>) -> Result<Markers> {
        if generation == 0 {
            return Ok(Markers::default());
        }
        let keys = posts.into_iter().flat_map(Post::subjects).cloned().collect();
        Ok(Markers::new(self.store.markers(keys).await?))
    }

    /// The same if anything was marked after `generation`.
    async fn markers_since(&self, generation: i64, posts: &[Post]) -> Result<Option<Markers>> {
        let now = if posts.is_empty() { generation } else { self.store.generation().await? };
        Ok(if now == generation { None } else { Some(self.markers(now, posts).await?) })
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
