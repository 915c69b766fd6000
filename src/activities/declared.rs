//! The activities that a program can run: those in its settings, and its own Rust types.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Context, Settings, command, context::variables, poll::Poll, source, websocket::Socket};
use crate::{
    action::Handlers,
    control::{Catalog, Instance},
    ingest::Ingest,
    model::Invalid,
};

/// Work that runs until it is stopped. Each start gets a fresh value.
pub trait Activity: Sized + Send + 'static {
    /// Builds it from its arguments. It is also called to check them before a start is stored, so it should only parse.
    fn new(instance: &Instance) -> Result<Self>;

    /// Runs until `stop`. It is dropped if it outlasts its grace period, and started again if it ends by itself.
    fn perform(self, stop: CancellationToken, context: Context) -> impl Future<Output = Result<()>> + Send;
}

/// An instance with its arguments applied, ready to run.
pub(super) type Prepared = Box<dyn FnOnce(CancellationToken, Context) -> BoxFuture<'static, Result<()>> + Send>;

/// Rust activities by name.
#[derive(Clone, Default)]
pub struct Registry(BTreeMap<String, fn(&Instance) -> Result<Prepared>>);

impl Registry {
    /// Registers `A`.
    pub fn add<A: Activity>(&mut self, name: &str) {
        self.0.insert(name.into(), |instance| {
            let activity = A::new(instance)?;
            Ok(Box::new(|stop, context| activity.perform(stop, context).boxed()))
        });
    }
}

/// Every activity of a program, by name.
pub struct Declared {
    pub(super) settings: BTreeMap<String, Settings>,
    registry: Registry,
    client: OnceLock<reqwest::Client>,
    ingest: OnceLock<Ingest>,
}

impl Declared {
    /// A Rust activity needs no table in the settings.
    pub fn new(settings: &BTreeMap<String, Settings>, registry: &Registry) -> Arc<Self> {
        let plain = registry.0.keys().map(|name| (name.clone(), Settings::default()));
        Arc::new(Self {
            settings: plain.chain(settings.clone()).collect(),
            registry: registry.clone(),
            client: OnceLock::new(),
            ingest: OnceLock::new(),
        })
    }

    /// Gives the activities of the `source` kind what they need.
    pub fn run_sources_on(&self, ingest: Ingest) {
        self.ingest.get_or_init(|| ingest);
    }

    /// Finds what would keep any of them from running.
    pub fn check(&self, handlers: &Handlers, has_broker: bool) -> Result<()> {
        for (name, settings) in &self.settings {
            let check = || {
                settings.check(self.registry.0.contains_key(name))?;
                settings.action.iter().try_for_each(|action| action.check(handlers, has_broker))?;
                settings
                    .autostart(name)
                    .iter()
                    .try_for_each(|instance| self.prepare(instance).map(drop).context("autostart"))
            };
            check().with_context(|| format!("setting `activity.{name}`"))?;
        }
        Ok(())
    }

    pub(super) fn prepare(&self, instance: &Instance) -> Result<Prepared> {
        let (settings, variables) = (&self.settings[&instance.name], variables(instance));
        let (headers, stall) = (settings.headers.fill(|value| value.render(&variables))?, settings.stall());
        if let Some(arguments) = &settings.command {
            let arguments = arguments.iter().map(|argument| argument.render(&variables)).collect::<Result<_, _>>()?;
            return Ok(Box::new(|stop, context| command::perform(arguments, stop, context).boxed()));
        }
        if let Some(url) = &settings.websocket {
            let text = |json: Value| json.as_str().map_or_else(|| json.to_string(), String::from);
            let send =
                settings.send.iter().map(|message| message.render(&variables).map(text)).collect::<Result<_, _>>()?;
            let ping = settings.ping.map_or(stall / 3, |period| period.0);
            let socket = Socket { url: url.0.render(&variables)?, headers, send, ping, stall };
            return Ok(Box::new(|stop, context| socket.perform(stop, context).boxed()));
        }
        if let Some(url) = &settings.poll {
            let interval = settings.interval.map_or(Duration::from_secs(60), |period| period.0);
            let poll = Poll { client: self.client()?, url: url.0.render(&variables)?, headers, interval, stall };
            return Ok(Box::new(|stop, context| poll.perform(stop, context).boxed()));
        }
        if let Some(name) = settings.source.clone() {
            anyhow::ensure!(instance.args.is_empty() && instance.kwargs.is_empty(), "a source takes none");
            let ingest = self.ingest.get().cloned();
            return Ok(Box::new(|stop, context| source::perform(ingest, name, stop, context).boxed()));
        }
        // A table of no kind belongs to a Rust type in another program, whose runner will check the arguments.
        let elsewhere: fn(&Instance) -> _ =
            |_| Ok(Box::new(|_, _| async { anyhow::bail!("it is not in this program") }.boxed()) as Prepared);
        self.registry.0.get(&instance.name).unwrap_or(&elsewhere)(instance)
    }

    /// One client serves every poll. It follows redirects only within an origin, since headers may hold keys.
    fn client(&self) -> Result<reqwest::Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let redirects = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
            earlier @ [first, ..] if earlier.len() < 5 && first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        let client = reqwest::Client::builder().user_agent("platform").redirect(redirects).build()?;
        Ok(self.client.get_or_init(|| client).clone())
    }
}

impl Catalog for Declared {
    fn names(&self) -> Vec<String> {
        self.settings.keys().cloned().collect()
    }

    fn vet(&self, instance: &Instance) -> Option<Result<(), Invalid>> {
        let vet = || {
            self.prepare(instance)
                .map(drop)
                .map_err(|cause| Invalid(format!("the arguments do not suit {}: {cause:#}", instance.name)))
        };
        self.settings.contains_key(&instance.name).then(vet)
    }
}
