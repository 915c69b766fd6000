//! Messages on their way out and in, and the headers that carry a message's history through retries and parking.

use anyhow::{Result, ensure};
use bytes::Bytes;
use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use serde_json::{Map, Value};

use super::short;
use crate::model::{Time, limits::BODY_BYTES};

/// The header on the feed's changes. It names the exchange that they were relayed to.
pub const RELAYED: &str = "x-platform-relay";
const PERSISTENT: u8 = 2;
const OURS: &str = "platform-";
const SUBSCRIBER: &str = "platform-subscriber";
const EXCHANGE: &str = "platform-exchange";
const ROUTING_KEY: &str = "platform-routing-key";
const ATTEMPTS: &str = "platform-attempts";
const REASON: &str = "platform-reason";
const FAILED_AT: &str = "platform-failed-at";
/// What the broker adds on the way through a retry queue. Sent back to it, they could look like a dead-letter cycle.
const BROKERS: [&str; 5] = ["x-death", "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count"];

/// A message to publish.
#[derive(Debug, Clone)]
pub struct Outgoing {
    /// `None` is the application's own exchange.
    pub(super) exchange: Option<ShortString>,
    pub(super) routing_key: ShortString,
    pub(super) body: Bytes,
    pub(super) properties: BasicProperties,
}

impl Outgoing {
    /// A persistent message of JSON text, with a new id.
    pub fn new(routing_key: &str, json: impl Into<Bytes>) -> Result<Self> {
        let body = json.into();
        ensure!(body.len() <= BODY_BYTES, "the message is over the limit of {} MB", BODY_BYTES >> 20);
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into())
            .with_message_id(new_id());
        Ok(Self { exchange: None, routing_key: short("the routing key", routing_key)?, body, properties })
    }

    /// The same message with an id that is the same each time that it is sent.
    pub fn with_id(self, id: &str) -> Result<Self> {
        Ok(Self { properties: self.properties.with_message_id(short("the id", id)?), ..self })
    }

    /// The same message with one more header.
    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self> {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        headers.insert(short("a header's name", name)?, text(value));
        self.properties = self.properties.with_headers(headers);
        Ok(self)
    }
}

/// A message from a queue, as it was first published.
#[derive(Debug, Clone)]
pub struct Received {
    /// Its body.
    pub body: Bytes,
    /// Where it was published.
    pub exchange: String,
    /// Its routing key there.
    pub routing_key: String,
    /// The one subscriber that it is for, if it is a retry or a replay.
    pub subscriber: Option<String>,
    /// How many attempts at it have failed.
    pub attempts: u32,
    properties: BasicProperties,
}

impl From<Delivery> for Received {
    fn from(Delivery { data, exchange, routing_key, properties, .. }: Delivery) -> Self {
        let properties =
            if properties.message_id().is_some() { properties } else { properties.with_message_id(new_id()) };
        let (body, exchange, routing_key) = (data.into(), exchange.to_string(), routing_key.to_string());
        let mut message = Self { body, exchange, routing_key, subscriber: None, attempts: 0, properties };
        // Retries and replays come straight to the queue. On anything else, these headers are not ours.
        if message.exchange.is_empty()
            && let Some(subscriber) = message.header(SUBSCRIBER)
        {
            message.subscriber = Some(subscriber);
            message.exchange = message.header(EXCHANGE).unwrap_or_default();
            message.routing_key = message.header(ROUTING_KEY).unwrap_or_default();
            message.attempts = message.header(ATTEMPTS).and_then(|attempts| attempts.parse().ok()).unwrap_or(0);
        }
        message
    }
}

impl Received {
    /// Its id. A message that came without one is given one, which it keeps through retries.
    pub fn id(&self) -> &str {
        self.properties.message_id().as_ref().map_or("", ShortString::as_str)
    }

    /// The headers that its publisher set.
    pub fn headers(&self) -> Map<String, Value> {
        self.kept_headers()
            .filter(|(name, _)| !name.as_str().starts_with(OURS))
            .map(|(name, value)| (name.to_string(), json(value)))
            .collect()
    }

    /// Why and when its last attempt failed.
    pub fn failure(&self) -> (Option<String>, Option<String>) {
        (self.header(REASON), self.header(FAILED_AT))
    }

    /// A copy for `queue` that only `subscriber` will take, after `attempts` that ended in `reason`.
    pub fn forward(&self, queue: &ShortString, subscriber: &str, attempts: u32, reason: &str) -> Outgoing {
        let (mut headers, old) = (FieldTable::default(), &self.properties);
        for (name, value) in self.kept_headers() {
            // The broker would route a copy by `CC`.
            headers.insert(if name.as_str() == "CC" { "platform-cc".into() } else { name.clone() }, value.clone());
        }
        // All headers must fit in one frame.
        let (attempts, reason, now) = (attempts.to_string(), format!("{reason:.1000}"), Time::now().to_string());
        let history = [(SUBSCRIBER, subscriber), (EXCHANGE, &self.exchange), (ROUTING_KEY, &self.routing_key)];
        // As properties, `expiration` would delete the copy, and the broker would refuse another login's `user_id`.
        let moved = [("platform-expiration", old.expiration()), ("platform-user-id", old.user_id())];
        (history.into_iter().chain([(ATTEMPTS, &*attempts), (REASON, &reason), (FAILED_AT, &now)]))
            .chain(moved.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.as_str()))))
            .for_each(|(name, value)| _ = headers.insert(name.into(), text(value)));

        let copied: [(_, fn(_, _) -> _); 7] = [
            (old.content_type(), BasicProperties::with_content_type),
            (old.content_encoding(), BasicProperties::with_content_encoding),
            (old.correlation_id(), BasicProperties::with_correlation_id),
            (old.reply_to(), BasicProperties::with_reply_to),
            (old.message_id(), BasicProperties::with_message_id),
            (old.kind(), BasicProperties::with_type),
            (old.app_id(), BasicProperties::with_app_id),
        ];
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
        let properties =
            copied.into_iter().fold(properties, |properties, (value, set)| value.iter().cloned().fold(properties, set));
        let properties = old.timestamp().iter().copied().fold(properties, BasicProperties::with_timestamp);
        let properties = old.priority().iter().copied().fold(properties, BasicProperties::with_priority);
        Outgoing { exchange: Some("".into()), routing_key: queue.clone(), body: self.body.clone(), properties }
    }

    fn kept_headers(&self) -> impl Iterator<Item = (&ShortString, &AMQPValue)> {
        let headers = self.properties.headers().iter().flat_map(FieldTable::inner);
        headers.filter(|(name, _)| !BROKERS.iter().any(|prefix| name.as_str().starts_with(prefix)))
    }

    fn header(&self, name: &str) -> Option<String> {
        Some(self.properties.headers().as_ref()?.inner().get(name)?.as_long_string()?.to_string())
    }
}

fn new_id() -> ShortString {
    uuid::Uuid::now_v7().to_string().into()
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongString(text) => text.to_string().into(),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(json).collect(),
        AMQPValue::FieldTable(fields) => {
            fields.inner().iter().map(|(name, value)| (name.to_string(), json(value))).collect()
        }
        // The rest serialize as `{"Type": value}`.
        other => serde_json::to_value(other)
            .ok()
            .and_then(|tagged| tagged.as_object()?.values().next().cloned())
            .unwrap_or_default(),
    }
}
