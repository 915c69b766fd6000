//! What to do with a message, whichever role it came through.
//!
//! An action makes one attempt and gives a verdict. Retrying and parking belong to the role.

mod command;
mod feed;
mod handler;
mod message;
mod publish;
mod template;
mod webhook;

use std::{fmt::Display, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
pub use handler::Handlers;
pub use message::Message;
use serde::{Deserialize, de::IgnoredAny};
pub use template::{Expression, Template, Text, Url};
use tokio_util::sync::CancellationToken;

use crate::{amqp::Publisher, feed::Feed, model::Invalid};

/// How long an attempt may take, unless its settings say otherwise.
pub const TIMEOUT: Duration = Duration::from_secs(15);

/// How an attempt ended.
pub type Verdict = Result<(), Failure>;

/// Why an attempt failed. `?` on any error makes one that is worth retrying, unless the error is [`Invalid`].
#[derive(Debug, Clone)]
pub struct Failure {
    /// For people.
    pub reason: String,
    /// The least time to wait before a retry, or `None` if no retry can succeed.
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// A failure that no retry can mend.
    pub fn permanent(reason: impl Display) -> Self {
        Self { reason: format!("{reason:#}"), retry_after: None }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self { reason: format!("{error:#}"), retry_after: (!error.is::<Invalid>()).then_some(Duration::ZERO) }
    }
}

/// An `action` table in the settings. It has exactly one key.
#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct Settings(Choice);

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Feed(feed::Mapping),
    Publish(Text),
    Webhook(webhook::Settings),
    Command(Vec<Text>),
    Handler(String),
}

/// What actions work with. Each part is needed only if some action uses it.
#[derive(Clone, Default)]
pub struct Tools {
    /// For `feed`.
    pub feed: Option<Feed>,
    /// For `publish`.
    pub publisher: Option<Publisher>,
    /// For `handler`.
    pub handlers: Handlers,
}

impl Settings {
    /// Whether it writes to the feeds. That action alone takes many messages at once.
    pub fn is_feed(&self) -> bool {
        matches!(self.0, Choice::Feed(_))
    }

    /// Finds what would keep it from being built.
    pub fn check(&self, handlers: &Handlers, has_broker: bool) -> Result<()> {
        match &self.0 {
            Choice::Feed(_) => {}
            Choice::Publish(_) => ensure!(has_broker, NO_BROKER),
            Choice::Webhook(webhook) => drop(webhook.key()?),
            Choice::Command(arguments) => ensure!(!arguments.is_empty(), "the command is empty"),
            Choice::Handler(name) => drop(handlers.get(name)?),
        }
        Ok(())
    }

    /// The action, with a `timeout` on each attempt.
    pub fn build(&self, tools: &Tools, timeout: Duration) -> Result<Action> {
        let kind = match &self.0 {
            Choice::Feed(mapping) => {
                return Ok(Action(Performer::Feed(
                    mapping.clone(),
                    tools.feed.clone().context("the feeds are not open")?,
                )));
            }
            Choice::Publish(key) => Single::Publish(key.clone(), tools.publisher.clone().context(NO_BROKER)?),
            Choice::Webhook(settings) => Single::Webhook(Box::new(webhook::Webhook::new(settings)?)),
            Choice::Command(arguments) => Single::Command(arguments.clone()),
            Choice::Handler(name) => Single::Handler(tools.handlers.get(name)?),
        };
        Ok(Action(Performer::Single(kind, timeout)))
    }
}

const NO_BROKER: &str = "the `publish` action needs AMQP_HOST";

/// An action that is ready to run.
pub struct Action(Performer);

enum Performer {
    Feed(feed::Mapping, Feed),
    Single(Single, Duration),
}

enum Single {
    Publish(Text, Publisher),
    Webhook(Box<webhook::Webhook>),
    Command(Vec<Text>),
    Handler(handler::Handler),
}

impl Action {
    /// The most messages that are worth giving to one call of [`Action::perform`].
    pub fn appetite(&self) -> usize {
        if matches!(self.0, Performer::Feed(..)) { 1000 } else { 1 }
    }

    /// Makes one attempt at each message, in order. `None` means that `stop` came while it waited for the feed store.
    pub async fn perform(&self, messages: &[Arc<Message>], stop: &CancellationToken) -> Option<Vec<Verdict>> {
        let (action, timeout) = match &self.0 {
            Performer::Feed(mapping, feed) => return Box::pin(mapping.perform(feed, messages, stop)).await,
            Performer::Single(action, timeout) => (action, *timeout),
        };
        let mut verdicts = Vec::with_capacity(messages.len());
        for message in messages {
            let verdict = tokio::time::timeout(timeout, action.perform(message)).await;
            verdicts.push(verdict.unwrap_or_else(|_| Err(anyhow!("it took over the timeout of {timeout:?}").into())));
        }
        Some(verdicts)
    }
}

impl Single {
    async fn perform(&self, message: &Arc<Message>) -> Verdict {
        let is_json = || message.payload::<IgnoredAny>();
        match self {
            Self::Handler(handler) => handler(message.clone()).await,
            Self::Publish(key, publisher) => {
                is_json().map(|_| Box::pin(publish::perform(key, publisher, message)))?.await
            }
            Self::Webhook(webhook) => is_json().map(|_| Box::pin(webhook.perform(message)))?.await,
            Self::Command(arguments) => is_json().map(|_| Box::pin(command::perform(arguments, message)))?.await,
        }
    }
}
