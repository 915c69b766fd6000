//! Where every batch goes: into the store, and then to the source's action.

use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::{Batch, Ingest, Settings, mirror, settings::Keep};
use crate::control::Account;
use crate::{
    action::{Action, Message},
    feed::Feed,
    model::to_json,
    nearby::{Kept, Post, Posts},
    runtime::{Backoff, Check},
};

pub struct Sink {
    source: String,
    posts: Posts,
    everything: bool,
    outlet: Option<Outlet>,
    /// A stream waits out a failure and reports it here. A file gives up, since it can be read again.
    patience: Option<Check>,
    stop: CancellationToken,
}

enum Outlet {
    Feed(Feed),
    Action(Action),
}

impl Sink {
    pub fn new(
        ingest: &Ingest,
        name: &str,
        settings: &Settings,
        patience: Option<Check>,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let outlet = match &settings.action {
            Some(action) if action.is_plain_feed() => {
                Some(Outlet::Feed(ingest.tools.feed.clone().context("the feeds are not open")?))
            }
            Some(action) => Some(Outlet::Action(action.build(&ingest.tools, settings.timeout())?)),
            None => None,
        };
        let (posts, everything) = (ingest.posts.clone(), settings.store == Keep::All);
        Ok(Self { source: name.into(), posts, everything, outlet, patience, stop: stop.clone() })
    }

    pub async fn prepare(&self) -> Result<()> {
        self.insist(|| self.posts.prepare()).await
    }

    /// Returns once the batch is durable and the action is done with it.
    pub async fn take(&self, batch: Batch) -> Result<Account> {
        let (read, unreadable) = (batch.len() as u64, batch.unreadable.len() as u64);
        let notices = batch.notices + batch.markers.len() as u64;
        let mut account = Account { read, notices, unreadable, ..Account::default() };
        // What an export brings was stored before, so it is stored again whatever it is, under its own source.
        let (mut fresh, restored): (Vec<_>, Vec<_>) =
            batch.posts.into_iter().partition(|post| post.data.source.is_empty());
        fresh.iter_mut().for_each(|post| post.data.source.clone_from(&self.source));
        for (posts, markers, everything) in [(fresh, batch.markers, self.everything), (restored, Vec::new(), true)] {
            if posts.is_empty() && markers.is_empty() {
                continue;
            }
            let Kept { stored, duplicates, unlocated, withdrawn, markers } =
                self.insist(|| self.watched(self.posts.keep(&posts, &markers, everything))).await?;
            account +=
                &Account { stored, duplicates, without_location: unlocated, notices: withdrawn, ..Account::default() };
            // Duplicates go on too: the run that stored them may have ended before its action.
            let Some(outlet) = &self.outlet else { continue };
            let posts = self.insist(|| self.posts.allowed(posts.clone())).await?;
            match outlet {
                Outlet::Feed(feed) => self.insist(|| mirror::apply(feed, &posts, &markers)).await?,
                Outlet::Action(action) => {
                    for messages in posts.iter().map(|post| self.message(post)).collect_vec().chunks(action.appetite())
                    {
                        self.insist(|| action.deliver(messages, &self.stop)).await?;
                    }
                }
            }
        }
        Ok(account)
    }

    fn message(&self, post: &Post) -> Arc<Message> {
        let id = format!("{}@{}", post.key, post.data.version);
        Arc::new(Message::new(id, self.source.clone(), to_json(post).into()))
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
