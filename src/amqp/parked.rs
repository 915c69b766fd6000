//! Looking at a subscriber's parked messages, and sending them back to it.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use lapin::{Channel, options::BasicAckOptions};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Broker, Publisher, Queues, Received, Routed, queues::length};

/// Messages that a replay has in hand at once.
const STRIDE: u32 = 100;

/// What one subscriber has parked.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Parked {
    /// Its name.
    pub subscriber: String,
    /// How many there are in all.
    pub count: u32,
    /// The oldest of them.
    pub messages: Vec<ParkedMessage>,
}

/// A message that a subscriber gave up on.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct ParkedMessage {
    /// Its id.
    pub id: String,
    /// Its routing key when it was published.
    pub routing_key: String,
    /// How many attempts were made.
    pub attempts: u32,
    /// Why the last one failed.
    pub reason: Option<String>,
    /// When.
    pub failed_at: Option<String>,
    /// The headers that its publisher set.
    #[schema(value_type = Object)]
    pub headers: Map<String, Value>,
    /// Its body, as text.
    pub body: String,
    /// Its exact body, if that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

impl From<Received> for ParkedMessage {
    fn from(message: Received) -> Self {
        let (reason, failed_at) = message.failure();
        Self {
            id: message.id().into(),
            headers: message.headers(),
            body: String::from_utf8_lossy(&message.body).into(),
            body_base64: str::from_utf8(&message.body).is_err().then(|| BASE64_STANDARD.encode(&message.body)),
            routing_key: message.routing_key,
            attempts: message.attempts,
            reason,
            failed_at,
        }
    }
}

/// The oldest `limit` messages. They stay parked.
pub async fn list(broker: &Broker, queues: &Queues, limit: u32) -> Result<Parked> {
    let connection = broker.connect("parked").await?;
    let count = length(&connection, &queues.parked).await?.unwrap_or(0);
    let taken = take(&connection.create_channel().await?, queues, count.min(limit)).await?;
    // Closing puts back what was not acknowledged.
    connection.close(200, "".into()).await?;
    Ok(Parked {
        subscriber: queues.subscriber.clone(),
        count,
        messages: taken.into_iter().map(|(_, message)| message.into()).collect(),
    })
}

/// Gives the messages that are parked now to their subscriber alone, with all its attempts, and counts them.
pub async fn replay(broker: &Broker, queues: &Queues) -> Result<u32> {
    let (connection, publisher) = (broker.connect("replay").await?, Publisher::new(broker));
    let channel = connection.create_channel().await?;
    let (count, mut replayed) = (length(&connection, &queues.parked).await?.unwrap_or(0), 0);
    while let taken = take(&channel, queues, STRIDE.min(count - replayed)).await?
        && let Some((last, _)) = taken.last()
    {
        let copies =
            taken.iter().map(|(_, message)| publisher.send(message.forward(&queues.main, &queues.subscriber, 0, "")));
        let queued = try_join_all(copies).await?.iter().all(|routed| *routed == Routed::Queued);
        ensure!(queued, "there is no queue {}; start `platform listen`, and replay again", queues.main);
        channel.basic_ack(*last, BasicAckOptions { multiple: true }).await?;
        replayed += taken.len() as u32;
    }
    connection.close(200, "".into()).await?;
    Ok(replayed)
}

async fn take(channel: &Channel, queues: &Queues, most: u32) -> Result<Vec<(u64, Received)>> {
    let mut taken = Vec::new();
    while taken.len() < most as usize
        && let Some(message) = channel.basic_get(queues.parked.clone(), Default::default()).await?
    {
        taken.push((message.delivery.delivery_tag, message.delivery.into()));
    }
    Ok(taken)
}
