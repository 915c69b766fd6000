//! Publishing and subscribing, beside the bare driver and RabbitMQ's own PerfTest on the same broker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use axum::response::IntoResponse;
use event_platform::{CancellationToken, action::Tools, amqp::Outgoing, listen, runtime::Health};
use futures::{StreamExt, stream};
use lapin::{
    BasicProperties,
    options::{BasicAckOptions, BasicPublishOptions},
};
use serde::de::IgnoredAny;

use crate::{
    report::{RUNS, at_least, figure, repeat},
    support::{Bus, Output, Web, pause, tool},
};

const MESSAGES: usize = 100_000;
/// Unconfirmed messages, for every publisher here.
const WINDOW: usize = 1000;
/// What a handler gets by default, so the bare consumer has the same.
const PREFETCH: u16 = 256;

/// 250 bytes.
fn body(number: usize) -> String {
    format!(r#"{{"id":{},"user":{},"text":"{}"}}"#, 1_000_000 + number, 1000 + number % 1000, "x".repeat(214))
}

/// A bus whose one subscriber has `action`, with its queue declared.
async fn bus(action: &str) -> Bus {
    let settings = |action: &str| format!("[subscriber.s]\nsubscribes_to = \"a\"\n{action}");
    let bus = Bus::new(&settings(if action.contains("handler") { "action.command = [\"true\"]" } else { action }));
    drop(bus.listen().await);
    bus.write("platform.toml", settings(action));
    bus
}

pub async fn run() {
    let plain = bus("action.handler = \"nothing\"").await;
    let mut samples: [Vec<f64>; 5] = Default::default();
    // The sides take turns, since the broker's speed drifts as it works.
    for _ in 0..RUNS {
        samples[0].push(publish_bare(&plain, MESSAGES).await);
        samples[1].push(consume_bare(&plain, MESSAGES, PREFETCH).await);
        samples[2].push(publish(&plain, MESSAGES).await);
        samples[3].push(handle(&plain).await);
        publish(&plain, 5000).await;
        samples[4].push(consume_bare(&plain, 5000, 1).await);
    }
    let labels = [
        "bare: confirmed publishing",
        "bare: acks in batches",
        "confirmed publishing",
        "a Rust handler that does nothing",
        "bare: prefetch 1, an ack each",
    ];
    let mut labels = labels.into_iter();
    let [bare_publish, bare_batched, published, handled, one_by_one] =
        samples.map(|samples| figure(labels.next().unwrap(), "/s", samples));
    repeat("`platform publish`, from standard input", "/s", async || {
        let (input, started) = ((0..MESSAGES).map(|number| body(number) + "\n").collect::<String>(), Instant::now());
        plain.pipe("publish a", input).await.ok();
        let rate = MESSAGES as f64 / started.elapsed().as_secs_f64();
        consume_bare(&plain, MESSAGES, PREFETCH).await;
        rate
    })
    .await;
    perf_test(&plain).await;

    let event =
        r#"key = "{{ message_id }}", timelines = ["u{{ payload.user }}"], data = { text = "{{ payload.text }}" }"#;
    let fed = drain("queue to durable feed", &format!("action.feed.event = {{ {event} }}"), MESSAGES).await;
    let web = Web::new(|_| ().into_response()).await;
    drain(
        "queue to webhook",
        &format!("action.webhook = {{ url = \"{}\", secret = \"{}\" }}", web.url, "A".repeat(32)),
        20_000,
    )
    .await;
    drain("queue to command", "action.command = [\"true\"]", 3000).await;

    at_least("handler, of bare with acks in batches", handled / bare_batched, 0.8);
    at_least("handler, times prefetch 1", handled / one_by_one, 8.0);
    at_least("publishing, of bare", published / bare_publish, 0.8);
    at_least("queue to feed, times prefetch 1", fed / one_by_one, 3.0);
}

async fn timed(count: usize, work: impl Future) -> f64 {
    let started = Instant::now();
    work.await;
    count as f64 / started.elapsed().as_secs_f64()
}

async fn publish(bus: &Bus, count: usize) -> f64 {
    let publisher = bus.publisher();
    let send = async |number| publisher.send(Outgoing::new("a", body(number)).unwrap()).await.unwrap();
    timed(count, stream::iter(0..count).map(send).buffered(WINDOW).count()).await
}

async fn publish_bare(bus: &Bus, count: usize) -> f64 {
    let (_connection, channel) = bus.channel().await;
    channel.confirm_select(Default::default()).await.unwrap();
    let send = async |number| {
        let (body, persistent) = (body(number), BasicProperties::default().with_delivery_mode(2));
        let sent = channel.basic_publish(
            bus.exchange.as_str().into(),
            "a".into(),
            BasicPublishOptions::default(),
            body.as_bytes(),
            persistent,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    };
    timed(count, stream::iter(0..count).map(send).buffered(WINDOW).count()).await
}

/// Acknowledges after each quarter of `prefetch`.
async fn consume_bare(bus: &Bus, count: usize, prefetch: u16) -> f64 {
    let (connection, channel) = bus.channel().await;
    channel.basic_qos(prefetch, Default::default()).await.unwrap();
    let consume = async {
        let queue = format!("{}.s", bus.exchange).into();
        let mut deliveries =
            channel.basic_consume(queue, "".into(), Default::default(), Default::default()).await.unwrap();
        for number in 1..=count {
            let tag = deliveries.next().await.unwrap().unwrap().delivery_tag;
            if number % usize::from(prefetch).div_ceil(4) == 0 || number == count {
                channel.basic_ack(tag, BasicAckOptions { multiple: true }).await.unwrap();
            }
        }
    };
    let rate = timed(count, consume).await;
    connection.close(200, "".into()).await.unwrap();
    rate
}

async fn handle(bus: &Bus) -> f64 {
    let (settings, mut tools, stop) = (bus.settings(&[]), Tools::default(), CancellationToken::new());
    let (count, done) = (Arc::new(AtomicUsize::new(0)), stop.clone());
    tools.handlers.add("nothing", move |_: IgnoredAny, _| {
        if count.fetch_add(1, Relaxed) + 1 == MESSAGES {
            done.cancel();
        }
        async { Ok(()) }
    });
    let (broker, health) = (settings.broker().unwrap(), Health::default());
    timed(MESSAGES, async { listen::run(&settings.subscriber, &broker, &tools, &health, stop).await.unwrap() }).await
}

/// The rate at which `platform listen`, from its start, finishes a backlog.
async fn drain(label: &str, action: &str, count: usize) -> f64 {
    let bus = bus(action).await;
    let token = bus.token("").await;
    repeat(label, "/s", async || {
        publish(&bus, count).await;
        timed(count, async {
            let mut listener = bus.start("listen", &[]);
            let api = listener.operations().await.with_token(&token);
            while !api.get("/metrics").await.text.contains(&format!("outcome=\"done\"}} {count}\n")) {
                pause(20).await;
            }
            listener.signal(rustix::process::Signal::TERM);
            listener.ended().await
        })
        .await
    })
    .await
}

async fn perf_test(bus: &Bus) {
    let (queue, count) = (format!("{}.s", bus.exchange), (3 * MESSAGES).to_string());
    let runs = [
        ("sending", ["-x1", "-y0", "-C", &count, "-c", "1000"]),
        ("receiving", ["-x0", "-y1", "-D", &count, "-A", "64"]),
    ];
    for (side, arguments) in runs {
        let mut perf_test = tool("perf-test");
        perf_test.args([
            "--uri",
            &bus.url,
            "--predeclared",
            "-u",
            &queue,
            "-s",
            "250",
            "-f",
            "persistent",
            "-q",
            &PREFETCH.to_string(),
        ]);
        perf_test.args(arguments);
        let report = Output::of(perf_test, "").await.ok();
        let rate =
            report.split(&format!("{side} rate avg: ")).nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        figure(&format!("PerfTest: {side}"), "/s", vec![rate]);
    }
}
