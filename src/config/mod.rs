//! Composes the settings of every module from their layers: the defaults, the user's file and the environment.

mod layers;
mod redact;
mod suggest;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
pub use layers::Layers;
use serde::Deserialize;

use crate::{
    action::Handlers,
    activities, amqp, control, feed, http, listen,
    runtime::{
        Environment, Health, Storage, redis,
        setting::{self, Period, Secret},
        telemetry,
    },
};

/// All settings. `config/platform.toml` explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    env: Environment,
    #[serde(deserialize_with = "setting::optional")]
    data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "setting::optional")]
    secret: Option<Secret>,
    /// How long work in hand may take to finish at shutdown.
    pub drain: Period,
    /// Where a role that has no API serves its health and metrics.
    #[serde(deserialize_with = "setting::optional")]
    pub health: Option<SocketAddr>,
    /// Logging.
    pub log: telemetry::Settings,
    /// The HTTP API.
    pub http: http::Settings,
    /// The feed engine.
    pub feed: feed::Settings,
    redis: redis::Settings,
    /// RabbitMQ.
    pub amqp: amqp::Settings,
    /// What all activities share.
    pub activities: control::Settings,
    /// Subscribers by name.
    #[serde(default)]
    pub subscriber: listen::Subscribers,
    /// Activities by name.
    #[serde(default)]
    pub activity: BTreeMap<String, activities::Settings>,
}

impl Settings {
    /// The settings as the command line would find them, given no `--config` or this one.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Layers::load(file)?.settings()
    }

    /// The compiled-in defaults alone.
    pub fn defaults() -> Self {
        Layers::parse("").and_then(|layers| layers.settings()).expect("the defaults are valid")
    }

    /// Where state lives. Nothing is created or connected yet.
    pub fn storage(&self) -> Result<Storage> {
        let folder = self.data_dir.clone().or_else(|| Some(dirs::data_dir()?.join("platform")));
        let folder = folder.context("this user has no home folder; set PLATFORM_DATA_DIR")?;
        let folder = if self.env == Environment::Test { folder.join("test") } else { folder };
        Ok(Storage { environment: self.env, folder, redis: self.redis.server(self.env)? })
    }

    /// Opens the feeds.
    pub async fn open_feed(&self, health: &Health) -> Result<feed::Feed> {
        feed::Feed::open(&self.feed, &self.storage()?, health).await
    }

    /// Opens what starts, stops and lists activities: those in the settings, and those in `registry`.
    pub async fn open_control(&self, registry: &activities::Registry) -> Result<control::Control> {
        let store = self.activities.store(&self.storage()?).await?;
        Ok(control::Control::new(store, activities::Declared::new(&self.activity, registry)))
    }

    /// The broker, which must be configured.
    pub fn broker(&self) -> Result<amqp::Broker> {
        self.amqp.broker()?.context("set AMQP_HOST to RabbitMQ's URL, such as amqp://guest:guest@127.0.0.1:5672")
    }

    /// Finds what would keep a subscriber from running in a program that has `handlers`.
    pub fn check_subscribers(&self, handlers: &Handlers) -> Result<()> {
        let broker = self.amqp.broker()?;
        self.subscriber.iter().try_for_each(|(name, subscriber)| {
            subscriber.check(name, broker.as_ref(), handlers).with_context(|| format!("setting `subscriber.{name}`"))
        })
    }

    /// What signs and checks tokens.
    pub fn tokens(&self) -> Result<http::Tokens> {
        let storage = self.storage()?;
        match (&self.secret, self.feed.home(&storage)?) {
            (Some(secret), _) => http::Tokens::new(secret),
            (None, feed::Home::Sqlite(_)) => http::Tokens::generated(&storage),
            (None, feed::Home::Cassandra(..)) => {
                bail!(
                    "servers on Cassandra share no folder, so set PLATFORM_SECRET to the same 32 or more bytes on each"
                )
            }
        }
    }

    /// Finds what is wrong across settings, without creating or connecting anything.
    pub fn check(&self) -> Result<()> {
        self.secret.as_ref().map(http::Tokens::new).transpose()?;
        self.feed.home(&self.storage()?).map(drop)
    }
}
