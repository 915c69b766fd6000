//! What timelines show.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::{Value, json};

use super::STORE;
use crate::support::{Site, eventually, keys, pause};

#[tokio::test]
async fn an_event_with_three_routes_shows_once_and_goes_with_the_last() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.post(json!({"key": "e", "timelines": ["a", "b", "reader"]})).await;
    api.subscribe("reader", "a").await;
    api.subscribe("reader", "b").await;
    assert_eq!(api.timeline("reader").await, ["e"]);
    api.delete("/v1/timelines/reader/subscriptions/a").await.is(204);
    assert_eq!(api.timeline("reader").await, ["e"]);
    api.post(json!({"key": "e", "timelines": ["a", "b"]})).await;
    assert_eq!(api.timeline("reader").await, ["e"]);
    api.delete("/v1/timelines/reader/subscriptions/b").await.is(204);
    assert!(api.timeline("reader").await.is_empty());
}

#[tokio::test]
async fn events_with_one_timestamp_come_once_each_while_others_are_written() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let event = |key: String, n: usize| json!({"key": key, "time": "2020-01-01T00:00:00Z", "timelines": [format!("s{}", n % 7)]});
    api.batch((0..7).map(|n| json!({"subscribe": {"timeline": "reader", "source": format!("s{n}")}}))).await;
    api.batch((0..1000).map(|n| json!({"event": event(format!("{n:04}"), n)}))).await;
    let write = async {
        for n in 0..usize::MAX {
            api.post(event(format!("{:04} more", n * 37 % 200 * 5), n)).await;
            pause(5).await;
        }
    };
    let read = async {
        for limit in [1, 7, 100] {
            let mut seen = keys(&api.all("/v1/timelines/reader", limit).await);
            assert!(seen.is_sorted_by(|a, b| a > b), "out of order, or twice, in pages of {limit}");
            seen.retain(|key| !key.ends_with("more"));
            assert_eq!(seen.len(), 1000, "in pages of {limit}");
        }
    };
    tokio::select! { () = write => {} () = read => {} }
}

#[tokio::test]
async fn paging_passes_500_deleted_neighbours_and_ends_only_at_the_end() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.batch((0..540).map(|n| json!({"event": {"key": n.to_string(), "timelines": ["t"]}}))).await;
    let cursor = api.get("/v1/timelines/t?limit=21").await.ok()["next"].take();
    api.batch((20..520).map(|n| json!({"delete_event": {"key": n.to_string()}}))).await;
    let expected: Vec<_> = (0..20).chain(520..540).rev().map(|n| n.to_string()).collect();
    assert_eq!(keys(&api.all("/v1/timelines/t", 20).await), expected);
    let after_a_deleted_event = api.get(&format!("/v1/timelines/t?cursor={}", cursor.as_str().unwrap())).await.ok();
    assert_eq!(keys(after_a_deleted_event["events"].as_array().unwrap()), expected[20..]);
    assert_eq!(after_a_deleted_event["next"], Value::Null);
}

#[tokio::test]
async fn objects_are_filled_in_on_reading_and_a_missing_one_is_null() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.post(json!({"timelines": ["t"], "objects": {"user": "a/b"}, "mentions": {"with": ["a/b", "nobody"]}})).await;
    let first = async || api.get("/v1/timelines/t").await.ok()["events"][0].take();
    assert_eq!(first().await["objects"], json!({"user": {"key": "a/b", "data": null}}));
    for (name, status) in [("Ann", 201), ("Anna", 200)] {
        api.send("PUT", "/v1/objects/a%2Fb", json!({"kind": "user", "data": {"name": name}})).await.is(status);
        assert_eq!(
            first().await["mentions"]["with"],
            json!([{"key": "a/b", "data": {"name": name}}, {"key": "nobody", "data": null}])
        );
    }
    assert_eq!(
        api.get("/v1/objects/a%2Fb").await.ok(),
        json!({"key": "a/b", "kind": "user", "data": {"name": "Anna"}})
    );
}

#[tokio::test]
async fn an_event_keeps_its_data_and_its_time_and_takes_its_place_in_time() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let data = r#"{"z":123456789012345678901234567890,"a":[1.10,"\u00e9"]}"#;
    let body = format!(r#"{{"timelines": ["t"], "data": {data}, "location": {{"lat": 30.27, "lon": -97.74}}}}"#);
    let first = api.send("PUT", "/v1/events/first", &body).await.is(201);
    let second = api.post(json!({"timelines": ["t"]})).await;
    api.post(json!({"key": "old", "time": "1999-12-31T23:00:00-02:00", "timelines": ["t"]})).await;
    assert_eq!(api.send("PUT", "/v1/events/first", &body).await.is(200)["time"], first["time"]);
    assert_eq!(api.timeline("t").await, [second["key"].as_str().unwrap(), "first", "old"]);
    let read = api.get("/v1/events/first").await.text;
    assert!(read.contains(data) && read.contains(r#"{"lat":30.27,"lon":-97.74}"#), "{read}");
    assert_eq!(api.get("/v1/events/old").await.ok()["time"], "2000-01-01T01:00:00Z");
}

#[tokio::test]
async fn a_subscription_without_backfill_starts_now_and_lists_page_both_ways() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let from_now = async || api.send("PUT", "/v1/timelines/r/subscriptions/s", json!({"backfill": false})).await;
    api.post(json!({"key": "before", "timelines": ["s"]})).await;
    let made = from_now().await.is(201);
    api.post(json!({"key": "after", "timelines": ["s"]})).await;
    assert_eq!(from_now().await.is(200), made);
    assert_eq!(api.timeline("r").await, ["after"]);

    api.subscribe("r", "other").await;
    api.subscribe("r2", "s").await;
    for path in ["/v1/timelines/r/subscriptions?limit=1", "/v1/timelines/s/subscribers?limit=1"] {
        let first = api.get(path).await.ok();
        let second = api.get(&format!("{path}&cursor={}", first["next"].as_str().unwrap())).await.ok();
        assert_eq!(second, json!({"subscriptions": [made], "next": null}));
    }
    api.subscribe("r", "s").await;
    assert_eq!(api.timeline("r").await, ["after", "before"]);
    api.get("/v1/timelines/s/subscriptions/r").await.refuses(404, "not_found", "s does not subscribe to r");
}

#[tokio::test]
async fn readers_racing_a_writer_never_see_an_older_value_than_was_acknowledged() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.subscribe("reader", "source").await;
    let acknowledged = AtomicU64::new(0);
    let write = async {
        for n in 1..=200 {
            let post = json!({"event": {"key": format!("post {n}"), "timelines": ["source"], "data": {"n": n}, "objects": {"o": "o"}}});
            let edit = json!({"event": {"key": "pinned", "time": "2999-01-01T00:00:00Z", "timelines": ["source"], "data": {"n": n}}});
            api.batch([post, edit, json!({"object": {"key": "o", "data": {"n": n}}})]).await;
            acknowledged.store(n, SeqCst);
        }
    };
    let read = async || {
        while let floor @ ..200 = acknowledged.load(SeqCst) {
            let events = api.get("/v1/timelines/reader?limit=2").await.ok()["events"].take();
            for seen in [&events[0]["data"], &events[1]["data"], &events[1]["objects"]["o"]["data"]] {
                assert!(seen["n"].as_u64().unwrap_or(0) >= floor, "{floor} was acknowledged, but the page is {events}");
            }
        }
    };
    tokio::join!(write, read(), read(), read());
}

#[tokio::test]
async fn a_write_through_one_server_is_on_another_within_100_ms() {
    let site = Site::on(STORE).await;
    let servers = [site.serve().await, site.serve().await];
    servers[0].subscribe("reader", "source").await;
    for n in 0..20 {
        servers[n % 2].post(json!({"key": n.to_string(), "timelines": ["source"]})).await;
        pause(100).await;
        for server in &servers {
            assert_eq!(server.timeline("reader").await.len(), n + 1);
        }
    }
}

#[tokio::test]
async fn conflicting_writes_through_two_servers_end_the_same_on_both() {
    let site = Site::on(STORE).await;
    let servers = [site.serve().await, site.serve().await];
    let write = async |server: usize| {
        for n in 0..30 {
            let (timeline, time) = (format!("t{server}"), format!("20{n:02}-01-01T00:00:00Z"));
            servers[server]
                .post(json!({"key": "e", "time": time, "timelines": [timeline], "parents": ["p"], "kind": timeline}))
                .await;
            servers[server].post(json!({"parents": ["p"], "kind": "like"})).await;
            servers[server].timeline("t0").await;
        }
    };
    servers[0].post(json!({"key": "p"})).await;
    tokio::join!(write(0), write(1));
    pause(100).await;
    let winner = servers[0].get("/v1/events/e").await.ok();
    let kind = winner["kind"].as_str().unwrap();
    for server in &servers {
        assert_eq!(server.get("/v1/events/e").await.ok(), winner);
        assert_eq!(server.timeline(kind).await, ["e"]);
        assert!(server.timeline(if kind == "t0" { "t1" } else { "t0" }).await.is_empty());
        assert_eq!(server.get("/v1/events/p").await.ok()["subevent_counts"], json!({kind: 1, "like": 60}));
    }
}

#[tokio::test]
async fn scrolling_a_timeline_again_reads_no_list_from_the_store() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.batch((0..200).map(|n| json!({"subscribe": {"timeline": "home", "source": format!("s{n}")}}))).await;
    let source = |n: usize| format!("s{}", if n.is_multiple_of(2) { 0 } else { n % 200 });
    api.batch((0..1200).map(|n| json!({"event": {"key": format!("e{n}"), "timelines": [source(n)]}}))).await;
    let wanted = Vec::from_iter((0..1200).rev().map(|n| format!("e{n}")));
    let reads = async || {
        assert_eq!(keys(&api.all("/v1/timelines/home", 20).await), wanted);
        let lists = api.misses("list").await;
        assert!(lists > 0);
        lists
    };
    // A server that is busy may fall behind its journal, and then does without its cache.
    eventually("a scroll read no list", async || reads().await == reads().await).await;
}
