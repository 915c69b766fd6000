//! Retries, parking, order, and queues that are shared or lost.

use std::collections::BTreeMap;

use itertools::Itertools;
use lapin::{BasicProperties, options::QueueDeclareOptions, types::AMQPValue};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    listen::recorder,
    support::{Bus, Relay, eventually, pause},
};

#[tokio::test]
async fn two_bad_messages_are_parked_after_exactly_their_attempts_and_100_good_ones_finish() {
    let fatal = r#"[ "$body" != 666 ] || [ -e mended ] || { echo fatal >&2; kill -9 $$; }"#;
    let bus = Bus::new(&(recorder("fragile", "a.*", "attempts = 3", fatal) + &recorder("sturdy", "#", "", "")));
    let _listener = bus.listen().await;
    let (_connection, channel) = bus.channel().await;
    let expiring = BasicProperties::default().with_expiration("2000".into());
    channel
        .basic_publish(bus.exchange.as_str().into(), "a.x".into(), Default::default(), b"{\xFF", expiring)
        .await
        .unwrap();
    bus.run("publish a.y 666 --header tenant=acme").await.ok();
    bus.publish((0..100).map(|n| ("a.z", json!(n)))).await;

    let parked = bus.parked("fragile", 2).await;
    assert!(parked[0]["reason"].as_str().unwrap().contains("not the JSON expected"), "{parked:?}");
    assert_eq!((&parked[0]["attempts"], &parked[0]["body_base64"]), (&json!(1), &json!("e/8=")));
    assert!(parked[1]["reason"].as_str().unwrap().contains("(SIGKILL): fatal"), "{parked:?}");
    let kept = ["attempts", "body", "routing_key", "headers"].map(|field| &parked[1][field]);
    assert_eq!(kept, [&json!(3), &json!("666"), &json!("a.y"), &json!({"tenant": "acme"})]);
    let seen = bus.lines("fragile.log", 103).await;
    assert_eq!((seen.len(), seen.iter().unique().count()), (103, 101));

    pause(2100).await;
    assert_eq!(bus.parked("fragile", 2).await, parked, "looking, or the message's own expiry, changed them");
    bus.write("mended", "");
    assert_eq!(bus.run("listen replay fragile").await.ok(), "2 replayed to fragile\n");
    assert_eq!(bus.lines("fragile.log", 104).await[103], "666");
    bus.parked("fragile", 1).await;
    assert_eq!(bus.lines("sturdy.log", 101).await.len(), 101);
}

#[tokio::test]
async fn an_ordered_subscriber_keeps_each_key_in_order_through_retries_on_one_process() {
    let flaky =
        r#"case $body in *poison*) exit 1;; *flaky*) [ -e "$MESSAGE_ID" ] || { touch "$MESSAGE_ID"; exit 1; };; esac"#;
    let bus = Bus::new(&recorder(
        "s",
        "a",
        "order_by = \"payload[0]\"\nattempts = 3",
        &format!("echo $PPID >> pids; {flaky}"),
    ));
    let _listeners = [bus.listen().await, bus.listen().await];
    let messages = (0..60)
        .map(|n| {
            json!([
                n % 3,
                n,
                if n == 4 {
                    "poison"
                } else if n % 7 == 0 {
                    "flaky"
                } else {
                    ""
                }
            ])
        })
        .collect_vec();
    bus.publish(messages.iter().map(|message| ("a", message.clone()))).await;

    let attempts = |message: &serde_json::Value| {
        [("poison", 3), ("flaky", 2), ("", 1)].iter().find(|(word, _)| message[2] == *word).unwrap().1
    };
    let expected = messages.iter().flat_map(|message| vec![message.to_string(); attempts(message)]).collect_vec();
    let by_key = |lines: Vec<String>| lines.into_iter().into_group_map_by(|line| line[..2].to_owned());
    assert_eq!(by_key(bus.lines("s.log", expected.len()).await), by_key(expected));
    bus.parked("s", 1).await;
    assert_eq!(bus.lines("pids", 1).await.iter().unique().count(), 1);
}

#[tokio::test]
async fn processes_share_an_unordered_subscriber_and_a_stop_finishes_what_is_in_hand() {
    let bus = Bus::new(&recorder("s", "a", "concurrency = 2", "echo $PPID >> pids; sleep 0.1; echo $body >> finished"));
    let mut listeners = [bus.listen().await, bus.listen().await];
    bus.publish((0..60).map(|n| ("a", json!(n)))).await;
    bus.lines("s.log", 10).await;
    listeners[0].signal(Signal::TERM);
    assert!(listeners[0].ended().await.success());
    assert_eq!(bus.lines("finished", 60).await.iter().unique().count(), 60);
    assert_eq!((bus.lines("s.log", 60).await.len(), bus.lines("pids", 60).await.iter().unique().count()), (60, 2));
}

#[tokio::test]
async fn subscribers_take_over_a_queue_with_its_backlog_and_retry_apart() {
    let shared = "queue = \"EXCHANGE.old\"\nexchange = \"EXCHANGE\"\nattempts = 2";
    let bus = Bus::new(&(recorder("all", "user.*", shared, "") + &recorder("failing", "*.create", shared, "exit 1")));
    let ((_connection, channel), old) = (bus.channel().await, format!("{}.old", bus.exchange));
    channel.queue_declare(old.as_str().into(), QueueDeclareOptions::durable(), Default::default()).await.unwrap();
    bus.run("publish nothing 0").await.fails_with("no queue is bound");
    channel
        .queue_bind(old.into(), bus.exchange.as_str().into(), "#".into(), Default::default(), Default::default())
        .await
        .unwrap();
    bus.publish([("user.create", json!(1)), ("user.update", json!(2)), ("forgotten", json!(3))]).await;

    let _listener = bus.listen().await;
    assert_eq!(bus.parked("failing", 1).await[0]["routing_key"], "user.create");
    assert_eq!(bus.parked("all", 1).await[0]["routing_key"], "forgotten");
    assert_eq!(bus.lines("failing.log", 2).await, ["1", "1"]);
    assert_eq!(bus.lines("all.log", 2).await.iter().sorted().collect_vec(), ["1", "2"]);
    assert_eq!(bus.queue("old").await.consumer_count(), 1);
}

#[tokio::test]
async fn work_resumes_by_itself_when_the_broker_is_down_at_start_or_the_queue_is_deleted() {
    let bus = Bus::new(&recorder("s", "a", "", ""));
    let relay = Relay::to(&bus.url).await;
    relay.cut();
    let mut listener = bus.start("listen", &[("AMQP_HOST", &relay.url)]);
    listener.logged("cannot connect to RabbitMQ").await;
    pause(1000).await;
    listener.becomes(503).await;
    assert_eq!(listener.log().lines().filter(|line| line.contains("ERROR") || line.contains("WARN")).count(), 1);
    relay.restore();
    listener.becomes(200).await;

    let (_connection, channel) = bus.channel().await;
    channel.queue_delete(format!("{}.s", bus.exchange).into(), Default::default()).await.unwrap();
    listener.logged("queue may have been deleted").await;
    eventually("it consumed again", async || listener.log().matches("consuming").count() == 2).await;
    bus.publish([("a", json!(1))]).await;
    assert_eq!(bus.lines("s.log", 1).await, ["1"]);
    assert_eq!(listener.log().matches("not working").count(), 2);
}

#[tokio::test]
async fn a_result_from_before_a_reconnect_settles_nothing_on_the_new_channel() {
    // The first run would succeed after the reconnect. The second has the same delivery tag, and never ends.
    let script = "if mkdir first; then until [ -e go ]; do sleep 0.05; done; else exec sleep 100; fi";
    let bus = Bus::new(&recorder("s", "a", "timeout = \"2m\"", script));
    let relay = Relay::to(&bus.url).await;
    let mut listener = bus.start("listen", &[("AMQP_HOST", &relay.url), ("PLATFORM_DRAIN", "100ms")]);
    listener.becomes(200).await;
    bus.publish([("a", json!(1))]).await;
    eventually("the first run began", async || bus.path("first").exists()).await;
    relay.cut();
    listener.logged("not working").await;
    relay.restore();
    bus.lines("s.log", 2).await;
    bus.write("go", "");
    pause(500).await;
    listener.signal(Signal::TERM);
    listener.ended().await;
    eventually("the message was back in its queue", async || bus.queue("s").await.message_count() == 1).await;
}

#[tokio::test]
async fn queues_that_exist_are_consumed_with_a_single_active_consumer_or_with_no_delivery_limit() {
    let bus = Bus::new(
        &(recorder("adopting", "a", "queue = 'EXCHANGE.old'\nordered = true", "") + &recorder("own", "a", "", "")),
    );
    let (_connection, channel) = bus.channel().await;
    let unlimited =
        [("x-queue-type", AMQPValue::LongString("quorum".into())), ("x-delivery-limit", AMQPValue::LongInt(-1))];
    for (name, arguments) in
        [("old", &[("x-single-active-consumer", AMQPValue::Boolean(true))][..]), ("own", &unlimited)]
    {
        let arguments = BTreeMap::from_iter(arguments.iter().map(|(name, value)| ((*name).into(), value.clone())));
        channel
            .queue_declare(format!("{}.{name}", bus.exchange).into(), QueueDeclareOptions::durable(), arguments.into())
            .await
            .unwrap();
    }
    let _listener = bus.listen().await;
    bus.publish([("a", json!(1))]).await;
    assert_eq!([bus.lines("adopting.log", 1).await, bus.lines("own.log", 1).await], [["1"], ["1"]]);
}
