//! Publishes the feed's changes, from one process at a time. Its place moves only after the broker has confirmed.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    amqp::{Broker, Outgoing, Publisher, RELAYED},
    control::{Hold, store::Store},
    feed::{Bulletin, Changes, Feed, store::Bookmark},
    model::Key,
    runtime::{
        Backoff, Health,
        trace::{self, Span},
    },
};

const POLL: Duration = Duration::from_millis(20);
/// While nothing is published, the place is saved this seldom.
const IDLE_SAVE: Duration = Duration::from_secs(1);
/// Changes that are in hand at once.
const STRIDE: usize = 250;

/// What carries changes from the feed to the application's exchange.
pub struct Relay {
    feed: Feed,
    publisher: Publisher,
    exchange: String,
}

impl Relay {
    /// It connects when it has something to publish.
    pub fn new(feed: Feed, broker: &Broker) -> Self {
        Self { feed, publisher: Publisher::new(broker), exchange: broker.exchange.to_string() }
    }

    /// Relays until `stop`, whenever no other process does.
    pub async fn run(&self, control: &Arc<dyn Store>, lease: Duration, health: &Health, stop: &CancellationToken) {
        let (leasing, check) = (health.passing("relay lease"), health.passing("relay"));
        let gaps = metrics::counter!("platform_relay_gaps_total");
        // Kept across leases, since a loss of Redis takes the lease and the pin together.
        let mut last = None::<Bookmark>;
        while let Some(hold) = Hold::take(control, "relay", lease, &leasing, stop).await {
            tracing::info!("relaying the feed's changes");
            let (mut after, mut saved, mut backoff) = (None, (None, Instant::now()), Backoff::reconnect());
            let relay = async {
                loop {
                    let turn = async {
                        let Changes { notices, bookmark, gap } = self.feed.changes(after).await?;
                        if gap || last.is_some_and(|last| last.epoch != bookmark.epoch) {
                            gaps.increment(1);
                            tracing::error!(
                                "gap: the journal may have lost changes; `platform listen republish KIND` publishes a kind afresh"
                            );
                        }
                        last = Some(bookmark);
                        for notices in notices.chunks(STRIDE) {
                            self.publish(&self.feed.bulletins(notices).await?).await?;
                        }
                        if saved.0 != Some(bookmark) && (gap || !notices.is_empty() || saved.1.elapsed() > IDLE_SAVE) {
                            self.feed.published_to(Some(bookmark)).await?;
                            saved = (Some(bookmark), Instant::now());
                        }
                        anyhow::Ok(after.replace(bookmark) == Some(bookmark))
                    };
                    match check.report(check.within(Duration::from_secs(600), turn).await) {
                        None => backoff.wait().await,
                        Some(true) => sleep(POLL).await,
                        Some(false) => backoff.reset(),
                    }
                }
            };
            hold.stop().run_until_cancelled(relay).await;
            hold.release(&()).await;
        }
    }

    /// Publishes everything of one `kind` as an update, and counts it.
    pub async fn republish(&self, kind: &Key) -> Result<usize> {
        let (mut all, mut count) = (std::pin::pin!(self.feed.bulletins_of(kind)), 0);
        while let Some(bulletins) = all.try_next().await? {
            self.publish(&bulletins).await?;
            count += bulletins.len();
        }
        Ok(count)
    }

    async fn publish(&self, bulletins: &[Bulletin]) -> Result<()> {
        let outgoing = |Bulletin { routing_key, id, body, trace }: &Bulletin| {
            let span = Span::start(
                "publish",
                trace::Kind::Producer,
                trace.as_deref(),
                ("messaging.destination.name", routing_key),
            );
            let message =
                Outgoing::new(routing_key, body.clone())?.with_id(id)?.with_header(RELAYED, &self.exchange)?;
            anyhow::Ok((
                span.parent().iter().try_fold(message, |message, parent| message.with_header(trace::HEADER, parent))?,
                span,
            ))
        };
        let (messages, _spans): (Vec<_>, Vec<_>) = bulletins.iter().map(outgoing).try_collect()?;
        futures::stream::iter(messages)
            .map(|message| self.publisher.send(message))
            .buffered(2 * STRIDE)
            .try_for_each(async |_routed| Ok(()))
            .await
    }
}
