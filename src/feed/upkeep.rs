//! The loops that run for as long as a feed is open.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{sync::mpsc, time::sleep};

use super::{
    cascade::Cascades,
    live::Hub,
    loader::Loader,
    outbox::Outbox,
    store::{Bookmark, Tail},
};
use crate::runtime::Check;

/// Several reads of the journal fit in the time for which one keeps the cache fresh.
const POLL: Duration = Duration::from_millis(20);
/// The least time between two reads that pages ask for.
const HASTE: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// Longer than any store takes to give up.
const TURN: Duration = Duration::from_secs(300);

/// The one reader of the journal for a process's cache and its live streams.
pub struct Follower {
    loader: Loader,
    hub: Arc<Hub>,
    tails: mpsc::Sender<(Option<Bookmark>, Tail)>,
    bookmark: Option<Bookmark>,
    /// The hub had no room for the last read.
    owed: bool,
    check: Check,
}

impl Follower {
    pub async fn start(
        loader: Loader,
        hub: Arc<Hub>,
        tails: mpsc::Sender<(Option<Bookmark>, Tail)>,
        check: Check,
    ) -> Self {
        let mut follower = Self { loader, hub, tails, bookmark: None, owed: false, check };
        follower.catch_up().await;
        follower
    }

    pub async fn run(mut self) {
        loop {
            let works = self.catch_up().await;
            let pause = if works { POLL } else { 10 * POLL };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.hub.written.notified(), if self.hub.is_watched() => {}
                _ = async { (sleep(HASTE).await, self.loader.horizon.wanted.notified().await) }, if works => {}
            }
        }
    }

    /// Reads to the end of the journal, and says whether it got there.
    async fn catch_up(&mut self) -> bool {
        let check = self.check.clone();
        loop {
            match check.report(check.within(TURN, self.read()).await) {
                Some(false) => {}
                read => return read.is_some(),
            }
        }
    }

    async fn read(&mut self) -> Result<bool> {
        let (began, Loader { store, cache, horizon, .. }) = (Instant::now(), &self.loader);
        let tail = store.journal(self.bookmark).await?;
        let (from, at_end) = (self.bookmark.replace(tail.bookmark), tail.at_end);
        match (&tail.notices, from) {
            (Some(notices), _) => cache.forget(notices),
            (None, None) => {
                cache.clear(Duration::ZERO);
                self.hub.start_at(self.bookmark);
            }
            (None, Some(_)) => {
                tracing::warn!("the journal has a gap, so the cache is dropped");
                metrics::counter!("platform_feed_journal_gaps_total").increment(1);
                cache.clear(store.write_deadline());
            }
        }
        if at_end {
            cache.caught_up(began);
            horizon.move_to(tail.horizon);
        }
        if from.is_some() && (from != self.bookmark || self.owed) {
            self.owed = self.tails.try_send((from, tail)).is_err();
        }
        Ok(at_end)
    }
}

pub async fn maintain(Loader { store, cache, .. }: Loader, hub: Arc<Hub>, outbox: Arc<Outbox>, check: Check) {
    loop {
        sleep(SECOND).await;
        let turn = async {
            outbox.watch(&*store).await?;
            store.maintain().await
        };
        check.report(check.within(TURN, turn).await);
        hub.sweep();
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
