//! Publishing and subscribing, beside the bare driver and RabbitMQ's own PerfTest on the same broker.

use std::time::Instant;

use axum::response::IntoResponse;

use crate::{
    backlog::{Backlog, FEED, PREFETCH, bus, webhook},
    report::{RUNS, at_least, figure, repeat},
    support::{Bus, Output, Web, tool},
};

const MESSAGES: Backlog = Backlog { count: 100_000, bytes: 250 };

pub async fn run() {
    let plain = bus("action.handler = \"nothing\"").await;
    let mut samples: [Vec<f64>; 5] = Default::default();
    // The sides take turns, since the broker's speed drifts as it works.
    for _ in 0..RUNS {
        samples[0].push(MESSAGES.publish_bare(&plain).await);
        samples[1].push(MESSAGES.consume_bare(&plain, PREFETCH).await);
        samples[2].push(MESSAGES.publish(&plain).await);
        samples[3].push(MESSAGES.handle(&plain).await);
        let few = Backlog { count: 5000, ..MESSAGES };
        few.publish(&plain).await;
        samples[4].push(few.consume_bare(&plain, 1).await);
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
        let (input, started) =
            ((0..MESSAGES.count).map(|number| MESSAGES.body(number) + "\n").collect::<String>(), Instant::now());
        plain.pipe("publish a", input).await.ok();
        let rate = MESSAGES.count as f64 / started.elapsed().as_secs_f64();
        MESSAGES.consume_bare(&plain, PREFETCH).await;
        rate
    })
    .await;
    perf_test(&plain).await;

    let (fed, web) =
        (drain("queue to durable feed", FEED, MESSAGES.count).await, Web::new(|_| ().into_response()).await);
    drain("queue to webhook", &webhook(&web), 20_000).await;
    drain("queue to command", "action.command = ['true']", 3000).await;

    at_least("handler, of bare with acks in batches", handled / bare_batched, 0.8);
    at_least("handler, times prefetch 1", handled / one_by_one, 8.0);
    at_least("publishing, of bare", published / bare_publish, 0.8);
    at_least("queue to feed, times prefetch 1", fed / one_by_one, 3.0);
}

async fn drain(label: &str, action: &str, count: usize) -> f64 {
    let bus = bus(action).await;
    repeat(label, "/s", async || Backlog { count, ..MESSAGES }.drain(&bus).await).await
}

async fn perf_test(bus: &Bus) {
    let (queue, count) = (format!("{}.s", bus.exchange), (3 * MESSAGES.count).to_string());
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
