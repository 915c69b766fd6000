//! Composes the settings of every module from their layers: the defaults, the user's file and the environment.

pub mod backup;
mod layers;
mod probe;
mod redact;
mod suggest;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
pub use layers::Layers;
pub use probe::Probe;
use serde::Deserialize;

use crate::{
    action::Handlers,
    activities, amqp, control, feed, http, ingest, listen, nearby,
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
    #[serde(deserialize_with = "setting::optional")]
    previous_secret: Option<Secret>,
    /// How long work in hand may take to finish at shutdown.
    pub drain: Period,
    /// Where a role serves its health and metrics.
    #[serde(deserialize_with = "setting::optional")]
    pub health: Option<SocketAddr>,
    /// Logging.
    pub log: telemetry::Settings,
    /// The HTTP API.
    pub http: http::Settings,
    /// The feed engine.
    pub feed: feed::Settings,
    /// The nearby search.
    pub nearby: nearby::Settings,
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
    /// Sources of posts by name.
    #[serde(default)]
    pub source: ingest::Sources,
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

    /// Opens the posts.
    pub async fn open_posts(&self) -> Result<nearby::Posts> {
        self.nearby.open(&self.storage()?).await
    }

    /// The broker, if there is one, and each subscriber's queues on it.
    pub fn queues(&self) -> Result<Option<(amqp::Broker, Vec<amqp::Queues>)>> {
        let Some(broker) = self.amqp.broker()? else { return Ok(None) };
        let queues =
            self.subscriber.iter().map(|(name, subscriber)| subscriber.queues(&broker, name)).collect::<Result<_>>()?;
        Ok(Some((broker, queues)))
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
        let tokens = match (&self.secret, self.feed.home(&storage)?) {
            (Some(secret), _) => http::Tokens::new(secret),
            (None, feed::Home::Sqlite(_)) => http::Tokens::generated(&storage),
            (None, feed::Home::Cassandra(..)) => {
                bail!(
                    "servers on Cassandra share no folder, so set PLATFORM_SECRET to the same 32 or more bytes on each"
                )
            }
        };
        self.previous_secret.iter().try_fold(tokens?, http::Tokens::accepting)
    }

    /// Finds what is wrong across settings, without creating or connecting anything.
    pub fn check(&self) -> Result<()> {
        self.secret.as_ref().map(http::Tokens::new).transpose()?;
        for kind in self.feed.publish.keys() {
            amqp::short("the routing key of a kind in `feed.publish`", &format!("{kind}.create"))?;
        }
        for (name, source) in
            self.activity.iter().filter_map(|(name, activity)| Some((name, activity.source.as_ref()?)))
        {
            anyhow::ensure!(
                self.source.is_live(source),
                "setting `activity.{name}`: there is no live source {source:?}"
            );
        }
        self.nearby.home(&self.storage()?)?;
        self.feed.home(&self.storage()?).map(drop)
    }
}
