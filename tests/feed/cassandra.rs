//! What is particular to the store on Cassandra.

use scylla::client::session::Session;
use serde_json::json;

use super::STORE;
use crate::support::{Site, lines, server_url};

pub async fn number(session: &Session, cql: &str) -> i64 {
    session.query_unpaged(cql, ()).await.unwrap().into_rows_result().unwrap().first_row::<(i64,)>().unwrap().0
}

#[tokio::test]
async fn what_is_missing_from_the_set_up_is_named() {
    let mut site = Site::on_cassandra(&server_url("CASSANDRA_URL"));
    site.set("PLATFORM_ENV", "test");
    site.run("feed-server").await.fails_with("run `platform db init`");
    for _ in 0..2 {
        assert!(site.run("db init").await.stderr.contains("_test at "));
    }
    site.run("feed read t").await.ok();
    site.run("db drop").await.fails_with("pass --yes");
    site.run("db drop --yes").await.ok();
    site.run("feed read t").await.fails_with("run `platform db init`");

    site.env.remove("PLATFORM_SECRET");
    site.run("feed-server").await.fails_with("set PLATFORM_SECRET");
    site.env.remove("REDIS_URL");
    site.run("config check").await.fails_with("CASSANDRA_URL needs REDIS_URL");
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let site = Site::on(STORE).await;
    site.cassandra().await.query_unpaged("UPDATE meta SET value = 99 WHERE name = 'format'", ()).await.unwrap();
    site.run("feed read t").await.fails_with("has format 99");
}

#[tokio::test]
async fn a_timeline_that_gained_and_lost_150_000_events_has_none_of_their_tombstones_in_its_way() {
    let site = Site::on(STORE).await;
    let session = site.cassandra().await;
    let event = |n: usize| json!({"event": {"key": n.to_string(), "timelines": ["t"], "fanout": false}});
    site.pipe("feed import -", lines((0..=150_000).map(event))).await.ok();
    assert_eq!(number(&session, "SELECT max(writes) FROM segments").await, 10_000);
    site.pipe("feed import -", lines((1..=150_000).map(|n| json!({"delete_event": {"key": n.to_string()}}))))
        .await
        .ok();

    // Of the timeline and of all events, only the segment with the survivor and the open one are left to read.
    assert_eq!(number(&session, "SELECT count(*) FROM segments").await, 4);
    let api = site.serve().await;
    let started = std::time::Instant::now();
    assert_eq!(api.timeline("t").await, ["0"]);
    println!("the first page took {:?}", started.elapsed());
    assert_eq!(site.run("feed export").await.ok().lines().count(), 1);
}

#[tokio::test]
async fn a_cascade_drops_the_segments_that_it_empties() {
    let site = Site::on(STORE).await;
    let session = site.cassandra().await;
    let event = |n: usize| json!({"event": {"key": n.to_string(), "objects": {"by": "ada"}}});
    site.pipe("feed import -", lines((0..10_500).map(event))).await.ok();
    let in_use = async || number(&session, "SELECT count(*) FROM segments WHERE writes > 100 ALLOW FILTERING").await;
    assert_eq!(in_use().await, 4);
    site.serve_with(&[("PLATFORM_FEED_CASCADE_WAIT", "5m")]).await.delete("/v1/objects/ada").await.is(204);
    assert_eq!(in_use().await, 2);
    assert_eq!(number(&session, "SELECT max(length) FROM segments").await, 0);
}
