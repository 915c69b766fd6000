//! The queues of one subscriber: where it reads, where its retries wait, and where its failures are parked.

use std::time::Duration;

use anyhow::{Result, anyhow};
use lapin::{
    Connection, ErrorKind,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{Broker, short};

const DELIVERY_LIMIT: &str = "x-delivery-limit";

/// A subscriber's queues, by name.
#[derive(Debug, Clone)]
pub struct Queues {
    /// The subscriber's name.
    pub subscriber: String,
    /// The one that it reads.
    pub main: ShortString,
    /// Whether the settings name that queue, which may then exist already with any arguments.
    pub adopted: bool,
    /// The one that holds what it gave up on.
    pub parked: ShortString,
    stem: String,
}

impl Queues {
    /// Names them after the application's exchange and the subscriber.
    pub fn new(broker: &Broker, subscriber: &str, adopted: Option<&str>) -> Result<Self> {
        let stem = format!("{}.{subscriber}", broker.exchange);
        short("a retry queue's name", &format!("{stem}.retry.{}ms", u64::MAX))?;
        let (main, parked) = (short("the queue's name", adopted.unwrap_or(&stem))?, format!("{stem}.parked").into());
        Ok(Self { subscriber: subscriber.into(), main, adopted: adopted.is_some(), parked, stem })
    }

    /// Declares the main queue. With `ordered`, the broker gives it to one consumer at a time.
    pub async fn declare_main(&self, connection: &Connection, ordered: bool) -> Result<()> {
        if self.adopted && length(connection, &self.main).await?.is_some() {
            return Ok(());
        }
        let single = ordered.then_some(("x-single-active-consumer", AMQPValue::Boolean(true)));
        declare(connection, &self.main, single).await
    }

    /// How many consumers the main queue has.
    pub async fn consumers(&self, connection: &Connection) -> Result<u32> {
        Ok(inspect(connection, &self.main).await?.map_or(0, |queue| queue.consumer_count()))
    }

    /// The queue in which a retry waits for `delay`, or the parked one. Each delay has its own, because a message
    /// expires only at the head of its queue.
    pub fn holding(&self, delay: Option<Duration>) -> ShortString {
        delay.map_or_else(|| self.parked.clone(), |delay| format!("{}.retry.{}ms", self.stem, delay.as_millis()).into())
    }

    /// Declares that queue.
    pub async fn declare_holding(&self, connection: &Connection, delay: Option<Duration>) -> Result<()> {
        let text = |text: &str| AMQPValue::LongString(text.into());
        let back_to_main = delay.map(|delay| {
            [
                ("x-message-ttl", AMQPValue::LongLongInt(delay.as_millis() as i64)),
                ("x-dead-letter-exchange", text("")),
                ("x-dead-letter-routing-key", text(self.main.as_str())),
                // Without both of these, the broker may lose a message on its way back.
                ("x-dead-letter-strategy", text("at-least-once")),
                ("x-overflow", text("reject-publish")),
            ]
        });
        declare(connection, &self.holding(delay), back_to_main.into_iter().flatten()).await
    }
}

/// What is in a subscriber's queues.
#[derive(Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Depth {
    /// The subscriber.
    pub name: String,
    /// Messages that wait for a consumer. Those in a consumer's hands, or waiting for a retry, are not counted.
    pub backlog: u32,
    /// Processes that consume its queue.
    pub consumers: u32,
    /// Messages that it gave up on.
    pub parked: u32,
}

impl Depth {
    /// That of each subscriber.
    pub async fn of(broker: &Broker, subscribers: &[Queues]) -> Result<Vec<Self>> {
        let (connection, mut depths) = (broker.connect("console").await?, Vec::new());
        for queues in subscribers {
            let main = inspect(&connection, &queues.main).await?;
            let (backlog, consumers) = main.map_or((0, 0), |queue| (queue.message_count(), queue.consumer_count()));
            let parked = length(&connection, &queues.parked).await?.unwrap_or(0);
            depths.push(Self { name: queues.subscriber.clone(), backlog, consumers, parked });
        }
        connection.close(200, "".into()).await?;
        Ok(depths)
    }
}

/// A durable quorum queue that never drops a message for being delivered too often: attempts are counted in a header.
async fn declare(
    connection: &Connection,
    name: &ShortString,
    more: impl IntoIterator<Item = (&str, AMQPValue)>,
) -> Result<()> {
    let mut arguments = FieldTable::default();
    let quorum = ("x-queue-type", AMQPValue::LongString("quorum".into()));
    more.into_iter().chain([quorum]).for_each(|(name, value)| _ = arguments.insert(name.into(), value));
    let attempt = async |deliveries: i32| {
        let mut arguments = arguments.clone();
        arguments.insert(DELIVERY_LIMIT.into(), AMQPValue::LongInt(deliveries));
        // A refusal closes its channel, so each declaration has one of its own.
        let channel = connection.create_channel().await?;
        channel.queue_declare(name.clone(), QueueDeclareOptions::durable(), arguments).await?;
        channel.close(200, "".into()).await
    };
    // Only RabbitMQ 4 takes -1 for no limit: 3 would drop whatever is delivered twice. A queue that has it keeps it.
    let declared = match attempt(i32::MAX).await {
        Err(error) if error.to_string().contains(DELIVERY_LIMIT) => attempt(-1).await,
        declared => declared,
    };
    declared.map_err(|error| {
        let differs = is(&error, AMQPSoftError::PRECONDITIONFAILED);
        let advice =
            if differs { "; let it drain and delete it, or keep it as it is with `queue = \"…\"`" } else { "" };
        anyhow!("cannot declare the queue {name}: {error}{advice}")
    })
}

/// The messages that are ready in a queue, if it exists.
pub(super) async fn length(connection: &Connection, name: &ShortString) -> Result<Option<u32>> {
    Ok(inspect(connection, name).await?.map(|queue| queue.message_count()))
}

async fn inspect(connection: &Connection, name: &ShortString) -> Result<Option<lapin::Queue>> {
    let channel = connection.create_channel().await?;
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    match channel.queue_declare(name.clone(), passive, FieldTable::default()).await {
        Ok(queue) => Ok(channel.close(200, "".into()).await.map(|()| Some(queue))?),
        Err(error) if is(&error, AMQPSoftError::NOTFOUND) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn is(error: &lapin::Error, code: AMQPSoftError) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(error) if *error.kind() == AMQPErrorKind::Soft(code))
}
