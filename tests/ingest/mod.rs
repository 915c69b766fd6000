//! `platform ingest` and the nearby search. The tests in `shared` run once on each store.

mod files;
mod formats;
mod jetstream;
mod streams;
mod with_samples;

#[path = "."]
mod embedded {
    const STORE: crate::support::Store = crate::support::Store::Embedded;

    #[expect(clippy::duplicate_mod, reason = "one body for both stores")]
    mod shared;
}

#[path = "."]
mod on_servers {
    const STORE: crate::support::Store = crate::support::Store::Servers;

    mod mongodb;
    mod shared;
}

use event_platform::ingest::{Batch, Hints, Splitter};
use serde_json::Value;

use crate::support::{Site, eventually};

/// What the parsers make of a whole text.
fn parse(text: impl AsRef<[u8]>) -> Batch {
    let (mut splitter, mut hints) = (Splitter::new("text"), Hints::default());
    splitter.push(text.as_ref(), true);
    std::iter::from_fn(|| splitter.chunk(&mut hints)).collect()
}

/// The stored, duplicate, unlocated, notice and unreadable counts of an account, which must add up.
fn counts(printed: &str) -> [u64; 5] {
    let account: Value =
        serde_json::from_str(printed.lines().find(|line| line.starts_with(r#"{"read""#)).expect(printed)).unwrap();
    let counts = ["stored", "duplicates", "without_location", "notices", "unreadable"]
        .map(|name| account[name].as_u64().unwrap());
    assert_eq!(account["read"], counts.iter().sum::<u64>());
    counts
}

impl Site {
    async fn ingest(&self, records: impl IntoIterator<Item = Value>) -> [u64; 5] {
        counts(&self.pipe("ingest - --json", crate::support::lines(records)).await.ok())
    }

    /// The stored posts, by key.
    async fn posts(&self) -> Vec<Value> {
        let export = self.run("posts export").await.ok();
        let mut posts: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        posts.retain(|post| post["kind"] == "post");
        posts.sort_by_key(|post| post["key"].to_string());
        posts
    }

    async fn comes_to_hold(&self, count: usize) {
        eventually(&format!("{count} posts were stored"), async || self.posts().await.len() == count).await;
    }
}
