//! What the tests stand on.

mod api;
mod browser;
mod bus;
mod events;
pub mod process;
mod relay;
mod service;
mod site;
mod upstream;
mod web;

use std::time::{Duration, Instant};

pub use api::{Api, keys};
pub use browser::{Browser, ENTER};
pub use bus::Bus;
pub use process::{Output, Process};
pub use relay::{Fuse, Relay};
pub use service::{Certificate, Service, free_port, tool};
pub use site::{Site, Store, redis_at, server_url};
pub use upstream::{Call, Upstream, commit, located, tweet};
pub use web::Web;

/// Waits for something that must happen. The limit is generous: it only keeps a failure from hanging.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds().await {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        pause(20).await;
    }
}

pub async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}

/// Values as JSON lines.
pub fn lines(values: impl IntoIterator<Item = serde_json::Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}
