//! Where every batch goes: into the store, and then to the source's action.

use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::{Batch, Ingest, Report, Settings, mirror, settings::Keep};
use crate::{
    action::{Action, Message},
    control::Account,
    feed::Feed,
    model::to_json,
    nearby::{Allowed, Kept, Markers, Post},
    runtime::{Backoff, Check},
};

pub struct Sink<'a> {
    ingest: &'a Ingest,
    source: &'a str,
    report: &'a Report,
    everything: bool,
    /// The feeds, if any source puts its posts there. A delete may come by another source, such as a compliance file.
    mirror: Option<&'a Feed>,
    mirrors_posts: bool,
    action: Option<Action>,
    /// A stream waits out a failure and reports it here. A file gives up, since it can be read again.
    patience: Option<Check>,
    stop: CancellationToken,
}

/// A batch that is durable.
pub struct Stored {
    pub account: Account,
    kept: Vec<(Vec<Post>, Markers)>,
}

impl<'a> Sink<'a> {
    pub fn new(
        ingest: &'a Ingest,
        source: &'a str,
        settings: &Settings,
        report: &'a Report,
        patience: Option<Check>,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let (mirrors_posts, everything) = (settings.is_mirrored(), settings.store == Keep::All);
        let action = settings.action.as_ref().filter(|_| !mirrors_posts);
        let action = action.map(|action| action.build(&ingest.tools, settings.timeout())).transpose()?;
        let mirror = ingest
            .sources
            .any_is_mirrored()
            .then(|| ingest.tools.feed.as_ref().context("the feeds are not open"))
            .transpose()?;
        Ok(Self { ingest, source, report, everything, mirror, mirrors_posts, action, patience, stop: stop.clone() })
    }

    pub async fn prepare(&self) -> Result<()> {
        self.insist(|| self.ingest.posts.prepare()).await
    }

    /// Returns once the batch is durable and the action is done with it.
    pub async fn take(&self, batch: Batch) -> Result<()> {
        self.pass_on(&self.store(batch).await?).await
    }

    /// The first half of [`Sink::take`].
    pub async fn store(&self, batch: Batch) -> Result<Stored> {
        let (read, unreadable) = (batch.len() as u64, batch.unreadable.len() as u64);
        let mut account =
            Account { read, notices: batch.notices + batch.markers.len() as u64, unreadable, ..Account::default() };
        // What an export brings was stored before, so it is stored again whatever it is, under its own source.
        let is_restored = |post: &mut Post| !post.data.source.is_empty();
        let mut fresh = batch.posts;
        let is_export = fresh.iter_mut().all(is_restored);
        let restored = if is_export { std::mem::take(&mut fresh) } else { fresh.extract_if(.., is_restored).collect() };
        fresh.iter_mut().for_each(|post| post.data.source = self.source.into());
        let mut kept = Vec::new();
        for (posts, markers, everything) in [(fresh, batch.markers, self.everything), (restored, Vec::new(), true)] {
            if !(posts.is_empty() && markers.is_empty()) {
                let Kept { stored, duplicates, unlocated, withdrawn, markers } =
                    self.insist(|| self.watched(self.ingest.posts.keep(&posts, &markers, everything))).await?;
                account += &Account {
                    stored,
                    duplicates,
                    without_location: unlocated,
                    notices: withdrawn,
                    ..Account::default()
                };
                kept.push((posts, markers));
            }
        }
        Ok(Stored { account, kept })
    }

    /// The second half, which may run beside the first half of the next batch.
    pub async fn pass_on(&self, Stored { account, kept }: &Stored) -> Result<()> {
        self.count(account).await;
        for (posts, markers) in kept {
            self.send_on(posts, markers).await?;
        }
        Ok(())
    }

    pub async fn count(&self, account: &Account) {
        self.report.add(&*self.ingest.control, self.source, account).await;
    }

    /// Duplicates go on too: the run that stored them may have ended before its action.
    async fn send_on(&self, posts: &[Post], markers: &Markers) -> Result<()> {
        let wanted = self.mirrors_posts || self.action.is_some();
        let allowed = if wanted { self.insist(|| self.ingest.posts.allowed(posts)).await? } else { Allowed::default() };
        let acted_on = if self.action.is_some() { &allowed.posts[..] } else { &[] };
        let messages = acted_on.iter().map(|post| self.message(post)).collect_vec();
        if let Some(feed) = self.mirror {
            self.mirror(feed, if self.mirrors_posts { allowed } else { Allowed::default() }, markers).await?;
        }
        let Some(action) = &self.action else { return Ok(()) };
        for messages in messages.chunks(action.appetite()) {
            self.insist(|| action.deliver(messages, &self.stop)).await?;
        }
        Ok(())
    }

    /// Writes to the feeds, and undoes what another writer took back meanwhile.
    async fn mirror(&self, feed: &Feed, mut allowed: Allowed, markers: &Markers) -> Result<()> {
        let (store, none) = (&self.ingest.posts, Markers::default());
        self.insist(|| mirror::apply(feed, &allowed.posts, markers)).await?;
        while let Some((keys, markers)) = self.insist(|| store.overtaken(&allowed)).await? {
            self.insist(|| mirror::apply(feed, &[], &markers)).await?;
            allowed = self.insist(|| store.standing(&keys)).await?;
            self.insist(|| mirror::apply(feed, &allowed.posts, &none)).await?;
        }
        Ok(())
    }

    fn message(&self, post: &Post) -> Arc<Message> {
        let id = format!("{}@{}", post.key, post.data.version);
        Arc::new(Message::new(id, self.source.into(), to_json(post).into()))
    }

    async fn watched<T>(&self, storing: impl Future<Output = T>) -> T {
        match &self.patience {
            Some(check) => check.within(std::time::Duration::from_secs(600), storing).await,
            None => storing.await,
        }
    }

    async fn insist<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let mut backoff = Backoff::reconnect();
        loop {
            let result = attempt().await;
            let Some(check) = &self.patience else { return result };
            check.report(result.as_ref());
            if result.is_ok() || self.stop.run_until_cancelled(backoff.wait()).await.is_none() {
                return result;
            }
        }
    }
}
