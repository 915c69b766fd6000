//! Activity feeds that merge on read.
//!
//! A timeline is a pure function of the stored state: its own events and those of the sources it subscribes to, each
//! once, newest first. Nothing is copied to followers. An acknowledged write is durable, is visible at once through the
//! [`Feed`] that took it, and within 100 ms through every other on the same store.

mod cache;
mod card;
mod cascade;
mod list;
mod loader;
mod merge;
mod page;
mod reach;
mod read;
mod record;
mod rules;
mod settings;
pub mod store;
mod transfer;
mod upkeep;
mod write;
mod writer;

use std::{sync::Arc, time::Duration};

pub use card::Audience;
pub use page::{Page, Paging};
pub use reach::Timelines;
pub use read::Subscriptions;
pub use record::Record;
pub use rules::{Effect, Outcome};
pub use settings::{Home, Settings, Tuning};
use tokio::task::JoinSet;
pub use transfer::Imported;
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
        let writer = writer::Writer::start(store.clone(), cache.clone());
        let cascades = cascade::Cascades::new(store.clone(), writer.clone());
        let check = health.check("feed journal");
        let mut follower = upkeep::Follower { store: store.clone(), cache: cache.clone(), bookmark: None, check };
        follower.catch_up().await;
        let check = health.check("feed store");
        check.pass();

        let mut upkeep = JoinSet::new();
        upkeep.spawn(follower.run());
        upkeep.spawn(upkeep::maintain(store.clone(), cache.clone(), check));
        upkeep.spawn(upkeep::resume_cascades(cascades.clone()));
        let loader = loader::Loader { store, cache, preview: tuning.subevents };
        Self(Arc::new(Engine { loader, writer, cascades, cascade_wait: tuning.cascade_wait, _upkeep: upkeep }))
    }

    /// The bytes that the cache holds.
    pub fn cached_bytes(&self) -> usize {
        self.0.loader.cache.weight()
    }
}
