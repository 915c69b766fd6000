//! The loops that run for as long as a feed is open.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;

use super::{
    cache::Cache,
    cascade::Cascades,
    store::{Bookmark, Store},
};
use crate::runtime::Check;

/// Several reads of the journal fit in the time for which one keeps the cache fresh.
const POLL: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

/// Keeps a cache right by reading the journal.
pub struct Follower {
    pub store: Arc<dyn Store>,
    pub cache: Arc<Cache>,
    pub bookmark: Option<Bookmark>,
    pub check: Check,
}

impl Follower {
    pub async fn run(mut self) {
        loop {
            let pause = if self.catch_up().await { POLL } else { 10 * POLL };
            sleep(pause).await;
        }
    }

    /// Reads to the end of the journal, and says whether it got there.
    pub async fn catch_up(&mut self) -> bool {
        let read = self.read().await;
        self.check.report(read).is_some()
    }

    async fn read(&mut self) -> Result<()> {
        loop {
            let began = Instant::now();
            let tail = self.store.journal(self.bookmark).await?;
            match (tail.notices, self.bookmark.replace(tail.bookmark)) {
                (Some(notices), _) => self.cache.forget(&notices),
                (None, None) => self.cache.clear(Duration::ZERO),
                (None, Some(_)) => {
                    tracing::warn!("the journal has a gap, so the cache is dropped");
                    metrics::counter!("platform_feed_journal_gaps_total").increment(1);
                    self.cache.clear(self.store.write_deadline());
                }
            }
            if tail.at_end {
                self.cache.caught_up(began);
                return Ok(());
            }
        }
    }
}

pub async fn maintain(store: Arc<dyn Store>, cache: Arc<Cache>, check: Check) {
    loop {
        sleep(SECOND).await;
        check.report(store.maintain().await);
        metrics::gauge!("platform_feed_cache_bytes").set(cache.weight() as f64);
    }
}

pub async fn resume_cascades(cascades: Cascades) {
    loop {
        sleep(SECOND).await;
        if let Err(error) = cascades.resume().await {
            tracing::debug!(%error, "cascades will be tried again");
        }
    }
}
