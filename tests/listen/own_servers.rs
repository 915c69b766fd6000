//! What needs programs of the test's own: a broker to break or configure, or another client.

use itertools::Itertools;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    listen::recorder,
    support::{Bus, Certificate, Output, Relay, Service, eventually, free_port, pause, tool},
};

#[tokio::test]
async fn another_client_exchanges_messages_in_both_directions() {
    let bus = Bus::new(
        "[subscriber.s]\nsubscribes_to = \"user.*\"\nwhen = \"headers.tries == 2\"\naction.publish = \"welcome.sent\"",
    );
    let _listener = bus.listen().await;
    let mut peer = tool("python");
    peer.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/listen/peer.py")).envs(&bus.env);
    let received: Value = serde_json::from_str(&Output::of(peer, "").await.ok()).unwrap();
    assert_eq!(received, json!(["welcome.sent", "{\"name\": \"Zoë\"}", "application/json", 2, true]));
}

#[tokio::test]
async fn of_100_000_messages_none_is_lost_to_a_killed_listener_a_restarted_broker_and_20_cuts() {
    let mut broker = Service::start("rabbitmq", &[]).await;
    let settings = "[subscriber.s]\nsubscribes_to = \"a\"\nprefetch = 500\naction.feed.event.key = \"{{ payload }}\"";
    let (bus, relay) = (Bus::on(&broker.url(), settings), Relay::to(&broker.url()).await);
    drop(bus.listen().await);
    bus.publish((0..100_000).map(|n| ("a", json!(n)))).await;

    let database = rusqlite::Connection::open(bus.path("data/feeds.db")).unwrap();
    let stored = || database.query_row("SELECT count(*) FROM records", [], |row| row.get::<_, i64>(0)).unwrap();
    let start = || bus.start("listen", &[("AMQP_HOST", &relay.url)]);
    let mut listener = start();
    for round in 0..24 {
        let before = stored();
        eventually("it went on", async || stored() > before).await;
        assert!(stored() < 100_000, "the messages ran out in round {round}");
        match round {
            3 | 13 | 19 => {
                drop(listener);
                listener = start();
            }
            9 => broker.restart().await,
            _ => {
                relay.cut();
                pause(20).await;
                relay.restore();
            }
        }
    }
    eventually("all had arrived", async || stored() == 100_000).await;
    let keys = bus
        .run("feed export")
        .await
        .ok()
        .lines()
        .map(|line| line.split('"').nth(5).unwrap().parse::<u32>().unwrap())
        .sorted();
    assert!(keys.eq(0..100_000));

    eventually("the queue was empty", async || bus.queue("s").await.message_count() == 0).await;
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    bus.publish((0..2000).map(|n| ("a", json!(n)))).await;
    eventually("it held its prefetch", async || bus.queue("s").await.message_count() <= 1500).await;
    pause(500).await;
    let queue = bus.queue("s").await;
    assert_eq!((queue.consumer_count(), queue.message_count()), (1, 1500));
    drop(listener);
}

#[tokio::test]
async fn under_a_memory_alarm_publishing_fails_in_time_while_consuming_and_shutdown_go_on() {
    let broker = Service::start("rabbitmq", &[]).await;
    let mut bus = Bus::on(&broker.url(), &recorder("s", "a", "prefetch = 4", r#"[ "$body" != 0 ]"#));
    drop(bus.listen().await);
    bus.publish((0..50).map(|n| ("a", json!(n)))).await;
    let mut alarm = tool("rabbitmqctl");
    alarm.arg(broker.data()).args([&broker.port.to_string(), "set_vm_memory_high_watermark", "absolute", "1MB"]);
    Output::of(alarm, "").await.ok();

    bus.set("PLATFORM_AMQP_TIMEOUT", "2s");
    eventually("publishing was blocked", async || {
        bus.run("publish unbound 1").await.stderr.contains("did not confirm within 2s")
    })
    .await;
    let mut listener = bus.listen().await;
    assert_eq!(bus.lines("s.log", 50).await.iter().unique().count(), 50);
    listener.signal(Signal::TERM);
    assert!(listener.ended().await.success());
    // The failed message could not be put aside, so it is still in its queue.
    eventually("one message was left", async || bus.queue("s").await.message_count() == 1).await;
}

#[tokio::test]
async fn tls_works_with_a_trusted_certificate_only() {
    let (certificate, port) = (Certificate::new(), free_port());
    let (ca, key) = (certificate.ca.display(), certificate.key.display());
    let lines = [
        format!("listeners.ssl.default = 127.0.0.1:{port}"),
        format!("ssl_options.certfile = {ca}\nssl_options.keyfile = {key}"),
    ];
    let broker = Service::start("rabbitmq", &[&lines[0], &lines[1]]).await;
    let mut bus = Bus::on(&broker.url(), &recorder("s", "a", "", ""));
    bus.set("AMQP_HOST", format!("amqps://guest:guest@127.0.0.1:{port}"));
    eventually("the certificate was refused", async || bus.run("publish a 1").await.stderr.contains("certificate"))
        .await;
    bus.set("PLATFORM_AMQP_CA_FILE", ca);
    let _listener = bus.listen().await;
    bus.run("publish a 2").await.ok();
    assert_eq!(bus.lines("s.log", 1).await, ["2"]);
}
