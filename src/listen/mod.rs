//! Declarative subscribers on RabbitMQ.
//!
//! A message is acknowledged only once its action has succeeded, or the broker has confirmed a copy in a retry queue
//! or the parked one. Each queue has its own connection, so one subscriber's trouble holds up no other.

mod acks;
mod relay;
mod session;
mod settings;
mod subscriber;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use lapin::{Channel, Connection, Consumer, options::BasicConsumeOptions};
pub use relay::Relay;
use session::Session;
pub use settings::Settings;
use subscriber::{Link, Subscriber};
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    action::Tools,
    amqp::{self, Broker, Publisher, Queues},
    runtime::{Backoff, Check, Health},
};

/// Subscribers by name.
pub type Subscribers = BTreeMap<String, Settings>;

/// Runs `subscribers` until `stop`, then finishes the attempts in hand.
pub async fn run(
    subscribers: &Subscribers,
    broker: &Broker,
    tools: &Tools,
    health: &Health,
    stop: CancellationToken,
) -> Result<()> {
    ensure!(!subscribers.is_empty(), "the settings have no [subscriber.NAME] table; docs/listen.md shows one");
    let publisher = Publisher::new(broker);
    let built = subscribers.iter().map(|(name, settings)| {
        Subscriber::new(name, settings, broker, tools, &publisher)
            .map(Arc::new)
            .with_context(|| format!("subscriber {name}"))
    });
    let by_queue =
        built.process_results(|built| built.into_group_map_by(|subscriber| subscriber.queues.main.to_string()))?;
    let consume = |(queue, subscribers)| {
        consume(subscribers, broker.clone(), health.check(format!("queue {queue}")), stop.clone())
    };
    let consumers: JoinSet<_> = by_queue.into_iter().map(consume).collect();
    health.started();
    consumers.join_all().await;
    Ok(())
}

/// Keeps a consumer on the queue that `subscribers` share.
async fn consume(subscribers: Vec<Arc<Subscriber>>, broker: Broker, check: Check, stop: CancellationToken) {
    let prefetch = subscribers.iter().map(|subscriber| subscriber.settings.prefetch()).max().unwrap_or(1);
    let mut backoff = Backoff::reconnect();
    while let Some(opened) =
        stop.run_until_cancelled(check.within(Duration::from_secs(600), open(&subscribers, &broker, prefetch))).await
    {
        match opened {
            Ok(Some((connection, channel, deliveries))) => {
                check.pass();
                let began = Instant::now();
                tracing::info!(queue = %subscribers[0].queues.main, prefetch, "consuming");
                let session = Session::new(&subscribers, Link { connection, stop: stop.child_token() });
                session.run(&channel, deliveries, prefetch, &check).await.unwrap_or_else(|error| check.fail(error));
                // One that ends at once, as on a message that cannot be read, would end at once again.
                if began.elapsed() > Duration::from_secs(1) {
                    backoff.reset();
                }
            }
            Ok(None) => {
                check.pass();
                if backoff.is_fresh() {
                    tracing::info!(queue = %subscribers[0].queues.main, "standing by, as another consumer has the queue");
                }
            }
            Err(error) => check.fail(error),
        }
        stop.run_until_cancelled(backoff.wait()).await;
    }
}

/// Declares and binds everything, and starts consuming. `None` means that another process has the queue to itself.
async fn open(
    subscribers: &[Arc<Subscriber>],
    broker: &Broker,
    prefetch: u16,
) -> Result<Option<(Connection, Channel, Consumer)>> {
    let (queues, ordered) =
        (&subscribers[0].queues, subscribers.iter().any(|subscriber| subscriber.settings.is_ordered()));
    let connection = broker.connect(queues.main.as_str()).await?;
    queues.declare_main(&connection, ordered).await?;
    let channel = connection.create_channel().await?;
    for subscriber in subscribers {
        amqp::declare_exchange(&channel, &subscriber.exchange).await?;
        for pattern in subscriber.settings.subscribes_to.all() {
            let (queue, exchange) = (queues.main.clone(), subscriber.exchange.clone());
            channel
                .queue_bind(queue, exchange, amqp::short("a pattern", pattern)?, Default::default(), Default::default())
                .await?;
        }
    }
    // A queue that we did not declare may lack a single active consumer. On a classic one, `exclusive` does the same.
    let exclusive = ordered && queues.adopted;
    let was_free = exclusive && queues.consumers(&connection).await? == 0;
    let consumer = match attach(&connection, queues, prefetch, exclusive).await? {
        // Nobody has it, so it refuses because it has a single active consumer after all.
        None if was_free && queues.consumers(&connection).await? == 0 => {
            attach(&connection, queues, prefetch, false).await?
        }
        consumer => consumer,
    };
    Ok(consumer.map(|(channel, deliveries)| (connection, channel, deliveries)))
}

/// Starts a consumer, unless the queue refuses on the grounds of exclusive use.
async fn attach(
    connection: &Connection,
    queues: &Queues,
    prefetch: u16,
    exclusive: bool,
) -> Result<Option<(Channel, Consumer)>> {
    let (channel, options) =
        (connection.create_channel().await?, BasicConsumeOptions { exclusive, ..Default::default() });
    channel.basic_qos(prefetch, Default::default()).await?;
    match channel.basic_consume(queues.main.clone(), "".into(), options, Default::default()).await {
        Ok(deliveries) => Ok(Some((channel, deliveries))),
        Err(error) if error.to_string().contains("in exclusive use") => Ok(None),
        Err(error) => Err(error.into()),
    }
}
