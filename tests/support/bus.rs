//! A site with an exchange of its own on a real RabbitMQ, and a plain client to look at it with.

use std::ops::{Deref, DerefMut};

use event_platform::amqp::{Publisher, Routed};
use futures::{StreamExt, stream};
use lapin::{Channel, Connection, Queue, options::QueueDeclareOptions};
use serde_json::Value;

use super::{Process, Site, eventually, server_url, unique};

pub struct Bus {
    site: Site,
    pub exchange: String,
    pub url: String,
}

impl Bus {
    /// On the shared broker, with `settings` as its file.
    pub fn new(settings: &str) -> Self {
        Self::on(&server_url("AMQP_HOST"), settings)
    }

    pub fn on(url: &str, settings: &str) -> Self {
        Self::at(Site::embedded(), url, settings)
    }

    pub fn at(mut site: Site, url: &str, settings: &str) -> Self {
        let exchange = unique("test");
        site.set("AMQP_HOST", url);
        site.set("EXCHANGE_NAME", &exchange);
        site.write("platform.toml", settings.replace("EXCHANGE", &exchange));
        Self { site, exchange, url: url.into() }
    }

    /// `platform listen`, once it is ready.
    pub async fn listen(&self) -> Process {
        let mut listener = self.start("listen", &[]);
        listener.becomes(200).await;
        listener
    }

    pub fn publisher(&self) -> Publisher {
        Publisher::new(&self.settings(&[]).broker().unwrap())
    }

    /// Publishes in order.
    pub async fn publish(&self, messages: impl IntoIterator<Item = (&str, Value)>) {
        let publisher = self.publisher();
        let confirmations =
            stream::iter(messages).map(async |(key, payload)| publisher.publish(key, &payload).await.unwrap());
        confirmations.buffered(1000).for_each(async |routed| assert_eq!(routed, Routed::Queued)).await;
    }

    pub async fn channel(&self) -> (Connection, Channel) {
        let connection = Connection::connect(&self.url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        (connection, channel)
    }

    /// What the broker says of the queue that is named `suffix` after the exchange.
    pub async fn queue(&self, suffix: &str) -> Queue {
        let (_connection, channel) = self.channel().await;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        channel.queue_declare(format!("{}.{suffix}", self.exchange).into(), passive, Default::default()).await.unwrap()
    }

    /// Waits until `subscriber` has parked `count` messages, and returns them.
    pub async fn parked(&self, subscriber: &str, count: usize) -> Vec<Value> {
        let mut messages = Vec::new();
        eventually(&format!("{subscriber} had {count} parked"), async || {
            let listed = self.run(&format!("listen parked {subscriber} --json")).await.ok();
            messages =
                serde_json::from_value(serde_json::from_str::<Value>(&listed).unwrap()[0]["messages"].take()).unwrap();
            messages.len() == count
        })
        .await;
        messages
    }
}

impl Deref for Bus {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Bus {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

/// Deletes the queues that its subscribers can have made, given that tests retry after 50 ms doubled some times.
impl Drop for Bus {
    fn drop(&mut self) {
        let settings =
            std::fs::read_to_string(self.path("platform.toml")).unwrap().parse::<toml::Table>().unwrap_or_default();
        let names = settings.get("subscriber").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys);
        let suffixes = || {
            (0..12).map(|doublings| format!(".retry.{}ms", 50 << doublings)).chain([String::new(), ".parked".into()])
        };
        let queues = names
            .map(String::as_str)
            .chain(["old"])
            .flat_map(|name| suffixes().map(move |suffix| format!("{name}{suffix}")));
        let (queues, exchange, url) = (queues.collect::<Vec<_>>(), &self.exchange, &self.url);
        let delete = async move {
            let connection = Connection::connect(url, Default::default()).await?;
            let channel = connection.create_channel().await?;
            for queue in queues {
                channel.queue_delete(format!("{exchange}.{queue}").into(), Default::default()).await?;
            }
            channel.exchange_delete(exchange.as_str().into(), Default::default()).await
        };
        std::thread::scope(|scope| drop(scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(delete))));
    }
}
