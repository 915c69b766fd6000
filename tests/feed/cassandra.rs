//! What is particular to the store on Cassandra.

use std::collections::HashMap;

use scylla::client::session::Session;
use serde_json::json;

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
async fn a_writer_finds_the_open_segment_of_a_list_whose_directory_comes_after_a_long_one() {
    let site = Site::on(STORE).await;
    let (session, api) = (site.cassandra().await, site.serve().await);
    let post = async || api.post(json!({"timelines": ["t"]})).await;
    post().await;
    // The object `t` has many segments of dependents, whose rows come first in the partition.
    for segment in 0..20 {
        let row = format!("(0x0174ff, 'dependents', {segment}, 1, 1, 0, 0)");
        let insert = format!("INSERT INTO segments (list, part, segment, writes, length, oldest, newest) VALUES {row}");
        session.query_unpaged(insert, ()).await.unwrap();
    }
    post().await;
    assert_eq!(number(&session, "SELECT writes FROM segments WHERE list = 0x0174ff AND part = 'own'").await, 2);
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
