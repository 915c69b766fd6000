//! Confirmed publishing, on a connection of its own: a broker that is short of memory stops reading from those that
//! publish, and must still hear the acknowledgements of consumers.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::{FutureExt, StreamExt, stream::FuturesOrdered};
use lapin::{Channel, Confirmation, Connection, options::BasicPublishOptions, types::ShortString};
use serde::Serialize;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::unconstrained,
};

use super::{Broker, Outgoing, declare_exchange};

/// Messages that may await their confirmation, and as many again that may wait to be sent.
const WINDOW: usize = 1024;

/// Whether any queue took a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use = "a message that no queue took is gone"]
pub enum Routed {
    /// At least one queue has it safely.
    Queued,
    /// None is bound to its routing key, so the broker dropped it.
    Nowhere,
}

/// An application's own type, which announces itself as `<name>.create` and `<name>.update`.
pub trait Model: Serialize {
    /// The first word of its routing keys.
    const NAME: &str;
    /// The fields to publish. By default: all.
    const PROPERTIES: Option<&[&str]> = None;
}

/// Publishes persistent JSON messages. Clones share one connection, which is made when it is needed.
/// Messages go out in the order in which their calls are first polled.
#[derive(Clone)]
pub struct Publisher {
    queue: mpsc::Sender<Request>,
    timeout: Duration,
    closed: watch::Receiver<()>,
}

struct Request {
    message: Outgoing,
    reply: oneshot::Sender<Result<Routed>>,
}

impl Publisher {
    /// Must be called on a Tokio runtime.
    pub fn new(broker: &Broker) -> Self {
        let (queue, requests) = mpsc::channel(WINDOW);
        let (running, closed) = watch::channel(());
        tokio::spawn(run(broker.clone(), requests).map(|()| drop(running)));
        Self { queue, timeout: broker.timeout, closed }
    }

    /// For the last clone, before a program exits: waits until the connection is closed, or the broker logs it as lost.
    pub async fn close(self) {
        let Self { queue, timeout, mut closed } = self;
        drop(queue);
        let _either_way = tokio::time::timeout(timeout, closed.changed()).await;
    }

    /// Publishes `payload` on the application's exchange, and waits for the broker to confirm it.
    pub async fn publish(&self, routing_key: &str, payload: &impl Serialize) -> Result<Routed> {
        self.send(Outgoing::new(routing_key, serde_json::to_vec(payload)?)?).await
    }

    /// Publishes `<name>.create`.
    pub async fn created<M: Model>(&self, model: &M) -> Result<Routed> {
        self.publish(&format!("{}.create", M::NAME), &properties(model)?).await
    }

    /// Publishes `<name>.update`.
    pub async fn updated<M: Model>(&self, model: &M) -> Result<Routed> {
        self.publish(&format!("{}.update", M::NAME), &properties(model)?).await
    }

    /// Waits for the confirmation up to the deadline in the settings. After an error, the message may still arrive.
    pub async fn send(&self, message: Outgoing) -> Result<Routed> {
        let late = |_| {
            anyhow!("RabbitMQ did not confirm within {:?}; a memory or disk alarm may be blocking it", self.timeout)
        };
        tokio::time::timeout(self.timeout, self.send_patiently(message)).await.map_err(late)?
    }

    /// Waits for as long as the connection lives.
    pub async fn send_patiently(&self, message: Outgoing) -> Result<Routed> {
        let (reply, confirmation) = oneshot::channel();
        // Tokio makes a busy task yield and wakes its futures in another order, which would reorder their messages.
        unconstrained(self.queue.send(Request { message, reply })).await.ok().context("the publisher has stopped")?;
        confirmation.await.context("the publisher has stopped")?
    }
}

fn properties<M: Model>(model: &M) -> Result<serde_json::Value> {
    let all = serde_json::to_value(model)?;
    let pick = |name: &&str| {
        Ok((name.to_string(), all.get(name).with_context(|| format!("{} has no field {name}", M::NAME))?.clone()))
    };
    M::PROPERTIES.map_or_else(|| Ok(all.clone()), |names| names.iter().map(pick).collect())
}

async fn run(broker: Broker, mut requests: mpsc::Receiver<Request>) {
    let mut next = requests.recv().await;
    while let Some(first) = next {
        next = match connect(&broker).await {
            Ok((connection, channel)) => match pump(&broker, &channel, first, &mut requests).await {
                None => return drop(connection.close(200, "".into()).await),
                next => next,
            },
            Err(error) => {
                let waiting = [first].into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok()));
                waiting.for_each(|request| _ = request.reply.send(Err(anyhow!("{error:#}"))));
                requests.recv().await
            }
        };
    }
}

async fn connect(broker: &Broker) -> Result<(Connection, Channel)> {
    let connection = broker.connect("publisher").await?;
    let channel = connection.create_channel().await?;
    declare_exchange(&channel, &broker.exchange).await?;
    channel.confirm_select(Default::default()).await?;
    Ok((connection, channel))
}

/// Publishes until the channel fails, and returns the request that found it so.
async fn pump(
    broker: &Broker,
    channel: &Channel,
    first: Request,
    requests: &mut mpsc::Receiver<Request>,
) -> Option<Request> {
    let mut unconfirmed = FuturesOrdered::from_iter([publish(broker, channel, first)]);
    let mut returns = Returns::default();
    let next = loop {
        tokio::select! {
            biased;
            request = requests.recv(), if unconfirmed.len() < WINDOW => match request {
                Some(request) if request.reply.is_closed() => {}
                Some(request) if channel.status().connected() => unconfirmed.push_back(publish(broker, channel, request)),
                next => break next,
            },
            Some(confirmed) = unconfirmed.next() => returns.settle(confirmed),
        }
    };
    while let Some(confirmed) = unconfirmed.next().await {
        returns.settle(confirmed);
    }
    next
}

type Confirmed = (Request, lapin::Result<Confirmation>);

async fn publish(broker: &Broker, channel: &Channel, request: Request) -> Confirmed {
    let Outgoing { exchange, routing_key, body, properties } = &request.message;
    let exchange = exchange.as_ref().unwrap_or(&broker.exchange).clone();
    let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
    let confirmed = async {
        channel.basic_publish(exchange, routing_key.clone(), mandatory, body, properties.clone()).await?.await
    };
    let confirmation = confirmed.await;
    (request, confirmation)
}

/// The driver hands a returned message to whichever confirmation comes next, which may be an earlier message's. So
/// confirmations are settled in the order of publishing, and returns are matched by routing key and id.
#[derive(Default)]
struct Returns(Vec<(ShortString, Option<ShortString>)>);

impl Returns {
    fn settle(&mut self, (Request { message, reply }, confirmation): Confirmed) {
        let routed = confirmation
            .map_err(|error| anyhow!("RabbitMQ: {error}"))
            .and_then(|confirmation| self.judge(&message, confirmation));
        let outcome = match routed {
            Ok(Routed::Queued) => "queued",
            Ok(Routed::Nowhere) => "unroutable",
            Err(_) => "failed",
        };
        metrics::counter!("platform_amqp_published_total", "outcome" => outcome).increment(1);
        let _the_caller_may_be_gone = reply.send(routed);
    }

    fn judge(&mut self, message: &Outgoing, confirmation: Confirmation) -> Result<Routed> {
        let accepted = confirmation.is_ack();
        let returned = confirmation.take_message().map(|returned| returned.delivery);
        self.0.extend(returned.map(|returned| (returned.routing_key, returned.properties.message_id().clone())));
        let own =
            self.0.iter().position(|(key, id)| *key == message.routing_key && id == message.properties.message_id());
        match own.map(|index| self.0.remove(index)) {
            Some(_) => Ok(Routed::Nowhere),
            None if accepted => Ok(Routed::Queued),
            None => bail!("RabbitMQ refused the message; a queue may be full"),
        }
    }
}
