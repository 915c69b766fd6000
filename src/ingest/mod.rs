//! Posts from streams and files, into the nearby search and on to an action.
//!
//! Every source becomes [`Batch`]es through one set of parsers, and every batch goes through one sink. Storing is safe
//! to repeat, so a source moves its cursor or lets go of its spool only afterwards.

mod files;
mod format;
mod live;
mod mirror;
mod parser;
mod reader;
mod report;
mod settings;
mod sink;
mod split;
mod unpack;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
pub use files::Files;
pub use format::{Batch, Hints};
pub use live::Ending;
pub use report::Report;
pub use settings::{Settings, Sources};
pub use split::Splitter;
use tokio_util::sync::CancellationToken;

use crate::{
    action::Tools,
    control::store::Store,
    nearby::Posts,
    runtime::{Health, Storage},
};

/// What sources run on.
#[derive(Clone)]
pub struct Ingest {
    /// The sources, by name.
    pub sources: Sources,
    /// Where posts go.
    pub posts: Posts,
    /// Where leases, cursors and budgets are.
    pub control: Arc<dyn Store>,
    /// How long a process that has gone quiet keeps its source.
    pub lease: Duration,
    /// Where spools are.
    pub storage: Storage,
    /// For the sources' actions.
    pub tools: Tools,
    /// Gets a check for each source that runs.
    pub health: Health,
}

impl Ingest {
    /// Runs the live source `name` until `stop`, or until its budget is spent. It adds to `report` as it goes.
    pub async fn stream(&self, name: &str, report: &Report, stop: &CancellationToken) -> Result<Ending> {
        let source = self.sources.get(name)?;
        live::run(self, name, &source, report, stop).await.with_context(|| format!("source {name}"))
    }
}
