//! What the long-running commands share: metrics, health, the drain, and the stores that they open.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::{net::TcpListener, sync::OnceCell};
use tokio_util::sync::CancellationToken;

use super::Platform;
use crate::{
    action::{self, Tools},
    amqp::Publisher,
    config::Settings,
    control::Control,
    feed::Feed,
    http,
    ingest::Ingest,
    nearby::Posts,
    runtime::{Health, shutdown, telemetry, trace},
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
    platform: &Platform,
    role: impl AsyncFnOnce(&Opened<'_>, CancellationToken) -> Result<()>,
) -> Result<()> {
    trace::start()?;
    let (feed, posts, control) = Default::default();
    let opened = Opened { settings, platform, health: Health::starting(), feed, posts, control };
    telemetry::start_metrics(opened.health.clone())?;
    if let Some(address) = arguments.health.or(settings.health) {
        let socket = bind(address).await?;
        tracing::info!(url = format!("http://{}", socket.local_addr()?), "serving health");
        tokio::spawn(http::serve_operations(socket, settings.tokens()?, opened.health.clone()));
    }
    shutdown::run(&opened.health, settings.drain.0, async |stop| role(&opened, stop).await).await
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Opens each store when a role first needs it. The roles of one process share them.
pub struct Opened<'a> {
    pub settings: &'a Settings,
    pub platform: &'a Platform,
    pub health: Health,
    feed: OnceCell<Feed>,
    posts: OnceCell<Posts>,
    control: OnceCell<Control>,
}

impl Opened<'_> {
    pub async fn feed(&self) -> Result<Feed> {
        self.feed.get_or_try_init(|| self.settings.open_feed(&self.health)).await.cloned()
    }

    pub async fn posts(&self) -> Result<Posts> {
        self.posts.get_or_try_init(|| self.settings.open_posts()).await.cloned()
    }

    pub async fn control(&self) -> Result<Control> {
        self.control.get_or_try_init(|| self.settings.open_control(&self.platform.activities)).await.cloned()
    }

    /// What `actions` need, and nothing else.
    pub async fn tools(&self, mut actions: impl Iterator<Item = &action::Settings>) -> Result<Tools> {
        let feed = if actions.any(action::Settings::is_feed) { Some(self.feed().await?) } else { None };
        let publisher = self.settings.amqp.broker()?.as_ref().map(Publisher::new);
        Ok(Tools { feed, publisher, handlers: self.platform.handlers.clone() })
    }

    /// What the sources with these names run on.
    pub async fn ingest(&self, names: &[String]) -> Result<Ingest> {
        let Settings { source, amqp, activities, .. } = self.settings;
        source.check(names, &self.platform.handlers, amqp.broker()?.is_some())?;
        let mut tools = self.tools(names.iter().filter_map(|name| source.0.get(name)?.action.as_ref())).await?;
        if source.any_is_mirrored() {
            tools.feed = Some(self.feed().await?);
        }
        Ok(Ingest {
            tools,
            sources: source.clone(),
            posts: self.posts().await?,
            control: self.control().await?.store,
            lease: activities.lease.0,
            storage: self.settings.storage()?,
            health: self.health.clone(),
        })
    }
}
