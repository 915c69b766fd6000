//! Server-sent events.

use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::STORE;
use crate::support::{Site, eventually};

#[tokio::test]
async fn a_stream_follows_events_subevents_and_subscriptions_from_any_process() {
    let site = Site::on(STORE).await;
    let (api, other) = (site.serve().await, site.serve().await);
    api.subscribe("home", "ada").await;
    api.post(json!({"key": "before", "timelines": ["ada"]})).await;
    api.settle().await;
    let mut stream = api.with_token(&site.token("--read home").await).watch("home").await;

    other.post(json!({"key": "private", "timelines": ["ada"], "fanout": false})).await;
    other.post(json!({"key": "post", "timelines": ["ada", "home", "unlisted"]})).await;
    assert!(!stream.expect("create", "post").await.to_string().contains("unlisted"));
    api.post(json!({"key": "post", "timelines": ["ada"], "data": {"text": "two\nlines"}})).await;
    assert_eq!(stream.expect("update", "post").await["data"]["text"], "two\nlines");
    other.post(json!({"key": "unseen", "parents": ["private"]})).await;
    other.post(json!({"key": "like", "parents": ["before"]})).await;
    stream.expect("subevent.create", "like").await;
    other.delete("/v1/events/like").await.is(204);
    assert_eq!(stream.expect("subevent.delete", "like").await["parents"], json!(["before"]));
    other.post(json!({"key": "post", "timelines": ["elsewhere"]})).await;
    stream.expect("delete", "post").await;

    other.send("PUT", "/v1/timelines/home/subscriptions/bo", json!({"backfill": false})).await.ok();
    stream.expect("subscribe", "").await;
    other.delete("/v1/timelines/home/subscriptions/ada").await.is(204);
    stream.expect("unsubscribe", "").await;
    other.post(json!({"timelines": ["ada"]})).await;
    other.post(json!({"timelines": ["bo"], "time": "2001-01-01T00:00:00Z"})).await;
    other.post(json!({"key": "last", "timelines": ["bo"]})).await;
    stream.expect("create", "last").await;
}

#[tokio::test]
async fn a_stream_resumes_on_another_server_with_no_gap_or_is_told_to_reload() {
    let site = Site::on(STORE).await;
    let (mut api, other) = (site.serve().await, site.serve().await);
    let mut stream = api.watch("home").await;
    api.post(json!({"key": "0", "timelines": ["home"]})).await;
    stream.expect("create", "0").await;
    api.process.signal(rustix::process::Signal::TERM);
    assert!(stream.next().await.is_none() && api.process.ended().await.success());

    let write = async {
        for key in 1..=200 {
            other.post(json!({"key": key.to_string(), "timelines": ["home"]})).await;
        }
    };
    let read = async {
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < 200 {
            stream = other.resume("home", &stream.last_id).await;
            let (first, mut count) = (stream.last_id.clone(), 0);
            while seen.len() < 200 && (count < 7 || stream.last_id == first) {
                let (name, event) = stream.next().await.unwrap();
                let key: usize = event["key"].as_str().unwrap().parse().unwrap();
                assert!(name == "create" && key <= seen.len() + 1, "{name} {key}");
                seen.insert(key);
                count += 1;
            }
        }
    };
    tokio::join!(write, read);
    for foreign in ["1.1", "nonsense"] {
        other.resume("home", foreign).await.expect("reload", "").await;
    }
}

#[tokio::test]
async fn a_browser_needs_a_scoped_token_and_an_allowed_origin_and_is_cut_off_when_it_expires() {
    let site = Site::on(STORE).await;
    let api = site
        .serve_with(&[
            ("PLATFORM_HTTP_ORIGINS", r#"["https://app.example"]"#),
            ("PLATFORM_LOG_LEVEL", "debug,scylla=off"),
        ])
        .await;
    let token = site.token("--read home --expires 4s").await;
    let open = async |origin: &str| {
        let response = api
            .client
            .get(format!("{}/v1/timelines/home/live?token={token}", api.url))
            .header("origin", origin)
            .send()
            .await
            .unwrap();
        (response.headers().get("access-control-allow-origin").cloned(), response)
    };
    let (allowed, response) = open("https://app.example").await;
    assert_eq!(
        (allowed.unwrap().to_str().unwrap(), open("https://other.example").await.0),
        ("https://app.example", None)
    );
    assert!(response.text().await.unwrap().contains("id: "));
    let browser = api.with_token("");
    browser.get(&format!("/v1/timelines/home/live?token={token}")).await.refuses(401, "token_expired", "");
    browser.get(&format!("/v1/timelines/home/live?token={}", api.token)).await.refuses(403, "forbidden", "scoped");
    assert!(!api.process.log().contains(&token));
}

#[tokio::test]
async fn a_client_that_does_not_read_is_dropped_and_holds_up_nobody() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let mut idle = tokio::net::TcpStream::connect(api.url.strip_prefix("http://").unwrap()).await.unwrap();
    idle.write_all(
        format!("GET /v1/timelines/home/live HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\n\r\n", api.token)
            .as_bytes(),
    )
    .await
    .unwrap();
    idle.readable().await.unwrap();
    let mut stream = api.watch("home").await;
    eventually("the idle client was dropped", async || {
        let key = api.post(json!({"timelines": ["home"], "data": {"text": "x".repeat(200_000)}})).await["key"].take();
        stream.expect("create", key.as_str().unwrap()).await;
        api.get("/metrics").await.text.contains("platform_feed_live_dropped_total 1")
    })
    .await;
}

#[tokio::test]
async fn a_burst_of_commits_arrives_whole_with_no_reload() {
    let site = Site::on(STORE).await;
    let feed = site.feed(1 << 20).await;
    let mut live = feed.live(&"home".parse().unwrap(), None).await.unwrap();
    for _ in 0..300 {
        feed.publish(serde_json::from_str(r#"{"timelines": ["home"]}"#).unwrap()).await.unwrap();
    }
    let mut names = Vec::new();
    while names.len() < 300 {
        names.extend(live.next().await.unwrap().messages.iter().map(|message| message.name));
    }
    assert_eq!(names, ["create"; 300]);
}
