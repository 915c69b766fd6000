//! Stores posts, and honours markers, with no transaction across the two.
//!
//! Whoever marks writes the marker, which moves the store's generation, and then removes what it forbids. Whoever
//! inserts checks the markers first, and again if the generation moved meanwhile. So one of the two always sees the other.

use std::borrow::Cow;

use anyhow::Result;
use itertools::Itertools;

use super::{Marker, Markers, Post, Posts, cells::Filing, store::Row};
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
        let allowed = candidates.filter_map(|post| standing.allow(post)).collect_vec();
        let withdrawn = count - allowed.len();
        let rows = allowed.into_iter().filter(|post| wanted(post)).map(|post| self.row(post)).collect_vec();
        let offered = rows.len();
        let stored = if rows.is_empty() { 0 } else { self.store.insert(rows).await? };
        if stored > 0 && self.store.generation().await? != generation {
            let keys = posts.iter().map(|post| post.key.clone()).collect();
            self.enforce(&self.markers(posts).await?, self.store.posts(keys).await?).await?;
        }
        let (withdrawn, unlocated) = (withdrawn as u64, (posts.len() - withdrawn - offered) as u64);
        Ok(Kept { stored, duplicates: offered as u64 - stored, unlocated, withdrawn, markers })
    }

    /// What the markers leave of `posts`.
    pub async fn allowed(&self, posts: &[Post]) -> Result<Vec<Post>> {
        let markers = self.markers(posts).await?;
        Ok(posts.iter().filter_map(|post| markers.allow(post)).map(Cow::into_owned).collect())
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
                None => gone.push(post.key.clone()),
                Some(allowed @ Cow::Owned(_)) => changed.push(self.row(allowed)),
                Some(_) => {}
            }
        }
        if gone.is_empty() && changed.is_empty() { Ok(()) } else { self.store.amend(gone, changed).await }
    }

    fn row<'a>(&self, post: Cow<'a, Post>) -> Row<'a> {
        let spot = post.spot(self.settings.max_place_km * 1000.0);
        Row { filing: spot.map(|spot| Filing::new(spot, post.time, &post.key)), post }
    }
}

fn keys<'a>(markers: impl IntoIterator<Item = &'a Marker>) -> Vec<Key> {
    markers.into_iter().map(|marker| marker.key.clone()).collect()
}
