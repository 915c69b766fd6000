//! What the long-running commands share: metrics, health, the drain, and the tools of their actions.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    action::{self, Handlers, Tools},
    amqp::Publisher,
    config::Settings,
    http,
    runtime::{Health, shutdown, telemetry},
};

#[derive(clap::Args)]
pub struct Monitoring {
    /// Serve /healthz, /readyz and /metrics on this address
    #[arg(long, value_name = "ADDR")]
    health: Option<SocketAddr>,
}

/// Runs `role` until it ends or a signal stops it.
pub async fn run(
    arguments: &Monitoring,
    settings: &Settings,
    role: impl AsyncFnOnce(&Health, CancellationToken) -> Result<()>,
) -> Result<()> {
    let health = Health::starting();
    if let Some(address) = arguments.health.or(settings.health) {
        telemetry::start_metrics()?;
        let socket = bind(address).await?;
        tracing::info!(url = format!("http://{}", socket.local_addr()?), "serving health");
        tokio::spawn(http::serve_operations(socket, settings.tokens()?, health.clone()));
    }
    shutdown::run(&health, settings.drain.0, async |stop| role(&health, stop).await).await
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Opens what `actions` need, and nothing else.
pub async fn tools(
    settings: &Settings,
    mut actions: impl Iterator<Item = &action::Settings>,
    handlers: &Handlers,
    health: &Health,
) -> Result<Tools> {
    let feed = if actions.any(action::Settings::is_feed) { Some(settings.open_feed(health).await?) } else { None };
    Ok(Tools { feed, publisher: settings.amqp.broker()?.as_ref().map(Publisher::new), handlers: handlers.clone() })
}
