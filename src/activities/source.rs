//! The `source` kind: a live source of posts.

use anyhow::{Context as _, Result};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::ingest::{Ending, Ingest, Report};

pub async fn perform(ingest: Option<Ingest>, name: String, stop: CancellationToken, context: Context) -> Result<()> {
    let (ingest, report) = (ingest.context("this runner has no store for posts")?, Report::default());
    let ended = ingest.stream(&name, &report, &stop).await;
    tracing::info!(source = name, account = %report.account(), "the source has ended");
    if ended? == Ending::Spent {
        tracing::info!(source = name, "its budget is spent, so its activity is stopped");
        crate::control::withdraw(&*context.store, &context.id).await?;
        stop.cancelled().await;
    }
    Ok(())
}
