//! A runner's one lease, which covers all its instances.
//!
//! Others wait a whole lease from when they saw the last renewal. The holder counts from when it sent that renewal,
//! which is earlier: it asks its work to stop at 60% of the lease, and kills it at 85%.

use std::sync::Arc;

use anyhow::Result;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Presence,
    store::{PRESENT, Store, Table, Transaction},
};
use crate::model::to_json;

/// A lease that is being renewed. Once it lapses it never comes back; the runner joins again under a new id.
pub struct Lease {
    /// The runner's id.
    pub id: String,
    /// Cancelled when work must start to stop: the lease has lapsed, or the runner is leaving.
    pub stop: CancellationToken,
    /// Cancelled when work must be dead.
    pub kill: CancellationToken,
    /// When that will be, if no renewal gets through.
    pub deadline: watch::Receiver<Instant>,
    lapsed: CancellationToken,
    _renewal: JoinSet<()>,
}

impl Lease {
    /// Adds a runner's row, and renews it. After `leave` it goes on renewing, and tells the others that it is leaving.
    pub async fn take(store: Arc<dyn Store>, mut presence: Presence, leave: CancellationToken) -> Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let id = format!("{host}/{}/{:08x}", std::process::id(), uuid::Uuid::now_v7().as_u128() as u32);
        let (length, mut sent) = (presence.lease, Instant::now());
        store.commit(None, vec![Transaction::default().put(Table::Runners, &id, to_json(&presence))]).await?;

        let (deadlines, deadline) = watch::channel(sent + length.mul_f32(0.85));
        let (stop, kill, lapsed) = (leave.child_token(), CancellationToken::new(), CancellationToken::new());
        let mut renewal = JoinSet::new();
        let tokens = (id.clone(), stop.clone(), kill.clone(), lapsed.clone());
        renewal.spawn(async move {
            let (id, stop, kill, lapsed) = tokens;
            loop {
                let lapses = sent + length.mul_f32(0.6);
                let renew = async {
                    tokio::select! {
                        () = sleep_until(sent + length / 8) => {}
                        () = leave.cancelled(), if !presence.leaving => presence.leaving = true,
                    }
                    renew(&*store, &id, &presence).await
                };
                // After a freeze, a reply and the deadline are ready together.
                let Some(renewed) = timeout_at(lapses, renew).await.ok().filter(|_| Instant::now() < lapses) else {
                    break;
                };
                sent = renewed;
                deadlines.send_replace(sent + length.mul_f32(0.85));
            }
            tracing::error!(runner = id, "the lease could not be renewed, so the work under it is stopping");
            metrics::counter!("platform_activity_leases_lost_total").increment(1);
            [lapsed, stop].iter().for_each(CancellationToken::cancel);
            sleep_until(sent + length.mul_f32(0.85)).await;
            kill.cancel();
        });
        Ok(Self { id, stop, kill, deadline, lapsed, _renewal: renewal })
    }

    /// Whether it still holds.
    pub fn is_good(&self) -> bool {
        !self.lapsed.is_cancelled() && Instant::now() < *self.deadline.borrow()
    }

    /// A transaction that applies only while the runner has its row.
    pub fn transaction(&self) -> Transaction {
        Transaction::default().guard(Table::Runners, &self.id, PRESENT)
    }
}

/// Tries until a renewal is confirmed, and returns when that one was sent.
async fn renew(store: &dyn Store, id: &str, presence: &Presence) -> Instant {
    loop {
        let sent = Instant::now();
        let again =
            Transaction::default().guard(Table::Runners, id, PRESENT).put(Table::Runners, id, to_json(presence));
        if let Ok([Some(_)]) = store.commit(None, vec![again]).await.as_deref() {
            return sent;
        }
        sleep(presence.lease / 40).await;
    }
}
