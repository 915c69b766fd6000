//! Activity feeds that merge on read.
//!
//! A timeline is a pure function of the stored state: its own events and those of the sources it subscribes to, each
//! once, newest first. Nothing is copied to followers. An acknowledged write is durable, is visible at once through the
//! [`Feed`] that took it, and within 100 ms through every other on the same store.

mod cache;
mod card;
mod cascade;
mod flights;
mod gaps;
mod groups;
mod horizon;
mod list;
mod live;
mod loader;
mod marks;
mod merge;
mod outbox;
mod page;
mod print;
mod reach;
mod read;
mod record;
mod rules;
mod settings;
pub mod store;
mod supply;
mod survey;
mod transfer;
mod upkeep;
mod walk;
mod write;
mod writer;

use std::{sync::Arc, time::Duration};

pub use card::Audience;
pub use groups::{Grouping, Groups};
pub use live::{Live, Message, Update};
pub use marks::Marks;
pub use outbox::{Bulletin, Changes, Published};
pub use page::{Page, Paging};
pub use reach::Timelines;
pub use read::Subscriptions;
pub use record::{Origin, Record};
pub use rules::{Effect, Outcome};
pub use settings::{Home, Settings, Tuning};
use tokio::task::JoinSet;
pub use transfer::Imported;
pub use walk::Filter;
pub use write::Applied;

use crate::{
    model::Invalid,
    runtime::{Health, Storage},
};

/// Why a call on a [`Feed`] failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The stored state does not allow an operation, so none was applied.
    #[error("{cause}")]
    Refused {
        /// Which operation, counted from 0.
        index: usize,
        /// Why.
        cause: Invalid,
    },
    /// Nothing was written, because other processes kept writing the same keys.
    #[error("another process is still writing the same key")]
    Contended,
    /// Nothing was written, because too many changes are waiting to be published.
    #[error(
        "too many changes are waiting for RabbitMQ, so writes of the kind {0} are refused until `platform listen` catches up"
    )]
    Backlogged(crate::model::Key),
    /// The store did not answer. A write may or may not have happened, and is safe to repeat if it has a key.
    #[error("the feed store is unavailable: {0}")]
    Unavailable(Arc<str>),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("{error:#}").into())
    }
}

/// An open feed. Clones share one cache and one writer.
#[derive(Clone)]
pub struct Feed(Arc<Engine>);

struct Engine {
    loader: loader::Loader,
    writer: writer::Writer,
    cascades: cascade::Cascades,
    cascade_wait: Duration,
    hub: Arc<live::Hub>,
    outbox: Arc<outbox::Outbox>,
    /// Dropping it ends the loops.
    _upkeep: JoinSet<()>,
}

impl Feed {
    /// Opens the store that the settings choose.
    pub async fn open(settings: &Settings, storage: &Storage, health: &Health) -> anyhow::Result<Self> {
        Ok(Self::on(settings.home(storage)?.open().await?, &settings.tuning(), health).await)
    }

    /// Runs the engine on `store`.
    pub async fn on(store: Arc<dyn store::Store>, tuning: &Tuning, health: &Health) -> Self {
        let cache = Arc::new(cache::Cache::new(tuning.cache_bytes));
        let loader = loader::Loader {
            store: store.clone(),
            cache: cache.clone(),
            preview: tuning.subevents,
            flights: Arc::default(),
            horizon: Arc::default(),
        };
        let hub = live::Hub::new(loader.clone());
        let writer = writer::Writer::start(store.clone(), cache, hub.written.clone());
        let cascades = cascade::Cascades::new(store.clone(), writer.clone());
        let (published, max_backlog) = (tuning.published.clone(), tuning.max_backlog);
        let outbox = Arc::new(outbox::Outbox { published, max_backlog, full: false.into() });
        let (tails, for_hub) = tokio::sync::mpsc::channel(live::BACKLOG);
        let follower = upkeep::Follower::start(loader.clone(), hub.clone(), tails, health.check("feed journal")).await;
        let check = health.check("feed store");
        check.report(outbox.watch(&*store).await);

        let mut upkeep = JoinSet::new();
        upkeep.spawn(follower.run());
        upkeep.spawn(hub.clone().run(for_hub));
        upkeep.spawn(upkeep::maintain(loader.clone(), hub.clone(), outbox.clone(), check));
        upkeep.spawn(upkeep::resume_cascades(cascades.clone()));
        Self(Arc::new(Engine {
            loader,
            writer,
            cascades,
            cascade_wait: tuning.cascade_wait,
            hub,
            outbox,
            _upkeep: upkeep,
        }))
    }

    /// The bytes that the cache holds.
    pub fn cached_bytes(&self) -> usize {
        self.0.loader.cache.weight()
    }
}
