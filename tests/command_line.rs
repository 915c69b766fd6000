//! What every role shares: settings, environments, telemetry and shutdown.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Site, lines};

#[tokio::test]
async fn the_environment_wins_over_the_file_and_the_file_over_the_defaults() {
    let mut site = Site::embedded();
    site.write("platform.toml", "\u{FEFF}[feed]\r\ncache_mb = 1\r\nsubevents = 9\r\n");
    site.set("PLATFORM_FEED_CACHE_MB", 2);
    site.set("PLATFORM_APPLICATION_NAME", "set by a hosting service");
    let shown: Value = serde_json::from_str(&site.run("config show --json").await.ok()).unwrap();
    assert_eq!(
        [&shown["feed"]["cache_mb"], &shown["feed"]["subevents"], &shown["drain"]],
        [&json!(2), &json!(9), &json!("20s")]
    );
    site.run("config check --config missing.toml").await.fails_with("missing.toml");
    assert!(!site.path("data").exists());
}

#[tokio::test]
async fn a_misspelt_setting_is_an_error_with_the_near_match() {
    let mut site = Site::embedded();
    site.write("platform.toml", "[feed]\ncache_md = 1");
    site.run("config check").await.fails_with("did you mean `cache_mb`?");
    site.write("platform.toml", "drain = \"soon\"");
    site.run("config check").await.fails_with("setting `drain`");
    site.write("platform.toml", "drain = 30");
    site.run("config check").await.fails_with("with its unit");
    site.write("platform.toml", "http.origins = ['app.example.com']");
    site.run("config check").await.fails_with("needs its scheme");
    site.set("PLATFORM_DATADIR", "x");
    site.run("config check").await.fails_with("did you mean PLATFORM_DATA_DIR?");
}

#[tokio::test]
async fn a_range_of_time_that_is_reversed_is_refused() {
    let (site, since, until) = (Site::embedded(), "2021-01-01T00:00:00Z", "2020-01-01T00:00:00Z");
    for command in ["nearby --lat 0 --lon 0", "posts export", "posts delete"] {
        site.run(&format!("{command} --since {since} --until {until}")).await.fails_with("is later than until");
    }
    let path = format!("/v1/nearby?lat=0&lon=0&since={since}&until={until}");
    site.serve().await.get(&path).await.refuses(400, "invalid_request", "is later than until");
}

#[tokio::test]
async fn the_test_environment_has_its_own_stores() {
    let mut site = Site::embedded();
    site.pipe("feed import -", lines([json!({"event": {}})])).await.ok();
    site.set("PLATFORM_ENV", "test");
    assert_eq!(site.run("feed export").await.ok(), "");
    site.run("db drop --yes").await.ok();
    site.set("PLATFORM_ENV", "development");
    assert_eq!(site.run("feed export").await.ok().lines().count(), 1);
}

#[tokio::test]
async fn metrics_count_requests_by_route() {
    let site = Site::embedded();
    let api = site.serve().await;
    for name in ["a", "b"] {
        api.timeline(name).await;
    }
    let metrics = api.get("/metrics").await.text;
    assert!(metrics.contains(r#"_count{route="/v1/timelines/{name}",access="read",status="200"} 2"#), "{metrics}");
}

#[tokio::test]
async fn a_signal_drains_requests_in_hand_up_to_a_deadline() {
    for (signal, drain, finish) in [(Signal::TERM, "1m", true), (Signal::INT, "200ms", false)] {
        let site = Site::embedded();
        let mut server = site.serve_with(&[("PLATFORM_DRAIN", drain)]).await;
        let mut socket = tokio::net::TcpStream::connect(&server.url["http://".len()..]).await.unwrap();
        let head =
            format!("POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {}\r\nExpect: 100-continue\r\n", server.token);
        socket.write_all(format!("{head}Content-Length: 2\r\n\r\n").as_bytes()).await.unwrap();
        socket.read_u8().await.unwrap();
        server.process.signal(signal);
        server.process.signal(signal);
        server.process.logged("stopping").await;
        if finish {
            socket.write_all(b"{}").await.unwrap();
        }
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        assert_eq!(
            (answer.contains("201 Created"), server.process.ended().await.success()),
            (finish, finish),
            "{answer}"
        );
    }
}
