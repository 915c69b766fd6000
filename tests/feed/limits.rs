//! Input at and past each stated limit.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Site, eventually, lines};

#[tokio::test]
async fn each_limit_is_reached_and_then_refused_by_name() {
    let site = Site::embedded();
    let api = site.serve().await;
    let names = |count: usize| (0..count).map(|n| n.to_string()).collect::<Vec<_>>();
    let nested = |levels: usize| (0..levels).fold(json!(1), |inner, _| json!({"a": inner}));
    let cases = [
        (json!({"key": "é".repeat(256)}), json!({"key": "é".repeat(256) + "x"}), "512 bytes"),
        (json!({"data": {"a": "x".repeat(262_136)}}), json!({"data": {"a": "x".repeat(262_137)}}), "256 kB"),
        (json!({"data": nested(64)}), json!({"data": nested(65)}), "64 levels"),
        (json!({"timelines": names(5000)}), json!({"timelines": names(5001)}), "limit of 5000"),
        (json!({"time": "2020-01-01 00:00:00+01:00"}), json!({"time": "2020-01-01 00:00:00"}), "with a zone"),
        (json!({"location": {"lat": -90, "lon": 180}}), json!({"location": {"lat": 91, "lon": 0}}), "within ±90"),
        (json!({}), json!([]), "must be a JSON object"),
    ];
    for (within, past, message) in cases {
        api.post(within).await;
        api.send("POST", "/v1/events", past).await.refuses(400, "invalid_request", message);
    }
    api.get("/v1/events?limit=1000").await.ok();
    api.get("/v1/events?limit=1001").await.refuses(400, "invalid_request", "1 to 1000");
    api.get("/v1/events?cursor=x").await.refuses(400, "invalid_request", "cursor");
    api.get(&format!("/v1/timelines/{}", "x".repeat(513))).await.refuses(400, "invalid_request", "512 bytes");
}

#[tokio::test]
async fn a_batch_with_a_bad_line_writes_nothing() {
    let site = Site::embedded();
    site.pipe("feed import -", "[\n{}]").await.fails_with("-:1: it is a list");
    let api = site.serve().await;
    let good = |count: usize| lines((0..count).map(|_| json!({"event": {}})));
    api.send("POST", "/v1/batch", good(2) + "\n{\"evnt\": {}}").await.refuses(
        400,
        "invalid_request",
        "line 4: unknown variant `evnt`",
    );
    api.send("POST", "/v1/batch", good(10_001)).await.refuses(413, "too_large", "10000 operations");
    assert!(api.all("/v1/events", 10).await.is_empty());
    assert_eq!(api.send("POST", "/v1/batch", good(10_000)).await.ok(), json!({"applied": 10_000, "changed": 10_000}));

    let mut socket = tokio::net::TcpStream::connect(&api.url["http://".len()..]).await.unwrap();
    let head =
        format!("POST /v1/batch HTTP/1.1\r\nAuthorization: Bearer {}\r\nContent-Length: 16777217\r\n\r\n", api.token);
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("16 MB"), "{answer}");
}

#[tokio::test]
async fn a_timeline_takes_100_000_subscriptions_and_no_more() {
    let site = Site::embedded();
    let subscribe = |n: usize| json!({"subscribe": {"timeline": "t", "source": n.to_string()}});
    site.pipe("feed import -", lines((0..100_001).map(subscribe)))
        .await
        .fails_with("-:100001: timeline t is at the limit of 100000");
    let api = site.serve().await;
    let post = json!({"event": {"key": "e", "timelines": ["5"]}});
    api.send("POST", "/v1/batch", lines([post.clone(), subscribe(100_000)])).await.refuses(
        409,
        "too_many_subscriptions",
        "line 2",
    );
    api.get("/v1/events/e").await.is(404);
    api.batch([post, subscribe(5), json!({"unsubscribe": {"timeline": "t", "source": "6"}}), subscribe(100_000)]).await;
    assert_eq!(api.timeline("t").await, ["e"]);
}

#[tokio::test]
async fn a_page_of_large_events_ends_early_with_a_cursor() {
    let site = Site::embedded();
    site.pipe("feed import -", lines((0..70).map(|n| json!({"event": {"data": {"n": n, "a": "x".repeat(250_000)}}}))))
        .await
        .ok();
    let api = site.serve().await;
    let first = api.get("/v1/events?limit=100").await.ok();
    let second = api.get(&format!("/v1/events?limit=100&cursor={}", first["next"].as_str().unwrap())).await.ok();
    assert_eq!([&first, &second].map(|page| page["events"].as_array().unwrap().len()), [68, 2]);
}

#[tokio::test]
async fn writes_past_the_queue_get_503_and_take_no_memory_while_reads_go_on() {
    let site = Site::embedded();
    let server = site.serve().await;
    let blocker = rusqlite::Connection::open(site.path("data/feeds.db")).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (body, shed) = (json!({"data": {"a": "x".repeat(250_000)}}).to_string(), std::cell::Cell::new(0));
    let write = async || loop {
        match server.try_send("POST", "/v1/events", &body).await {
            Ok(answer) if answer.status == 201 => return,
            Ok(answer) => {
                assert_eq!(answer.headers["retry-after"], "1");
                answer.refuses(503, "overloaded", "queue");
                shed.set(shed.get() + 1);
            }
            // The server may answer and close before the whole body is sent.
            Err(_) => {}
        }
    };
    let watch = async {
        eventually("250 MB of writes were shed", async || shed.get() > 1000).await;
        server.get("/v1/timelines/t").await.ok();
        assert!(server.process.megabytes("RssAnon") < 200, "{} MB", server.process.megabytes("RssAnon"));
        blocker.execute_batch("ROLLBACK").unwrap();
    };
    tokio::join!(futures::future::join_all((0..160).map(|_| write())), watch);
}

#[tokio::test]
async fn a_line_with_no_end_is_refused_while_it_still_arrives_and_takes_no_memory() {
    for command in ["feed import -", "ingest -"] {
        let site = Site::embedded();
        let mut command = tokio::process::Command::from(site.command(command));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(std::fs::File::create(site.path("errors")).unwrap());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(br#"{"text": ""#).await.unwrap();
        tokio::io::copy(&mut tokio::io::repeat(b'x').take(300 << 20), &mut input).await.unwrap();
        let errors = || std::fs::read_to_string(site.path("errors")).unwrap();
        eventually("the line was refused", async || errors().contains("over the limit of 16 MB")).await;
        assert!(crate::support::process::megabytes(child.id().unwrap(), "RssAnon").unwrap() < 120);
    }
}

#[tokio::test]
async fn millions_of_names_are_refused_at_the_first_one_past_the_limit() {
    let site = Site::embedded();
    let server = site.serve().await;
    let (many, some) = (vec!["a"; 3_000_000], vec!["a"; 3_000]);
    let roles = serde_json::Map::from_iter((0..1000).map(|role| (role.to_string(), json!(some))));
    for event in [json!({"timelines": many}), json!({"objects": {"a": many}}), json!({"mentions": roles})] {
        server.send("POST", "/v1/events", event).await.refuses(400, "invalid_request", "limit of 5000");
    }
    assert!(server.process.megabytes("VmHWM") < 150, "{} MB", server.process.megabytes("VmHWM"));
}
