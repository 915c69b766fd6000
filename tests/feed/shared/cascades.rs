//! What goes with a deleted event or object, and what stays.

use serde_json::json;

use super::STORE;
use crate::support::{Site, eventually, keys};

#[tokio::test]
async fn a_cascade_survives_a_crash_and_spares_what_is_newer() {
    let site = Site::on(STORE).await;
    let api = site.serve_with(&[("PLATFORM_FEED_CASCADE_WAIT", "1ms")]).await;
    let post = |key: &str| json!({"key": key, "timelines": ["t"], "objects": {"user": "u"}});
    api.batch((0..12_000).map(|n| json!({"event": post(&n.to_string())}))).await;
    api.post(json!({"key": "comment", "parents": ["5"]})).await;
    api.post(json!({"key": "mention", "timelines": ["t"], "mentions": {"with": "u"}})).await;
    api.send("PUT", "/v1/objects/u", "{}").await.is(201);

    // The oldest event is the last that the job reaches. Written again just as it was, it counts as newer.
    let after = [
        json!({"delete_object": {"key": "u"}}),
        json!({"object": {"key": "u"}}),
        json!({"event": post("0")}),
        json!({"event": post("new")}),
    ];
    api.send("POST", "/v1/batch", crate::support::lines(after)).await.is(202);
    drop(api);

    let api = site.serve().await;
    api.get("/v1/events/1").await.ok();
    eventually("the cascade ended", async || api.get("/v1/events?limit=3").await.ok()["next"].is_null()).await;
    assert_eq!(keys(&api.all("/v1/events", 10).await), ["new", "mention", "0"]);
    assert_eq!(api.timeline("t").await, ["new", "mention", "0"]);
    api.get("/v1/events/comment").await.is(404);
    api.get("/v1/objects/u").await.ok();
}

#[tokio::test]
async fn a_parent_takes_the_subevents_that_have_no_other_and_a_cycle_harms_nothing() {
    let site = Site::on(STORE).await;
    let api = site.serve_with(&[("PLATFORM_FEED_CASCADE_WAIT", "1m")]).await;
    let family = [
        ("only", vec!["p"]),
        ("shared", vec!["p", "q"]),
        ("grandchild", vec!["only"]),
        ("p", vec!["grandchild", "p"]),
        ("q", vec![]),
    ];
    api.batch(family.iter().map(|(key, parents)| json!({"event": {"key": key, "parents": parents}}))).await;
    assert_eq!(api.get("/v1/events/p").await.ok()["subevent_counts"], json!({"event": 3}));

    api.delete("/v1/events/p").await.is(204);
    assert_eq!(keys(&api.all("/v1/events", 10).await), ["q", "shared"]);
    api.delete("/v1/events/q?casade=false").await.refuses(400, "invalid_request", "unknown field `casade`");
    api.delete("/v1/events/q?cascade=false").await.is(204);
    assert_eq!(keys(&api.all("/v1/events/q/subevents", 10).await), ["shared"]);
}

#[tokio::test]
async fn a_page_has_the_newest_few_of_each_kind_and_exact_counts() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.post(json!({"key": "comment", "kind": "comment", "parents": ["p"], "timelines": ["commenter"]})).await;
    api.batch((0..10_500).map(|n| json!({"event": {"key": n.to_string(), "kind": "like", "parents": ["p"]}}))).await;
    api.post(json!({"key": "p", "timelines": ["t"]})).await;
    api.batch([0, 10_499].map(|n| json!({"delete_event": {"key": n.to_string()}}))).await;

    let parent = api.get("/v1/timelines/t").await.ok()["events"][0].take();
    assert_eq!(parent["subevent_counts"], json!({"comment": 1, "like": 10_498}));
    assert_eq!(keys(parent["subevents"].as_array().unwrap()), ["10498", "10497", "10496", "comment"]);
    let expected: Vec<_> = (1..10_499).rev().map(|n| n.to_string()).chain(["comment".into()]).collect();
    assert_eq!(keys(&api.all("/v1/events/p/subevents", 1000).await), expected);
    assert_eq!(api.timeline("commenter").await, ["comment"]);
}
