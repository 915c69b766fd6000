//! A queue's worth of messages, and the ways of filling and emptying the queue. Each gives messages a second.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use event_platform::{CancellationToken, action::Tools, amqp::Outgoing, listen, runtime::Health};
use futures::{StreamExt, stream};
use lapin::{
    BasicProperties,
    options::{BasicAckOptions, BasicPublishOptions},
};
use serde::de::IgnoredAny;

use crate::support::{Bus, Web, pause};

/// Unconfirmed messages, for every publisher here.
const WINDOW: usize = 1000;
/// What a handler gets by default, so the bare consumer has the same.
pub const PREFETCH: u16 = 256;
pub const FEED: &str = r#"action.feed.event = { key = "{{ message_id }}", timelines = ["u{{ payload.user }}"], data = { text = "{{ payload.text }}" } }"#;

pub fn webhook(web: &Web) -> String {
    format!("action.webhook = {{ url = '{}', secret = '{}' }}", web.url, "A".repeat(32))
}

/// A bus whose one subscriber has `action`, with its queue declared.
pub async fn bus(action: &str) -> Bus {
    let settings = |action: &str| format!("[subscriber.s]\nsubscribes_to = \"a\"\n{action}");
    let bus = Bus::new(&settings(if action.contains("handler") { "action.command = [\"true\"]" } else { action }));
    drop(bus.listen().await);
    bus.write("platform.toml", settings(action));
    bus
}

#[derive(Clone, Copy)]
pub struct Backlog {
    pub count: usize,
    /// In each message.
    pub bytes: usize,
}

impl Backlog {
    pub fn body(self, number: usize) -> String {
        format!(
            r#"{{"id":{},"user":{},"text":"{}"}}"#,
            1_000_000 + number,
            1000 + number % 1000,
            "x".repeat(self.bytes - 36)
        )
    }

    async fn timed(self, work: impl Future) -> f64 {
        let started = Instant::now();
        work.await;
        self.count as f64 / started.elapsed().as_secs_f64()
    }

    pub async fn publish(self, bus: &Bus) -> f64 {
        let publisher = bus.publisher();
        let send = async |number| publisher.send(Outgoing::new("a", self.body(number)).unwrap()).await.unwrap();
        self.timed(stream::iter(0..self.count).map(send).buffered(WINDOW).count()).await
    }

    pub async fn publish_bare(self, bus: &Bus) -> f64 {
        let (_connection, channel) = bus.channel().await;
        channel.confirm_select(Default::default()).await.unwrap();
        let send = async |number| {
            let (body, persistent) = (self.body(number), BasicProperties::default().with_delivery_mode(2));
            let sent = channel.basic_publish(
                bus.exchange.as_str().into(),
                "a".into(),
                BasicPublishOptions::default(),
                body.as_bytes(),
                persistent,
            );
            assert!(sent.await.unwrap().await.unwrap().is_ack());
        };
        self.timed(stream::iter(0..self.count).map(send).buffered(WINDOW).count()).await
    }

    /// Acknowledges after each quarter of `prefetch`.
    pub async fn consume_bare(self, bus: &Bus, prefetch: u16) -> f64 {
        let (connection, channel) = bus.channel().await;
        channel.basic_qos(prefetch, Default::default()).await.unwrap();
        let consume = async {
            let queue = format!("{}.s", bus.exchange).into();
            let mut deliveries =
                channel.basic_consume(queue, "".into(), Default::default(), Default::default()).await.unwrap();
            for number in 1..=self.count {
                let tag = deliveries.next().await.unwrap().unwrap().delivery_tag;
                if number % usize::from(prefetch).div_ceil(4) == 0 || number == self.count {
                    channel.basic_ack(tag, BasicAckOptions { multiple: true }).await.unwrap();
                }
            }
        };
        let rate = self.timed(consume).await;
        connection.close(200, "".into()).await.unwrap();
        rate
    }

    pub async fn handle(self, bus: &Bus) -> f64 {
        let (settings, mut tools, stop) = (bus.settings(&[]), Tools::default(), CancellationToken::new());
        let (count, done) = (Arc::new(AtomicUsize::new(0)), stop.clone());
        tools.handlers.add("nothing", move |_: IgnoredAny, _| {
            if count.fetch_add(1, Relaxed) + 1 == self.count {
                done.cancel();
            }
            async { Ok(()) }
        });
        let (broker, health) = (settings.broker().unwrap(), Health::default());
        self.timed(async { listen::run(&settings.subscriber, &broker, &tools, &health, stop).await.unwrap() }).await
    }

    /// Publishes it, and times `platform listen` from its start until it has finished it.
    pub async fn drain(self, bus: &Bus) -> f64 {
        self.publish(bus).await;
        self.until(bus, "done").await
    }

    /// Times `platform listen` until a metric has counted every message with this `outcome`.
    pub async fn until(self, bus: &Bus, outcome: &str) -> f64 {
        let (token, counted) = (bus.token("").await, format!("outcome=\"{outcome}\"}} {}\n", self.count));
        self.timed(async {
            let mut listener = bus.start("listen", &[]);
            let api = listener.operations().await.with_token(&token);
            while !api.get("/metrics").await.text.contains(&counted) {
                pause(10).await;
            }
            listener.signal(rustix::process::Signal::TERM);
            listener.ended().await
        })
        .await
    }
}
