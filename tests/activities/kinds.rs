//! The kinds that the settings can declare.

use axum::{http::StatusCode, response::IntoResponse};
use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::support::{Site, Web, eventually, process::alive};

const RECORD: &str = r#"action.command = ["sh", "-c", 'echo "$(cat)" >> out']"#;

#[tokio::test]
async fn a_commands_lines_go_to_its_action_and_it_resumes_from_its_checkpoint_after_a_crash() {
    let site = Site::embedded();
    let script = r#"n=${ACTIVITY_CHECKPOINT#null}; n=$((n + 1)); echo "$ACTIVITY_ARGS" > args; sleep 100 & echo $! >> children
        echo "{\"n\": $n}"; echo not json; echo "{\"checkpoint\": $n}"; [ $n = 3 ] && wait; echo broken >&2; exit 3"#;
    let action = r#"action.feed.event = { key = "{{ payload.n }}", timelines = ["{{ kwargs.site }}"] }"#;
    site.write("platform.toml", format!("[activity.crawl]\ncommand = [\"sh\", \"-c\", '''{script}''']\n{action}"));
    let (_runner, api) = (site.start("activities", &[]), site.serve().await);
    site.run("activities start crawl 1 site=$(x)").await.ok();

    eventually("three runs had written", async || api.timeline("$(x)").await == ["3", "2", "1"]).await;
    let listed = api.get("/v1/activities").await.ok()["activities"][0].take();
    assert_eq!(
        (&listed["restarts"], &listed["last_error"]),
        (&json!(2), &json!("sh ended with exit status: 3: broken"))
    );
    assert_eq!(site.lines("args", 1).await, [r#"{"args":[1],"kwargs":{"site":"$(x)"}}"#]);
    assert_eq!(site.lines("children", 3).await.iter().map(|id| alive(id)).collect::<Vec<_>>(), [false, false, true]);
}

#[tokio::test]
async fn a_websocket_sends_its_opening_pings_and_connects_again_after_a_stall() {
    let (site, listener) = (Site::embedded(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = listener.local_addr().unwrap();
    let opening = r#"send = [{ subscribe = "{{ args[0] }}" }]"#;
    site.write(
        "platform.toml",
        format!(
            "[activity.ticks]\nwebsocket = \"ws://{address}/\"\n{opening}\nping = \"200ms\"\nstall = \"1s\"\n{RECORD}"
        ),
    );
    let mut runner = site.start("activities", &[]);
    site.run("activities start ticks 7").await.ok();

    let mut silent = Vec::new();
    for tick in ["1", "2"] {
        let mut socket = tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), Message::text(r#"{"subscribe":7}"#));
        socket.send(Message::text(tick)).await.unwrap();
        // Reading answers the pings, which keeps the link alive for longer than the stall.
        for _ in 0..7 {
            assert!(socket.next().await.unwrap().unwrap().is_ping());
        }
        silent.push(socket);
    }
    runner.logged("the server sent nothing for 1s").await;
    assert_eq!(site.lines("out", 2).await, ["1", "2"]);
}

#[tokio::test]
async fn a_poll_passes_on_each_new_body_once_even_across_a_failure() {
    let web = Web::new(|calls| {
        let version = if calls.len() < 6 { "1" } else { "2" };
        match calls.last().unwrap().headers.get("if-none-match") {
            _ if calls.len() == 3 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            Some(etag) if etag == version => StatusCode::NOT_MODIFIED.into_response(),
            _ => ([("etag", version)], version).into_response(),
        }
    })
    .await;
    let site = Site::embedded();
    let poll = format!("poll = \"{}/?q={{{{ args[0] }}}}\"\ninterval = \"50ms\"\nheaders.x-key = \"k\"", web.url);
    site.write("platform.toml", format!("[activity.prices]\n{poll}\nautostart = [{{ args = [\"a&b\"] }}]\n{RECORD}"));
    let _runner = site.start("activities", &[]);
    let calls = web.calls(9).await;
    assert_eq!(site.lines("out", 2).await, ["1", "2"]);
    assert!(calls.iter().all(|call| call.uri == "/?q=a%26b" && call.headers["x-key"] == "k"));
    assert!(calls[1..].iter().all(|call| call.headers.contains_key("if-none-match")));
}

#[tokio::test]
async fn a_poll_that_is_told_to_wait_does_and_a_websockets_login_is_sent() {
    let (site, upstream) = (Site::embedded(), crate::support::Upstream::new().await);
    let web = Web::new(|_| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response()).await;
    let poll = format!("activity.poll = {{ poll = '{}', interval = '50ms', autostart = true }}", web.url);
    let socket = format!("activity.socket = {{ websocket = 'ws://a:b%40@{}?c', autostart = true }}", upstream.address);
    site.write("platform.toml", format!("{poll}\n{socket}"));
    let _runner = site.start("activities", &[]);
    assert_eq!(upstream.expect("GET /?c ").await.header("authorization"), Some("Basic YTpiQA=="));
    let calls = web.calls(2).await;
    assert!((calls[1].at - calls[0].at).as_secs() >= 2);
}
