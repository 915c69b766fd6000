//! A `[subscriber.NAME]` table.

use std::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    action::{self, Expression, Handlers},
    amqp::{self, Broker, Queues},
    runtime::setting::Period,
};

/// RabbitMQ closes a consumer that holds a message for 30 minutes.
const LONGEST_HOLD: Duration = Duration::from_secs(25 * 60);
/// The longest wait that a webhook's `Retry-After` can ask for.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// One subscriber. `docs/listen.md` explains each key.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub(super) subscribes_to: Patterns,
    pub(super) exchange: Option<String>,
    queue: Option<String>,
    pub(super) when: Option<Expression>,
    /// What it does with a message.
    pub action: action::Settings,
    pub(super) order_by: Option<Expression>,
    ordered: Option<bool>,
    concurrency: Option<NonZeroU16>,
    prefetch: Option<NonZeroU16>,
    attempts: Option<NonZeroU32>,
    retry_delay: Option<Period>,
    max_retry_delay: Option<Period>,
    timeout: Option<Period>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a topic pattern such as \"user.*\", or a list of them")]
pub(super) enum Patterns {
    Many(Vec<String>),
    Bare(String),
}

impl Patterns {
    pub fn all(&self) -> &[String] {
        match self {
            Self::Many(patterns) => patterns,
            Self::Bare(pattern) => std::slice::from_ref(pattern),
        }
    }
}

impl Settings {
    /// Its queues, given its name.
    pub fn queues(&self, broker: &Broker, name: &str) -> Result<Queues> {
        Queues::new(broker, name, self.queue.as_deref())
    }

    /// Finds what would keep it from running.
    pub fn check(&self, name: &str, broker: Option<&Broker>, handlers: &Handlers) -> Result<()> {
        // With a dot in it, one subscriber's queue could be another's parked queue.
        ensure!(!name.is_empty() && !name.contains('.'), "a subscriber's name cannot be empty or hold a dot");
        ensure!(!self.subscribes_to.all().is_empty(), "`subscribes_to` is empty");
        for text in self.subscribes_to.all().iter().chain(&self.exchange) {
            amqp::short("a pattern or an exchange's name", text)?;
        }
        ensure!(self.order_by.is_none() || self.ordered != Some(false), "`order_by` contradicts `ordered = false`");
        if self.is_ordered() && !self.action.is_feed() {
            let mut hold = self.timeout();
            for attempt in 1..self.attempts() {
                hold += self.delay(attempt, Duration::ZERO) + self.timeout();
                ensure!(
                    hold <= LONGEST_HOLD,
                    "an ordered subscriber retries in place, and RabbitMQ lets it hold a message for 30 minutes; \
                     lower `attempts`, `max_retry_delay` or `timeout` so that they add up to 25"
                );
            }
        }
        broker.map(|broker| self.queues(broker, name)).transpose()?;
        self.action.check(handlers, true)
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.ordered.unwrap_or(self.order_by.is_some() || self.action.is_feed())
    }

    pub(super) fn concurrency(&self) -> u16 {
        self.concurrency.map_or(if self.action.is_feed() { 1000 } else { 16 }, NonZeroU16::get)
    }

    /// Enough to keep it busy. More would only keep work from other processes, and hold it longer.
    pub(super) fn prefetch(&self) -> u16 {
        let one_at_a_time = self.is_ordered() && self.order_by.is_none() && !self.action.is_feed();
        // The broker's patience also runs while a message waits for its turn.
        let turns = LONGEST_HOLD.div_duration_f32(self.timeout()).clamp(1.0, 32.0) as u16;
        let enough = if one_at_a_time {
            turns
        } else {
            self.concurrency().saturating_mul(turns.min(16)).min(2000).max(self.concurrency())
        };
        self.prefetch.map_or(enough, NonZeroU16::get)
    }

    pub(super) fn attempts(&self) -> u32 {
        self.attempts.map_or(10, NonZeroU32::get)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.map_or(action::TIMEOUT, |period| period.0)
    }

    /// The wait after failed attempt number `attempt`. It doubles, and goes on doubling until it is `at_least`, so a
    /// subscriber has only a few distinct delays and a queue for each.
    pub(super) fn delay(&self, attempt: u32, at_least: Duration) -> Duration {
        let first = self.retry_delay.map_or(Duration::from_secs(1), |period| period.0).max(Duration::from_millis(1));
        let longest = self.max_retry_delay.map_or(Duration::from_secs(300).max(first), |period| period.0);
        let mut delay = first.saturating_mul(2u32.saturating_pow(attempt - 1)).min(longest);
        while delay < at_least.min(if self.is_ordered() { LONGEST_HOLD / 2 } else { LONGEST_WAIT }) {
            delay *= 2;
        }
        delay
    }

    /// Whether waiting `delay` more, in place, would outlast the broker's patience.
    pub(super) fn would_overstay(&self, held: Duration, delay: Duration) -> bool {
        held + delay + self.timeout() > LONGEST_HOLD
    }
}
