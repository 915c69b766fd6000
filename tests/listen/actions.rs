//! Each action.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use axum::{http::StatusCode, response::IntoResponse};
use base64::{Engine, prelude::BASE64_STANDARD};
use event_platform::{CancellationToken, action::Tools, listen, runtime::Health};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    listen::recorder,
    support::{Bus, Web, eventually, pause},
};

const KEY: &[u8] = b"twenty-four bytes or more";

fn webhook(url: &str, more: &str) -> String {
    let action = format!(r#"action.webhook = {{ url = "{url}", secret = "whsec_{}" }}"#, BASE64_STANDARD.encode(KEY));
    format!("[subscriber.hook]\nsubscribes_to = \"hook.#\"\nretry_delay = \"50ms\"\n{action}\n{more}\n")
}

#[tokio::test]
async fn templates_make_operations_in_the_queues_order_and_wait_for_a_store_that_is_down() {
    let bus = Bus::new(
        r#"[subscriber.posts]
        subscribes_to = ["post.*", "draft.*"]
        when = "payload.published"
        attempts = 1
        [[subscriber.posts.action.feed]]
        when = "routing_key != 'post.destroy'"
        event = { key = "{{ payload.id }}", timelines = ["user_{{ payload.by }}"], data = { text = "{{ payload.text }}", n = "{{ payload.id }}" } }
        [[subscriber.posts.action.feed]]
        when = "routing_key == 'post.destroy'"
        delete_event = { key = "{{ payload.id }}" }

        [subscriber.raw]
        subscribes_to = "operation"
        action.feed = true"#,
    );
    let (mut listener, api) = (bus.listen().await, bus.serve().await);
    let database = rusqlite::Connection::open(bus.path("data/feeds.db")).unwrap();
    database
        .execute_batch("CREATE TRIGGER down BEFORE INSERT ON journal BEGIN SELECT RAISE(ABORT, 'down'); END")
        .unwrap();

    let text = "\"}, \"key\": \"x\" {{ 1 + 1 }}";
    let post = |id: u64| json!({"id": id, "by": 7, "text": text, "published": true});
    let bad =
        [json!({"id": 1, "by": null, "text": "", "published": true}), json!({"id": 1, "published": true}), json!({})];
    bus.publish(bad.into_iter().chain([json!({"published": false})]).map(|payload| ("post.create", payload))).await;
    bus.publish((0..500).flat_map(|id| [("post.create", post(id)), ("post.destroy", post(id))])).await;
    bus.publish([
        ("draft.publish", post(9_007_199_254_740_993)),
        ("operation", json!({"subscribe": {"timeline": "home", "source": "user_7"}})),
    ])
    .await;
    listener.logged("waiting for the feed store").await;
    pause(300).await;
    database.execute_batch("DROP TRIGGER down").unwrap();

    eventually("the last post arrived", async || api.timeline("home").await.contains(&"9007199254740993".into())).await;
    let events = api.all("/v1/events", 10).await;
    assert_eq!((events.len(), &events[0]["data"]), (1, &json!({"text": text, "n": 9_007_199_254_740_993_u64})));
    assert!(bus.parked("posts", 3).await.iter().all(|parked| parked["reason"].as_str().unwrap().contains("undefined")));
}

#[tokio::test]
async fn a_webhook_is_signed_and_the_trace_follows_a_message_through_a_publish() {
    let web = Web::new(|_| ().into_response()).await;
    let relay = "[subscriber.relay]\nsubscribes_to = \"in\"\naction.publish = \"hook.{{ payload.n }}\"\n";
    let bus = Bus::new(
        &(webhook(&format!("{}/to/{{{{ payload.name }}}}", web.url), "")
            .replace("{ url", "{ headers.content-type = 'a/b', url")
            + relay),
    );
    let _listener = bus.listen().await;
    let (body, trace) = (r#"{"name":"../a?b#c","n":1}"#, "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    bus.run(&format!("publish in {body} --header traceparent={trace}")).await.ok();

    let call = &web.calls(1).await[0];
    let header = |name: &str| call.headers[name].to_str().unwrap();
    assert_eq!(
        (&*call.uri, &*call.body, header("traceparent"), header("routing-key")),
        ("/to/..%2Fa%3Fb%23c", body.as_bytes(), trace, "hook.1")
    );
    assert_eq!(Vec::from_iter(call.headers.get_all("content-type")), ["a/b"]);
    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature = BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY), signed.as_bytes(), &signature).unwrap();
}

#[tokio::test]
async fn a_webhook_honours_retry_after_without_holding_up_a_short_retry_and_follows_no_redirect() {
    let web = Web::new(|calls| match &*calls.last().unwrap().body {
        b"\"long\"" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "100")]).into_response(),
        b"\"short\"" => (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")]).into_response(),
        b"\"gone\"" => StatusCode::GONE.into_response(),
        _ => (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]).into_response(),
    })
    .await;
    let bus = Bus::new(&webhook(&web.url, "attempts = 2"));
    let _listener = bus.listen().await;
    bus.publish([("hook", json!("long"))]).await;
    web.calls(1).await;
    bus.publish(["short", "gone", "moved"].map(|word| ("hook", json!(word)))).await;

    bus.parked("hook", 3).await;
    let calls = web.calls(6).await;
    let of = |word: &str| calls.iter().filter(|call| call.body == json!(word).to_string()).collect::<Vec<_>>();
    assert_eq!(["long", "short", "gone", "moved"].map(|word| of(word).len()), [1, 2, 1, 2]);
    let short = of("short");
    assert!(short[1].at - short[0].at >= Duration::from_secs(1));
    assert_eq!(short[0].headers["webhook-id"], short[1].headers["webhook-id"]);
    assert!(calls.iter().all(|call| call.uri == "/"));
}

#[tokio::test]
async fn a_command_gets_metadata_and_no_secrets_and_its_timeout_ends_all_that_it_started() {
    let script = "case $body in 1) env > env; exit 65;; 2) sleep 100 & echo $! > child; wait;; esac";
    let mut bus = Bus::new(&recorder("s", "a.*", "timeout = \"1s\"\nattempts = 2", script));
    bus.set("PLATFORM_SECRET", "hunter2".repeat(5));
    bus.set("OWN", "kept");
    let _listener = bus.listen().await;
    bus.run("publish a.$(x) 1 --header h=v").await.ok();
    bus.run("publish a.b 2").await.ok();

    let parked = bus.parked("s", 2).await;
    assert_eq!((&parked[0]["attempts"], &parked[1]["reason"]), (&json!(1), &json!("it took over the timeout of 1s")));
    let environment = bus.lines("env", 1).await.join("\n");
    for given in ["OWN=kept", "MESSAGE_ROUTING_KEY=a.$(x)", r#"MESSAGE_HEADERS={"h":"v"}"#, "MESSAGE_ID=0"] {
        assert!(environment.contains(given), "{environment}");
    }
    assert!(!environment.contains("hunter2") && !environment.contains("amqp://"), "{environment}");
    assert!(!crate::support::process::alive(&bus.lines("child", 1).await[0]));
}

#[tokio::test]
async fn a_rust_handler_gets_a_typed_payload_and_may_panic() {
    let bus = Bus::new(
        "[subscriber.s]\nsubscribes_to = \"a\"\nattempts = 2\nretry_delay = \"50ms\"\naction.handler = \"add\"",
    );
    let (settings, sum, mut tools) = (bus.settings(&[]), Arc::new(Mutex::new(0)), Tools::default());
    let total = sum.clone();
    tools.handlers.add("add", move |number: u32, _| {
        *total.lock() += 100 / number;
        async { Ok(()) }
    });
    let (health, stop, broker) = (Health::default(), CancellationToken::new(), settings.broker().unwrap());
    let drive = async {
        pause(1).await;
        eventually("it was ready", async || health.failing().is_empty()).await;
        bus.publish([json!(0), json!("text"), json!(1), json!(2)].map(|payload| ("a", payload))).await;
        let mut parked = bus.parked("s", 2).await;
        parked.sort_by_key(|message| message["attempts"].as_u64());
        assert!(parked[0]["reason"].as_str().unwrap().contains("expected u32"), "{parked:?}");
        assert_eq!(parked[1]["reason"], "the handler panicked: attempt to divide by zero");
        stop.cancel();
    };
    tokio::join!(listen::run(&settings.subscriber, &broker, &tools, &health, stop.clone()), drive).0.unwrap();
    assert_eq!(*sum.lock(), 150);
}
