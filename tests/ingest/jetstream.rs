//! Jetstream, in both wire formats, against a local server that replays from a cursor.

use futures::SinkExt;
use serde_json::json;

use crate::support::{Call, Process, Site, Upstream, commit, located};

fn cursor(call: &Call) -> Option<i64> {
    call.head.split("cursor=").nth(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
}

#[tokio::test]
async fn after_kill_9_it_resumes_with_nothing_lost_or_doubled() {
    let start = jiff::Timestamp::now().as_microsecond() + 1_000_000_000;
    for (path, filter) in
        [("/subscribe", "wantedCollections"), ("/xrpc/network.bsky.jetstream.subscribeEvents", "collections")]
    {
        let (site, upstream, is_v2) = (Site::embedded(), Upstream::new().await, filter == "collections");
        site.write(
            "platform.toml",
            format!(
                "source.sky = {{ type = 'jetstream', url = 'ws://{}{path}' }}\nactivities.lease = '2s'",
                upstream.address
            ),
        );
        let frames = (1..=900).map(|seq| {
            let time = start + seq * 1_000_000;
            let v1 = commit(time, &seq.to_string(), located("hi"));
            let mut payload = v1["commit"].clone();
            (payload["did"], payload["seq"]) = (json!("did:plc:a"), json!(seq));
            payload["time"] = json!(jiff::Timestamp::from_microsecond(time).unwrap());
            ([seq, time], if is_v2 { json!({"$type": "message", "payload": payload}) } else { v1 })
        });
        for upto in [300, 600, 900] {
            let _killed_at_the_end = Process::spawn(&mut site.command("ingest sky"));
            let call = upstream.expect(&format!("GET {path}?{filter}=app.bsky.feed.post")).await;
            let from = cursor(&call).unwrap_or(0);
            assert_eq!(from > 0, upto > 300);
            let mut socket = call.websocket().await;
            for (index, (_, frame)) in frames
                .clone()
                .take(upto)
                .enumerate()
                .filter(|(_, (place, _))| place[usize::from(from >= 10_i64.pow(15))] >= from)
            {
                socket.send(frame.to_string().into()).await.unwrap();
                // The rest is in flight when the process is killed.
                if index + 1 == upto - 100 {
                    site.comes_to_hold(upto - 100).await;
                }
            }
            if upto == 900 {
                site.comes_to_hold(900).await;
            }
        }
    }
}

#[tokio::test]
async fn a_cursor_that_is_too_old_is_a_gap_and_a_deleted_account_is_purged() {
    let (site, upstream) = (Site::embedded(), Upstream::new().await);
    site.write(
        "platform.toml",
        format!("source.sky = {{ type = 'jetstream', url = 'ws://{}/xrpc/s' }}", upstream.address),
    );
    let mut ingest = Process::spawn(&mut site.command("ingest"));
    let frame = |payload| json!({"$type": "message", "payload": payload}).to_string().into();
    let post = json!({"seq": 5, "did": "did:plc:a", "time": "2024-01-01T00:00:00Z", "operation": "create", "collection": "app.dropanchor.checkin",
        "rkey": "r", "record": located("here")});
    let mut socket = upstream.expect("GET /xrpc/s").await.websocket().await;
    socket.send(frame(post)).await.unwrap();
    site.comes_to_hold(1).await;
    drop(socket);

    let call = upstream.expect("GET /xrpc/s").await;
    assert_eq!(cursor(&call), Some(5));
    call.answer(400, json!({"error": "CursorTooOld"})).await;
    let call = upstream.expect("GET /xrpc/s").await;
    assert_eq!(cursor(&call), Some(1_704_067_195_000_000));
    let mut socket = call.websocket().await;
    socket.send(frame(json!({"name": "OutdatedCursor"}))).await.unwrap();
    socket
        .send(frame(
            json!({"seq": 99, "did": "did:plc:a", "time": "2024-01-05T00:00:00Z", "account": {"status": "deleted"}}),
        ))
        .await
        .unwrap();
    assert!(ingest.logged("gap:").await.contains(r#""from":"2024-01-01T00:00:00Z","to":"2024-01-05T00:00:00Z""#));
    site.comes_to_hold(0).await;
}

#[tokio::test]
async fn a_stream_that_has_brought_nothing_yet_resumes_from_when_it_began() {
    let (site, upstream) = (Site::embedded(), Upstream::new().await);
    site.write("platform.toml", format!("source.sky = {{ type = 'jetstream', url = 'ws://{}' }}", upstream.address));
    let _ingest = Process::spawn(&mut site.command("ingest"));
    let call = upstream.expect("GET /subscribe").await;
    let began = jiff::Timestamp::now().as_microsecond();
    assert_eq!(cursor(&call), None);
    drop(call.websocket().await);
    assert!(cursor(&upstream.expect("GET /subscribe").await).unwrap() >= began - 5_000_000);
}
