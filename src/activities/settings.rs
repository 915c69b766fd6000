//! An `[activity.NAME]` table.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    action::{self, Headers, Template, Text, Url},
    control::Instance,
    runtime::setting::Period,
};

/// One activity. `docs/activities.md` explains each key.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub(super) command: Option<Vec<Text>>,
    pub(super) websocket: Option<Url>,
    pub(super) poll: Option<Url>,
    /// The live source that it runs.
    pub source: Option<String>,
    #[serde(default)]
    pub(super) headers: Headers,
    #[serde(default)]
    pub(super) send: Vec<Template>,
    pub(super) ping: Option<Period>,
    pub(super) interval: Option<Period>,
    stall: Option<Period>,
    /// What it does with its output.
    pub action: Option<action::Settings>,
    timeout: Option<Period>,
    grace: Option<Period>,
    autostart: Option<Autostart>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "true, or a list of instances such as [{ args = [42] }, { kwargs = { site = \"a\" } }]")]
enum Autostart {
    Plain(bool),
    Each(Vec<Arguments>),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Arguments {
    args: Vec<Value>,
    kwargs: Map<String, Value>,
}

impl Settings {
    /// Checks that it is of one kind, and has only that kind's keys. `in_rust` says that the program registers its name.
    pub(super) fn check(&self, in_rust: bool) -> Result<()> {
        let (command, websocket, poll) = (self.command.is_some(), self.websocket.is_some(), self.poll.is_some());
        let kinds = [command, websocket, poll, self.source.is_some(), in_rust].into_iter().filter(|kind| *kind).count();
        ensure!(
            kinds == 1,
            "it needs exactly one of `command`, `websocket`, `poll`, `source`, or a Rust type that the program registers"
        );
        ensure!(self.command.as_ref().is_none_or(|command| !command.is_empty()), "the command is empty");
        ensure!(websocket || (self.send.is_empty() && self.ping.is_none()), "`send` and `ping` are for a websocket");
        ensure!(self.source.is_none() || self.action.is_none(), "a source's `action` goes in its own table");
        ensure!(poll || self.interval.is_none(), "`interval` is for a poll");
        ensure!(
            websocket || poll || (self.headers.is_empty() && self.stall.is_none()),
            "`headers` and `stall` are for a websocket or a poll"
        );
        ensure!(self.ping.is_none_or(|ping| ping.0 < self.stall()), "`ping` must be shorter than `stall`");
        Ok(())
    }

    pub(super) fn autostart(&self, name: &str) -> Vec<Instance> {
        let each = match &self.autostart {
            Some(Autostart::Plain(true)) => vec![Arguments::default()],
            Some(Autostart::Each(each)) => each.clone(),
            Some(Autostart::Plain(false)) | None => Vec::new(),
        };
        each.into_iter().map(|Arguments { args, kwargs }| Instance { name: name.into(), args, kwargs }).collect()
    }

    pub(super) fn stall(&self) -> Duration {
        self.stall.map_or(Duration::from_secs(60), |period| period.0)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.map_or(action::TIMEOUT, |period| period.0)
    }

    pub(super) fn grace(&self) -> Duration {
        self.grace.map_or(Duration::from_secs(5), |period| period.0)
    }
}
