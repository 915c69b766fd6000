//! Stopping on SIGTERM or Ctrl-C: fail readiness, stop intake, then drain to a deadline.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Health, systemd};

/// Runs `role` until it ends. A signal cancels its token; a second signal, or the end of `drain`, abandons it.
pub async fn run(
    health: &Health,
    drain: Duration,
    role: impl AsyncFnOnce(CancellationToken) -> Result<()>,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let stop = CancellationToken::new();
    let mut role = std::pin::pin!(role(stop.clone()));
    tokio::select! {
        ended = &mut role => return ended,
        () = signalled() => {}
        never = systemd::report(health) => match never {},
    }
    tracing::info!("stopping; work in hand has {drain:?} to finish");
    systemd::stopping();
    health.check("stopping");
    stop.cancel();
    tokio::select! {
        ended = role => ended,
        () = signalled() => bail!("stopped by a second signal, with work in hand"),
        () = tokio::time::sleep(drain) => bail!("work was still in hand after the drain of {drain:?}"),
    }
}
