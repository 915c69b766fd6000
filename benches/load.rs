//! HTTP load from `wrk`, on 64 connections.

use std::process::Command;

use axum::{body::Bytes, response::Response};
use event_platform::runtime::listener;
use futures::StreamExt;
use hyper::service::service_fn;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    community::TEXT,
    support::{Api, Output},
};

pub const CONNECTIONS: usize = 64;
pub const SECONDS: u64 = 5;

/// Pages a second, of random users below `users`.
pub async fn pages(api: &Api, users: usize) -> f64 {
    wrk(api, users, 0, "/v1/timelines/u%d").await
}

/// The same through a filter that every event passes, so that no page is remembered.
pub async fn merged_pages(api: &Api, users: usize) -> f64 {
    wrk(api, users, 0, "/v1/timelines/u%d?kind=post").await
}

/// Pages a second, of one timeline.
pub async fn pages_of(api: &Api, timeline: &str) -> f64 {
    wrk(api, 1, 0, &format!("/v1/timelines/{timeline}")).await
}

/// Requests a second, of which `percent` are posts and the rest pages.
pub async fn posts(api: &Api, users: usize, percent: u8) -> f64 {
    wrk(api, users, percent, "/v1/timelines/u%d").await
}

async fn wrk(api: &Api, users: usize, percent: u8, path: &str) -> f64 {
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{SECONDS}s"), "--timeout", "10s"]);
    wrk.args([
        "-s",
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/load.lua"),
        "-H",
        &format!("Authorization: Bearer {}", api.token),
    ]);
    wrk.args([&api.url, "--", &users.to_string(), &percent.to_string(), path, TEXT]);
    let report = Output::of(wrk, "").await.ok();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.split("Requests/sec:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Reads every user's page once.
pub async fn warm(api: &Api, users: usize) {
    let read = async |user| assert_eq!(api.get(&format!("/v1/timelines/u{user}")).await.status, 200);
    futures::stream::iter(0..users).for_each_concurrent(8, read).await;
}

/// The product's own listener answering with `body`, and with no routing: the most that this machine could do.
pub async fn fixed(like: &Api, body: String) -> (Api, DropGuard) {
    let (socket, stop) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
    let (api, body) = (Api::new(&format!("http://{}", socket.local_addr().unwrap()), &like.token), Bytes::from(body));
    let answers = service_fn(move |_| std::future::ready(Ok(Response::new(body.clone().into()))));
    tokio::spawn(listener::serve(socket, answers, stop.clone()));
    (api, stop.drop_guard())
}
