//! The feed's changes, on their way to RabbitMQ. Each body runs on both feed stores.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::super::recorder;
use crate::support::{Bus, Relay, Service, Site, Store, eventually, pause, server_url};

const STORES: [Store; 2] = [Store::Embedded, Store::Servers];

async fn bus(store: Store, settings: &str) -> Bus {
    let heard = recorder("heard", "#", "ordered = true", "");
    Bus::at(
        Site::on(store).await,
        &server_url("AMQP_HOST"),
        &format!("{settings}\n{}", heard.replace("echo \"$body\"", "echo \"$MESSAGE_ROUTING_KEY $body\"")),
    )
}

fn user(key: impl ToString, name: impl ToString) -> Value {
    json!({"object": {"key": key.to_string(), "kind": "user", "data": {"name": name.to_string(), "email": "private"}}})
}

fn parse(line: &str) -> (&str, Value) {
    line.split_once(' ').map(|(key, body)| (key, serde_json::from_str(body).unwrap())).unwrap()
}

#[tokio::test]
async fn listed_kinds_are_published_with_their_properties_and_nothing_loops() {
    let settings = r#"
        feed.publish = { user.properties = ["name"], post = {} }
        [subscriber.echo]
        subscribes_to = "post.create"
        action.feed.event = { key = "{{ payload.key }}+", kind = "post", timelines = ["echoes"] }"#;
    for store in STORES {
        let bus = bus(store, settings).await;
        let (api, _listener) = (bus.serve().await, bus.listen().await);
        let changes = [
            user("ada", "Ada"),
            user("ada", "Ada L"),
            json!({"event": {"key": "p", "kind": "post", "data": {"n": 1}}}),
            json!({"delete_object": {"key": "ada"}}),
        ];
        for (index, change) in changes.into_iter().enumerate() {
            api.batch([json!({"event": {"kind": "unlisted"}}), change.clone()]).await;
            api.batch([change]).await;
            bus.lines("heard.log", index + 1).await;
            eventually("the echo was written", async || index < 2 || api.timeline("echoes").await == ["p+"]).await;
        }
        let lines = bus.lines("heard.log", 4).await;
        let (keys, bodies): (Vec<_>, Vec<_>) = lines.iter().map(|line| parse(line)).unzip();
        assert_eq!(keys, ["user.create", "user.update", "post.create", "user.delete"]);
        assert_eq!(
            bodies[1],
            json!({"type": "object", "key": "ada", "kind": "user", "data": {"name": "Ada L"}, "version": bodies[1]["version"]})
        );
        assert!(
            bodies[2]["time"].is_string() && bodies.is_sorted_by_key(|body| body["version"].as_i64()),
            "{bodies:?}"
        );
        api.send("PUT", "/v1/objects/odd", r#"{"kind": "user", "data": {"\ud83c": 1}}"#).await.is(201);
        assert_eq!(parse(&bus.lines("heard.log", 5).await[4]).1["data"], json!({}));
        assert_eq!(bus.run("listen republish post").await.ok(), "2 published\n");
        assert!(bus.lines("heard.log", 7).await[6].starts_with("post.update"));
    }
}

#[tokio::test]
async fn every_last_state_arrives_after_a_minute_with_no_broker_and_two_kills() {
    let run = async |store| {
        let bus = bus(store, "feed.publish.user = {}\nfeed.max_backlog = 400\namqp.timeout = '2s'").await;
        let link = Relay::to(&bus.url).await;
        let (api, relay) = (bus.serve().await, || bus.start("listen", &[("AMQP_HOST", &link.url)]));
        let mut listener = relay();
        listener.becomes(200).await;
        link.cut();
        for round in 0..300 {
            api.batch([user(round % 50, round)]).await;
        }
        api.batch([json!({"delete_object": {"key": "0"}})]).await;
        listener = relay();
        // Longer than the journal is otherwise kept.
        pause(63_000).await;
        for _ in 0..110 {
            api.post(json!({})).await;
        }
        let write = async || api.send("PUT", "/v1/objects/late", json!({"kind": "user"})).await;
        eventually("writes of the listed kind were refused", async || write().await.status == 503).await;
        api.delete("/v1/objects/1").await.refuses(503, "backlogged", "kind user");
        api.post(json!({"kind": "unlisted"})).await;
        link.restore();
        bus.lines("heard.log", 10).await;
        drop(listener);
        let _listener = relay();

        let wanted: BTreeMap<_, _> = (1..50).map(|key| (key.to_string(), json!((250 + key).to_string()))).collect();
        eventually("a reader had every last state", async || {
            let mut latest = BTreeMap::<String, Value>::new();
            for (_, body) in
                bus.lines("heard.log", 0).await.iter().filter(|line| line.ends_with('}')).map(|line| parse(line))
            {
                let known = latest.entry(body["key"].as_str().unwrap().into()).or_default();
                if body["version"].as_i64() > known["version"].as_i64() {
                    *known = body;
                }
            }
            let names = latest
                .iter()
                .map(|(key, body)| (key.clone(), body["data"]["name"].clone()))
                .filter(|(_, name)| !name.is_null());
            latest.contains_key("0") && names.collect::<BTreeMap<_, _>>() == wanted
        })
        .await;
        eventually("writes were taken again", async || write().await.status < 300).await;
    };
    tokio::join!(run(STORES[0]), run(STORES[1]));
}

mod own_servers {
    use super::*;

    #[tokio::test]
    async fn a_journal_that_redis_loses_is_reported_as_a_gap_and_the_relay_goes_on() {
        let (mut bus, mut redis) =
            (bus(Store::Servers, "feed.publish.user = {}").await, Service::start("valkey", &[]).await);
        bus.set("REDIS_URL", redis.url());
        let (api, mut listener) = (bus.serve().await, bus.listen().await);
        api.batch([user("ada", "Ada")]).await;
        bus.lines("heard.log", 1).await;
        redis.restart_empty().await;
        eventually("a write was taken", async || api.send("POST", "/v1/batch", user("bo", "Bo")).await.status == 200)
            .await;
        listener.logged("platform listen republish").await;
        eventually("it was relayed", async || bus.lines("heard.log", 1).await.concat().contains("Bo")).await;
    }
}
