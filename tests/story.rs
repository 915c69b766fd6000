//! The whole product, with each role in a process of its own, and each killed once along the way.

use axum::response::IntoResponse;
use futures::SinkExt;
use serde_json::{Value, json};

use crate::support::{Bus, Site, Store, Upstream, Web, commit, eventually, located, server_url};

const SETTINGS: &str = r#"
feed.publish = { post = {}, user = {} }
activity.sky = { source = "sky", autostart = true }
source.sky = { type = "jetstream", url = "ws://UPSTREAM", action.feed = true }

[subscriber.users]
subscribes_to = "user.create"
when = "payload.id is defined"
action.feed = [
  { object = { key = "user_{{ payload.id }}", kind = "user", data = { name = "{{ payload.name }}" } } },
  { subscribe = { timeline = "home_{{ payload.id }}", source = "bluesky:user:{{ payload.follows }}" } },
]

[subscriber.hook]
subscribes_to = "HOOKED"
ordered = true
action.webhook = { url = "WEB", secret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5" }
"#;

async fn stage(site: Site, hooked: &str) -> (Bus, Upstream, Web) {
    let (upstream, web) = (Upstream::new().await, Web::new(|_| ().into_response()).await);
    let settings = SETTINGS.replace("UPSTREAM", &upstream.address).replace("WEB", &web.url).replace("HOOKED", hooked);
    (Bus::at(site, &server_url("AMQP_HOST"), &settings), upstream, web)
}

fn ada() -> Value {
    json!({"id": 1, "name": "Ada", "follows": "did:plc:a"})
}

async fn story(site: Site, kills: bool) {
    const KEY: &str = "bluesky:did:plc:a/app.bsky.feed.post/r";
    let (bus, upstream, web) = stage(site, "post.*").await;
    let (mut api, mut listener, mut runner) = (bus.serve().await, bus.listen().await, bus.start("activities", &[]));
    let hooked = async |key: &str| {
        eventually(key, async || web.calls(0).await.iter().any(|call| call.headers["routing-key"] == key)).await
    };

    bus.publish([("user.create", ada())]).await;
    if kills {
        drop(listener);
        listener = bus.listen().await;
    }
    eventually("the user was an object", async || api.get("/v1/objects/user_1").await.status == 200).await;
    eventually("she followed", async || {
        api.get("/v1/timelines/home_1/subscriptions/bluesky:user:did:plc:a").await.status == 200
    })
    .await;

    // A subscription can be read before streams hear of it, and seconds before if its writer was killed.
    let mut stream = api.watch("home_1").await.ignoring("subscribe");
    let now = jiff::Timestamp::now().as_microsecond();
    let mut socket = upstream.expect("GET /subscribe").await.websocket().await;
    let post = || commit(now, "r", located("Tacos")).to_string().into();
    socket.send(post()).await.unwrap();
    if kills {
        drop(runner);
        runner = bus.start("activities", &[]);
        socket = upstream.expect("GET /subscribe").await.websocket().await;
        socket.send(post()).await.unwrap();
    }
    assert_eq!(stream.expect("create", KEY).await["data"]["text"], "Tacos");
    assert_eq!(api.get("/v1/nearby?lat=30.27&lon=-97.741").await.ok()["events"][0]["key"], KEY);
    hooked("post.create").await;

    socket.send(commit(now + 1, "r", None).to_string().into()).await.unwrap();
    if kills {
        drop(api);
        api = bus.serve().await;
        stream = api.resume("home_1", &stream.last_id).await.ignoring("subscribe");
    }
    stream.expect("delete", KEY).await;
    hooked("post.delete").await;
    for path in ["/v1/nearby?lat=30.27&lon=-97.741", "/v1/timelines/home_1", "/v1/events"] {
        assert_eq!(api.get(path).await.ok()["events"], json!([]), "{path}");
    }
    assert_eq!(api.get("/v1/objects/user_1").await.ok()["data"], json!({"name": "Ada"}));
    drop((listener, runner));
}

mod on_servers {
    use super::*;

    #[tokio::test]
    async fn on_the_embedded_stores() {
        story(Site::embedded(), false).await;
        story(Site::embedded(), true).await;
    }

    #[tokio::test]
    async fn on_cassandra_redis_and_mongodb() {
        let mut site = Site::on(Store::Servers).await;
        site.add_mongodb();
        story(site, true).await;
    }

    #[tokio::test]
    async fn one_trace_follows_a_message_from_the_broker_through_the_feed_to_a_webhook() {
        let ((mut bus, _upstream, web), collector) =
            (stage(Site::embedded(), "user.create").await, Web::new(|_| ().into_response()).await);
        bus.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
        bus.set("OTEL_BSP_SCHEDULE_DELAY", 100);
        let mut up = bus.start("up --listen 127.0.0.1:0", &[]);
        up.logged("relaying").await;
        eventually("both queues had consumers", async || up.log().matches("consuming").count() == 2).await;
        let (trace, parent) = ("41".repeat(16), "42".repeat(8));
        let message = event_platform::amqp::Outgoing::new("user.create", ada().to_string()).unwrap();
        let _routed = bus
            .publisher()
            .send(message.with_header("traceparent", &format!("00-{trace}-{parent}-01")).unwrap())
            .await
            .unwrap();

        let calls = web.calls(2).await;
        let relayed = calls.iter().find(|call| String::from_utf8_lossy(&call.body).contains("version")).unwrap();
        let header = relayed.headers["traceparent"].to_str().unwrap();
        assert!(header.contains(&trace) && !header.contains(&parent), "{header}");
        // Four deliveries, two webhooks and one publishing, each with the trace's id as bytes.
        eventually("all spans were exported", async || {
            let exported: String =
                collector.calls(0).await.iter().map(|call| String::from_utf8_lossy(&call.body).into_owned()).collect();
            exported.matches(&"A".repeat(16)).count() == 7
                && ["process", "publish", "webhook"].iter().all(|name| exported.contains(name))
        })
        .await;
        assert_eq!(collector.calls(1).await[0].uri, "/v1/traces");
    }
}
