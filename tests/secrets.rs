//! No secret is in anything that the platform says, at any level of logging. Every secret here has `hunter2` in it.

use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;

use crate::support::{Bus, Relay, Site, Store, Upstream, Web, eventually, free_port, server_url};

/// The word, the start of it in base64, and its bytes as Rust prints them.
const FORMS: [&str; 3] = ["hunter2", "aHVudGVyM", "104, 117, 110, 116, 101, 114, 50"];

#[track_caller]
fn is_clean(text: &str) {
    let leak = text.lines().find(|line| FORMS.iter().any(|form| line.contains(form)));
    assert_eq!(leak, None);
}

#[tokio::test]
async fn shown_settings_and_their_errors_hide_them() {
    let mut site = Site::embedded();
    site.set("PLATFORM_SECRET", "hunter2".repeat(5));
    site.set("REDIS_URL", "redis://:hunter2@127.0.0.1:1/2?password=hunter2");
    site.set("CASSANDRA_URL", "cassandra://me:hunter2@/x@127.0.0.1,127.0.0.2:1/feeds");
    assert!(site.run("config show").await.ok().contains("redis://<hidden>@127.0.0.1:1/2?<hidden>"));
    let refused = site.run("feed read t").await;
    refused.fails_with("cannot connect to Cassandra");
    is_clean(&refused.stderr);

    let site = Site::embedded();
    for (settings, is_valid) in [
        ("activity.a.poll = 'https://127.0.0.1/v1?email=ada@example.com&key=hunter2'", true),
        ("activity.a.poll = '{{ kwargs.base | safe }}/x?key=hunter2'", true),
        ("activity.a.websocket = 'wss://127.0.0.1#hunter2'", true),
        ("activity.a.command = ['curl', '-H', 'Authorization: Bearer hunter2']", true),
        ("activity.a = { command = ['curl', 'hunter2 {{ args[0] }}'], autostart = true }", false),
        ("activity.a = { websocket = 'ws://127.0.0.1', send = ['hunter2 {{ args[0] }}'], autostart = true }", false),
        ("activity.a = { poll = 'http://127.0.0.1', headers.key = 'hunter2 {{ unknown }}' }", false),
        ("activity.a = { poll = 'http://127.0.0.1', headers.key = '{{ hunter' }", false),
        ("activity.a = { poll = 'http://127.0.0.1', headers = 'key: hunter2' }", false),
        ("subscriber.s = { subscribes_to = 'a', action.webhook = 'https://127.0.0.1/hunter2' }", false),
        ("amqp.url = 'guest:hunter2@127.0.0.1'", false),
        ("redis.url = 'hunter2'", false),
        ("secret = \"hunter2", false),
    ] {
        site.write("platform.toml", settings);
        let (checked, shown) = (site.run("config check").await, site.run("config show").await);
        assert_eq!(checked.success, is_valid, "{settings}: {checked:?}");
        is_clean(&format!("{checked:?} {shown:?}"));
    }
}

mod on_servers {
    use super::*;

    const SETTINGS: &str = r#"
    log.level = "trace"
    activity.socket = { websocket = "ws://hunter2:a@UPSTREAM?key=hunter2", headers.key = "hunter2", send = ["hunter2"], autostart = true }
    activity.poll = { poll = "WEB/hunter2?key=hunter2", headers.key = "hunter2", autostart = true }
    activity.closed = { poll = "http://hunter2:a@CLOSED/hunter2", autostart = true }
    source.x = { type = "x", url = "WEB/hunter2", token = "hunter2", rules = ["a"], max_posts = 1, autostart = true }
    source.sky = { type = "jetstream", url = "ws://CLOSED/hunter2?key=hunter2", autostart = true }

    [subscriber.hook]
    subscribes_to = "a"
    attempts = 1
    action.webhook = { url = "http://CLOSED/hunter2", secret = "hunter2hunter2hunter2hunter2hunt", headers.key = "hunter2 {{ payload.a }}" }
    "#;

    #[tokio::test]
    async fn every_role_fails_at_everything_and_logs_all_that_it_can_without_them() {
        let (upstream, closed) = (Upstream::new().await, format!("127.0.0.1:{}", free_port()));
        let web = Web::new(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response()).await;
        let settings =
            SETTINGS.replace("UPSTREAM", &upstream.address).replace("WEB", &web.url).replace("CLOSED", &closed);
        let mut bus = Bus::at(Site::on(Store::Servers).await, &server_url("AMQP_HOST"), &settings);
        bus.set("PLATFORM_SECRET", "hunter2".repeat(5));
        let address = format!("127.0.0.1:{}", free_port());
        let (token, collector) = (bus.token("").await, format!("http://{closed}/hunter2"));
        let tracing = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_EXPORTER_OTLP_HEADERS", "key=hunter2")];
        let mut up = bus.start(&format!("up --listen {address}"), &tracing);
        let mut socket = upstream.expect("GET /?key=hunter2 ").await.websocket().await;
        futures::StreamExt::next(&mut socket).await;
        drop(socket);
        up.logged("consuming").await;
        bus.publish([("a", json!({"a": 1})), ("a", json!({}))]).await;
        is_clean(&json!(bus.parked("hook", 2).await).to_string());

        let api = crate::support::Api::new(&format!("http://{address}"), &token);
        eventually("every activity had failed", async || {
            !api.get("/v1/activities").await.text.contains(r#""last_error":null"#)
        })
        .await;
        up.logged("ExportError").await;
        for path in ["/v1/activities", "/v1/sources", "/v1/subscribers", "/metrics", "/readyz"] {
            is_clean(&api.get(path).await.text);
        }
        is_clean(&up.log());
        assert!(!up.log().contains(&token));
    }

    #[tokio::test]
    async fn a_login_that_is_refused_is_not_logged() {
        for (variable, command) in
            [("AMQP_HOST", "publish a 1"), ("REDIS_URL", "activities list"), ("MONGODB_URL", "posts export")]
        {
            let (mut site, relay) = (Site::embedded(), Relay::to(&server_url(variable)).await);
            let mut url = url::Url::parse(&relay.url).unwrap();
            url.set_username("nobody").and(url.set_password(Some("hunter2"))).unwrap();
            site.set(variable, url);
            site.set("PLATFORM_LOG_LEVEL", "trace");
            let output = site.run(command).await;
            assert!(!output.success, "{variable}");
            is_clean(&output.stderr);
        }
    }
}
