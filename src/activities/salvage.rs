//! Puts back what a store has lost, from a runner's memory of it.
//!
//! A runner with a good lease is up to date, and restores at once. One whose lease lapsed may have missed a stop, so
//! it first gives better informed runners time to speak, and restores only if none does. That is what brings the
//! wishes back when the store was down for longer than a lease.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::control::store::{Row, Store};

/// Rows in one call, so that the store is never busy for long.
const ROWS: usize = 2000;

pub struct Salvage {
    rows: Vec<Row>,
    seen: i64,
    lease: Duration,
    not_before: Instant,
}

impl Salvage {
    /// `seen` is the last version that the runner saw of the old epoch.
    pub fn new(rows: Vec<Row>, seen: i64, lease: Duration, up_to_date: bool) -> Self {
        tracing::warn!(up_to_date, "the store was restarted or replaced; nothing will start for one lease");
        Self { rows, seen, lease, not_before: Instant::now() + if up_to_date { Duration::ZERO } else { lease / 2 } }
    }

    /// Says whether there is no more to do.
    pub async fn attempt(&self, store: &dyn Store) -> Result<bool> {
        if !store.restore(self.seen, self.lease, &[]).await? {
            tracing::info!("the store or another runner is better informed, so this one restores nothing");
            return Ok(true);
        }
        if Instant::now() < self.not_before {
            return Ok(false);
        }
        for rows in self.rows.chunks(ROWS) {
            store.restore(self.seen, self.lease, rows).await?;
        }
        tracing::warn!(rows = self.rows.len(), "put back whatever the store had lost");
        Ok(true)
    }
}
