//! What is particular to the store on Cassandra.

use std::collections::HashMap;

use scylla::client::session::Session;
use serde_json::{Value, json};

use super::STORE;
use crate::support::{Api, Site, lines, server_url};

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
async fn the_tables_that_pages_read_are_compressed_in_small_chunks() {
    let site = Site::on(STORE).await;
    let session = site.cassandra().await;
    for table in ["records", "lists", "segments", "heads"] {
        let query = "SELECT compression FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
        let rows = session.query_unpaged(query, (session.get_keyspace(), table)).await.unwrap();
        let (options,): (HashMap<String, String>,) = rows.into_rows_result().unwrap().first_row().unwrap();
        assert!(options.get("chunk_length_in_kb").is_none_or(|length| length == "4"), "{table}: {options:?}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let site = Site::on(STORE).await;
    site.cassandra().await.query_unpaged("UPDATE meta SET value = 99 WHERE name = 'format'", ()).await.unwrap();
    site.run("feed read t").await.fails_with("has format 99");
    site.run("db init").await.fails_with("has format 99");
}

/// `home` follows 200 sources, each of which has an old event and a new one.
async fn with_200_sources() -> Site {
    let site = Site::on(STORE).await;
    let operations = (0..200).flat_map(|n| {
        let post = |age, year| json!({"event": {"key": format!("{age}{n}"), "timelines": [n.to_string()], "time": format!("{}-01-01T00:00:00Z", year + n)}});
        [json!({"subscribe": {"timeline": "home", "source": n.to_string()}}), post("new", 2000), post("old", 1000)]
    });
    site.pipe("feed import -", lines(operations)).await.ok();
    site
}

/// A page of `home`, and the lists that the server has read by then.
async fn page(api: &Api, cursor: &Value) -> (Value, usize) {
    let page = api.get(&format!("/v1/timelines/home?cursor={}", cursor.as_str().unwrap_or_default())).await.ok();
    let metrics = api.get("/metrics").await.text;
    let lists = metrics.lines().find_map(|line| line.strip_prefix(r#"platform_feed_cache_misses_total{of="list"} "#));
    (page, lists.unwrap().parse().unwrap())
}

#[tokio::test]
async fn a_cold_page_opens_only_the_sources_with_the_best_heads_and_later_pages_are_kept() {
    let site = with_200_sources().await;
    let (one, other) = (site.serve().await, site.serve().await);
    let (mut last, lists) = page(&one, &Value::Null).await;
    // Those of the page, the one that shows that there is more, and the timeline's own list.
    assert_eq!((&last["events"][0]["key"], lists), (&json!("new199"), 22));
    for _ in 0..3 {
        last = page(&one, &last["next"]).await.0;
    }
    // This server does not see the pages in between.
    page(&other, &Value::Null).await;
    let (fifth, lists) = page(&other, &last["next"]).await;
    assert_eq!(fifth["events"][0]["key"], "new119");
    assert_eq!(page(&other, &last["next"]).await, (fifth, lists));
}

#[tokio::test]
async fn a_keyspace_of_format_1_opens_whole_after_a_migration_that_keeps_its_old_writers_out() {
    let site = with_200_sources().await;
    let (session, exported) = (site.cassandra().await, site.run("feed export").await.ok());
    for cql in [
        "DROP TABLE heads",
        "ALTER TABLE records RENAME subject TO id",
        "TRUNCATE meta",
        "INSERT INTO meta (name, value) VALUES ('format', 1) USING TIMESTAMP 1",
    ] {
        session.query_unpaged(cql, ()).await.unwrap();
    }
    let old_write = session.prepare("DELETE FROM records WHERE id = 0x00").await.unwrap();
    session.execute_unpaged(&old_write, ()).await.unwrap();
    site.run("feed read home").await.fails_with("has format 1; run `platform db init`");

    site.run("db init").await.ok();
    assert!(session.execute_unpaged(&old_write, ()).await.is_err());
    assert_eq!(site.serve().await.timeline("home").await.len(), 400);
    let first: Value = serde_json::from_str(&site.run("feed read home --json").await.ok()).unwrap();
    assert_eq!(first["events"][0]["key"], "new199");
    assert_eq!(site.run("feed export").await.ok(), exported);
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
async fn servers_that_write_to_a_busy_segment_at_once_count_all_its_writes() {
    let site = Site::on(STORE).await;
    let (session, servers) = (site.cassandra().await, [site.serve().await, site.serve().await]);
    let write = async |api: &Api| {
        for _ in 0..30 {
            api.batch(vec![json!({"event": {"timelines": ["t"]}}); 10]).await;
        }
    };
    write(&servers[0]).await;
    assert_eq!(number(&session, "SELECT min(writes) FROM segments").await, 300);
    tokio::join!(write(&servers[0]), write(&servers[1]));
    assert_eq!(number(&session, "SELECT min(writes) FROM segments").await, 900);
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
