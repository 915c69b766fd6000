//! `action.feed = true`: posts as events on their authors' timelines, which follow what the service takes back.

use anyhow::Result;
use itertools::Itertools;

use crate::{
    feed::{Feed, Record, store::Subject},
    model::{Delete, Key, Operation},
    nearby::{Markers, Post, Profile},
};

/// Events of one author that are in hand at once.
const STRIDE: usize = 1_000;

/// Makes the feeds obey `markers`, and adds `posts`. It is safe to repeat.
pub async fn apply(feed: &Feed, posts: &[Post], markers: &Markers) -> Result<()> {
    let (authors, marked): (Vec<_>, Vec<_>) = markers.iter().partition(|marker| marker.is_of_author());
    // An edit replaces its event in one write, so that readers never see it gone.
    let replaced: foldhash::HashSet<_> = posts.iter().map(|post| &post.key).collect();
    enforce(
        feed,
        markers,
        marked.iter().map(|marker| &marker.key).filter(|key| !replaced.contains(key)).cloned().collect(),
    )
    .await?;
    for author in authors {
        let (mut before, mut left) = (None, 0);
        loop {
            let theirs = feed.dependents(&author.key, before, STRIDE).await?;
            left += enforce(feed, markers, theirs.iter().map(|position| position.key.clone()).collect()).await?;
            before = theirs.into_iter().nth(STRIDE - 1);
            if before.is_none() {
                break;
            }
        }
        if left == 0 && author.floor.0 > 0 {
            feed.delete_object(author.key.clone(), false).await?;
        }
    }

    let mut operations = authors_of(feed, posts).await?;
    for post in posts {
        operations.push(post.to_event()?.into());
    }
    write(feed, operations).await
}

/// The latest profile of each author. An empty one, which is all that some services give, replaces nothing.
async fn authors_of(feed: &Feed, posts: &[Post]) -> Result<Vec<Operation>> {
    let latest =
        posts.iter().rev().filter_map(|post| post.author.as_ref()).unique_by(|author| &author.key).collect_vec();
    let stored = feed.records(latest.iter().map(|author| Subject::Object(author.key.clone())).collect()).await?;
    let news =
        latest.iter().zip(stored).filter(|(author, stored)| stored.is_none() || author.data != Profile::default());
    Ok(news.map(|(author, _)| author.to_object().map(Operation::Object)).try_collect()?)
}

/// Deletes or rewrites those of these events that the markers forbid, and counts the posts that are left.
async fn enforce(feed: &Feed, markers: &Markers, keys: Vec<Key>) -> Result<usize> {
    let (mut operations, mut left) = (Vec::new(), 0);
    for record in feed.records(keys.into_iter().map(Subject::Event).collect()).await?.into_iter().flatten() {
        let Record::Event(event) = record else { continue };
        let Some(post) = Post::from_event(&event) else { continue };
        match markers.allow(&post) {
            // Replies are other people's.
            None => operations.push(Operation::DeleteEvent(Delete { key: post.key.clone(), cascade: false })),
            Some(allowed) => {
                left += 1;
                operations.extend((*allowed != post).then(|| allowed.to_event()).transpose()?.map(Operation::from));
            }
        }
    }
    write(feed, operations).await.map(|()| left)
}

async fn write(feed: &Feed, operations: Vec<Operation>) -> Result<()> {
    if !operations.is_empty() {
        feed.apply(operations).await?;
    }
    Ok(())
}
