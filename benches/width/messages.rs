//! Each action and the relay through AMQP, with small messages and with large ones.

use axum::response::IntoResponse;
use serde_json::json;

use super::{Floor, Rows};
use crate::{
    backlog::{Backlog, FEED, PREFETCH, bus, webhook},
    community::import,
    support::Web,
};

pub async fn rows(scale: usize) -> Rows {
    let (mut rows, web) = (Rows { heading: "AMQP".into(), ..Rows::default() }, Web::new(|_| ().into_response()).await);
    let plain = bus("action.handler = 'nothing'").await;
    for (size, backlog) in [
        ("250 B", Backlog { count: 3_000 * scale, bytes: 250 }),
        ("100 kB", Backlog { count: 100 * scale, bytes: 100_000 }),
    ] {
        let sending = Floor("bare publishing", 1e3 / backlog.publish_bare(&plain).await);
        let taking = Floor("bare consuming", 1e3 / backlog.consume_bare(&plain, PREFETCH).await);
        rows.add(&format!("library, publishing {size}"), 1e3 / backlog.publish(&plain).await, sending);
        rows.add(&format!("a handler, {size}"), 1e3 / backlog.handle(&plain).await, taking);
        for (name, action) in [("feed", FEED), ("publish", "action.publish = 'b'"), ("webhook", &webhook(&web))] {
            rows.add(&format!("the {name} action, {size}"), 1e3 / backlog.drain(&bus(action).await).await, taking);
        }
        let few = Backlog { count: 100 * scale, ..backlog };
        let spawning = super::median(async || drop(tokio::process::Command::new("true").status().await)).await;
        rows.add(
            &format!("the command action, {size}"),
            1e3 / few.drain(&bus("action.command = ['true']").await).await,
            Floor("a process", spawning),
        );

        // The queue counts what the relay publishes, and its own subscriber is left out of the settings.
        let relayed = bus("action.command = ['true']").await;
        let (_connection, channel) = relayed.channel().await;
        let (queue, exchange) = (format!("{}.s", relayed.exchange).into(), relayed.exchange.as_str().into());
        channel.queue_bind(queue, exchange, "note.*".into(), Default::default(), Default::default()).await.unwrap();
        let settings = std::fs::read(relayed.path("platform.toml")).unwrap();
        relayed.write("platform.toml", "feed.publish.note = {}");
        import(
            &relayed,
            (0..backlog.count).map(|n| {
                json!({"event": {"kind": "note", "data": {"n": n, "text": "x".repeat(backlog.bytes)}}}).to_string()
            }),
        );
        rows.add(&format!("the relay, {size}"), 1e3 / backlog.until(&relayed, "queued").await, sending);
        relayed.write("platform.toml", settings);
    }
    rows
}
