//! Live timelines: the journal, sorted out to whoever is watching.
//!
//! One task serves all of a process's streams, and never waits for any: each has a mailbox, which is closed when it
//! overflows. A stream that resumes reads the part of the journal that it lacks by itself, with the same code.

mod index;
mod mailbox;
mod news;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use index::Index;
use itertools::Itertools;
use mailbox::Mailbox;
pub use news::Message;
use tokio::sync::{Notify, Semaphore, mpsc};

use super::{
    Error, Feed,
    loader::Loader,
    store::{Bookmark, Notice, Tail},
};
use crate::{model::Key, runtime::Backoff};

/// Reads of the journal that may wait for the hub. Past it, the hub reads them again by itself.
pub const BACKLOG: usize = 32;
/// A stream that has missed more changes than this, on all timelines together, is told to reload.
const CATCH_UP_NOTICES: usize = 200_000;
/// Streams that are being set up at once.
const JOINS: usize = 16;

/// What happened on a timeline, up to a place in the journal.
#[derive(Debug)]
pub struct Update {
    /// In order. There may be none.
    pub messages: Vec<Arc<Message>>,
    /// Where a stream that has these can resume.
    pub position: Bookmark,
}

/// One stream.
pub struct Live {
    hub: Arc<Hub>,
    mailbox: Arc<Mailbox>,
    first: Option<Update>,
    /// Updates up to here are already in the first.
    floor: Bookmark,
}

impl Live {
    /// The next update, or `None` once the stream is dropped for being slow. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Update> {
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        loop {
            let update = self.mailbox.take().await?;
            if !self.floor.covers(update.position) {
                return Some(update);
            }
        }
    }

    /// How far the stream has come, if nothing waits for it. A quiet one must move on too, as the journal is trimmed.
    pub fn position(&self) -> Option<Bookmark> {
        let position = *self.hub.position.lock();
        position.filter(|_| self.mailbox.is_empty())
    }
}

pub struct Hub {
    loader: Loader,
    index: tokio::sync::Mutex<Index>,
    /// Every mailbox has had what comes before this. It moves only under the index's lock.
    position: parking_lot::Mutex<Option<Bookmark>>,
    watched: AtomicBool,
    joins: Semaphore,
    /// This process has just committed.
    pub written: Arc<Notify>,
}

impl Hub {
    pub fn new(loader: Loader) -> Arc<Self> {
        let (index, position, watched, written) = Default::default();
        Arc::new(Self { loader, index, position, watched, joins: Semaphore::new(JOINS), written })
    }

    pub fn is_watched(&self) -> bool {
        self.watched.load(Relaxed)
    }

    pub fn start_at(&self, position: Option<Bookmark>) {
        *self.position.lock() = position;
    }

    /// Takes each read of the journal, with the place where it began. Those that have queued up are sorted as one.
    pub async fn run(self: Arc<Self>, mut tails: mpsc::Receiver<(Option<Bookmark>, Tail)>) {
        let mut queued = Vec::new();
        while tails.recv_many(&mut queued, BACKLOG).await > 0 {
            let (mut index, goal) = (self.index.lock().await, queued[queued.len() - 1].1.bookmark);
            let (mut position, mut notices) = (self.position.lock().unwrap_or_default(), Vec::new());
            for (from, tail) in queued.drain(..) {
                if let Some(more) = tail.notices.filter(|_| from == Some(position)) {
                    notices.extend(more);
                    position = tail.bookmark;
                }
            }
            let mut backoff = Backoff::reconnect();
            while !index.is_empty() && self.advance(&mut index, &mut notices, &mut position, goal).await.is_err() {
                backoff.wait().await;
            }
            *self.position.lock() = Some(if position.covers(goal) { position } else { goal });
            self.watched.store(!index.is_empty(), Relaxed);
        }
    }

    /// Delivers `notices`, which end at `position`, and then reads by itself whatever it has missed before `goal`.
    async fn advance(
        &self,
        index: &mut Index,
        notices: &mut Vec<Notice>,
        position: &mut Bookmark,
        goal: Bookmark,
    ) -> Result<()> {
        while let Some(news) = news::sort(&self.loader, index, notices).await? {
            news.into_iter()
                .into_group_map()
                .into_iter()
                .for_each(|(id, messages)| index.deliver(id, &messages, *position));
            notices.clear();
            if position.covers(goal) {
                return Ok(());
            }
            let Tail { notices: Some(missed), bookmark, .. } = self.loader.store.journal(Some(*position)).await? else {
                break;
            };
            self.loader.cache.forget(&missed);
            (*notices, *position) = (missed, bookmark);
        }
        // The subscriptions that it knows may be wrong too, so each stream must be set up again.
        index.drain().for_each(|mailbox| mailbox.finish(Update { messages: vec![Message::reload()], position: goal }));
        Ok(())
    }

    /// Forgets the streams that have ended.
    pub fn sweep(&self) {
        if let Ok(mut index) = self.index.try_lock() {
            metrics::gauge!("platform_feed_live_streams").set(index.sweep() as f64);
        }
    }

    async fn join(self: &Arc<Self>, timeline: &Key, resume: Option<Bookmark>) -> Result<Live> {
        let (_turn, mailbox) = (self.joins.acquire().await?, Arc::<Mailbox>::default());
        let (sources, start) = loop {
            let ticket = self.index.lock().await.announce(timeline);
            let sources = self.loader.subscriptions(timeline).await?;
            let mut index = self.index.lock().await;
            let start = self.position.lock().ok_or_else(|| anyhow::anyhow!("the journal has not been read yet"))?;
            if index.admit(timeline, &ticket, &sources, &mailbox) {
                self.watched.store(true, Relaxed);
                break (sources, start);
            }
        };
        let first = match resume.filter(|resume| *resume != start) {
            None => Some(Update { messages: Vec::new(), position: start }),
            Some(resume) => self.catch_up(Index::of(timeline, &sources), resume, start).await?,
        };
        let first = first.unwrap_or(Update { messages: vec![Message::reload()], position: start });
        Ok(Live { hub: self.clone(), mailbox, floor: first.position, first: Some(first) })
    }

    /// What happened from `position` to `goal`, unless that is lost or too much.
    async fn catch_up(&self, mut index: Index, mut position: Bookmark, goal: Bookmark) -> Result<Option<Update>> {
        let (mut messages, mut read) = (Vec::new(), 0);
        loop {
            let tail = self.loader.store.journal(Some(position)).await?;
            let Some(notices) = tail.notices else { return Ok(None) };
            // These may be newer than what the cache has heard of.
            self.loader.cache.forget(if goal.covers(tail.bookmark) { &[] } else { &notices });
            let Some(news) = news::sort(&self.loader, &mut index, &notices).await? else { return Ok(None) };
            messages.extend(news.into_iter().map(|(_, message)| message));
            (position, read) = (tail.bookmark, read + notices.len());
            if read > CATCH_UP_NOTICES || mailbox::weight(&messages) > 4 * mailbox::BYTES {
                return Ok(None);
            }
            if tail.at_end || position.covers(goal) {
                return Ok(Some(Update { messages, position }));
            }
        }
    }
}

impl Feed {
    /// Watches a timeline from now on, or from the `position` of an earlier update, in this process or any other.
    pub async fn live(&self, timeline: &Key, resume: Option<Bookmark>) -> Result<Live, Error> {
        Ok(self.0.hub.join(timeline, resume).await?)
    }
}
