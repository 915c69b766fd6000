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
pub use template::{Expression, Headers, Template, Text, Url};
use tokio_util::sync::CancellationToken;

use crate::{amqp::Publisher, feed::Feed, model::Invalid, runtime::Backoff};

/// How long an attempt may take, unless its settings say otherwise.
pub const TIMEOUT: Duration = Duration::from_secs(15);

/// Attempts at one message, in place.
const ATTEMPTS: usize = 8;
const STOPPED: &str = "it was stopped while its action was failing";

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

    /// Whether it is `feed = true`.
    pub fn is_plain_feed(&self) -> bool {
        matches!(self.0, Choice::Feed(feed::Mapping::Itself))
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

    /// For a role that has no queue to put a failure in: retries in place, and skips what can never succeed.
    /// An action that takes many messages at once waits for its store by itself, so only a lone one is ever retried.
    pub async fn deliver(&self, messages: &[Arc<Message>], stop: &CancellationToken) -> Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        for attempt in 1.. {
            let (verdicts, mut wait) = (self.perform(messages, stop).await.context(STOPPED)?, None);
            for (message, verdict) in messages.iter().zip(verdicts) {
                let Err(Failure { reason, retry_after }) = verdict else { continue };
                if retry_after.is_none() {
                    metrics::counter!("platform_action_skipped_total", "from" => message.routing_key.clone())
                        .increment(1);
                    tracing::warn!(from = message.routing_key, reason, "skipped a message that can never succeed");
                }
                ensure!(retry_after.is_none() || attempt < ATTEMPTS, "its action failed {ATTEMPTS} times: {reason}");
                wait = wait.max(retry_after);
            }
            let Some(wait) = wait else { break };
            stop.run_until_cancelled(tokio::time::sleep(backoff.pause().max(wait))).await.context(STOPPED)?;
        }
        Ok(())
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
