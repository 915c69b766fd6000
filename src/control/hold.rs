//! A role that one process has at a time, such as a live source, with what it has saved.
//!
//! The holder is a runner that knows no activity. Its claim is a note, which counts for as long as that runner has a row.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use super::{
    Lease, Mirror, Presence, note,
    store::{ABSENT, Store, Table, Transaction},
};
use crate::{model::to_json, runtime::Check};

const POLL: Duration = Duration::from_millis(200);

/// One tenure of a role.
pub struct Hold {
    store: Arc<dyn Store>,
    role: String,
    lease: Lease,
    saved: Option<String>,
}

impl Hold {
    /// Waits until no other process has `role`, or until `stop`.
    pub async fn take(
        store: &Arc<dyn Store>,
        role: &str,
        lease: Duration,
        check: &Check,
        stop: &CancellationToken,
    ) -> Option<Self> {
        let (mut mirror, mut told) = (Mirror::default(), false);
        loop {
            match check.report(stop.run_until_cancelled(Self::attempt(store, role, lease, &mut mirror, stop)).await?) {
                Some(Ok(hold)) => return Some(hold),
                Some(Err(Some(holder))) if !std::mem::replace(&mut told, true) => {
                    tracing::info!(role, holder, "standing by, since another process has it");
                }
                _ => {}
            }
            stop.run_until_cancelled(tokio::time::sleep(POLL)).await?;
        }
    }

    /// The hold, or else who has it if that is known.
    async fn attempt(
        store: &Arc<dyn Store>,
        role: &str,
        length: Duration,
        mirror: &mut Mirror,
        stop: &CancellationToken,
    ) -> Result<Result<Self, Option<String>>> {
        let changes = store.changes(mirror.bookmark.as_ref()).await?;
        // Until a lease has passed, a holder from before the store's loss may still be at work.
        let (settled, epoch) = (changes.age >= length, changes.bookmark.epoch.clone());
        mirror.apply(changes);
        let expiries: Vec<_> = mirror.expiries().collect();
        if !expiries.is_empty() {
            store.commit(Some(&epoch), expiries).await?;
        }
        let claim = format!("holder:{role}");
        let (holder, version) =
            note(&**store, &claim).await?.map_or((String::new(), ABSENT), |row| (row.value, row.version));
        if !settled || mirror.peers.contains_key(&holder) {
            return Ok(Err(settled.then_some(holder)));
        }
        let lease =
            Lease::take(store.clone(), Presence { knows: Vec::new(), leaving: false, lease: length }, stop.clone())
                .await?;
        let free = lease.transaction().guard(Table::Notes, &claim, version).guard(Table::Runners, &holder, ABSENT);
        if store.commit(Some(&epoch), vec![free.put(Table::Notes, &claim, &lease.id)]).await?[0].is_none() {
            store.commit(None, vec![Transaction::default().delete(Table::Runners, &lease.id)]).await?;
            return Ok(Err(None));
        }
        let saved = note(&**store, role).await?.map(|row| row.value);
        Ok(Ok(Self { store: store.clone(), role: role.into(), lease, saved }))
    }

    /// What the holder before had saved.
    pub fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        Ok(self.saved.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// Saves for the next holder. It is refused once another may have the role.
    pub async fn save(&self, state: &impl Serialize) -> Result<()> {
        let save = self.lease.transaction().put(Table::Notes, &self.role, to_json(state));
        self.store.commit(None, vec![save]).await?[0].map(drop).context("the lease has ended")
    }

    /// Cancelled when the work must stop: the process is leaving, or the lease has lapsed.
    pub fn stop(&self) -> &CancellationToken {
        &self.lease.stop
    }

    /// Whether the lease still holds.
    pub fn is_good(&self) -> bool {
        self.lease.is_good()
    }

    /// Saves a last time, and lets the next holder start at once.
    pub async fn release(self, state: &impl Serialize) {
        let last = self
            .lease
            .transaction()
            .put(Table::Notes, &self.role, to_json(state))
            .delete(Table::Runners, &self.lease.id);
        if let Err(error) = self.store.commit(None, vec![last]).await {
            tracing::warn!(
                role = self.role,
                error = format!("{error:#}"),
                "the next holder must wait for the lease to run out"
            );
        }
    }
}
