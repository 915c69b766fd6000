//! What is particular to the store on Cassandra.

use std::collections::HashMap;

use scylla::client::session::Session;
use serde_json::{Value, json};

use super::{STORE, cold::add_sources};
use crate::support::{Api, Relay, Site, eventually, lines, pause, server_url};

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

/// Makes the directory as it is before format 3.
async fn make_directory_old(session: &Session) {
    type Row = (Vec<u8>, String, i32, i64, i64, i64, i64);
    let rows = "SELECT list, part, segment, writes, length, oldest, newest FROM segments";
    let rows = session.query_unpaged(rows, ()).await.unwrap().into_rows_result().unwrap();
    let table = "CREATE TABLE segments (prefix blob, part text, segment int, writes bigint, length bigint, oldest bigint, \
                 newest bigint, PRIMARY KEY (prefix, part, segment)) WITH CLUSTERING ORDER BY (part ASC, segment DESC)";
    for cql in ["DROP TABLE segments", table] {
        session.query_unpaged(cql, ()).await.unwrap();
    }
    let insert = "INSERT INTO segments (prefix, part, segment, writes, length, oldest, newest) \
                  VALUES (?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP 1";
    let insert = session.prepare(insert).await.unwrap();
    for mut row in rows.rows::<Row>().unwrap().map(Result::unwrap) {
        if let Some(index) = ["own", "out", "dependents"].iter().position(|part| row.1 == *part) {
            row.0.push(index as u8 + 1);
            row.1.clear();
        }
        session.execute_unpaged(&insert, row).await.unwrap();
    }
}

#[tokio::test]
async fn a_keyspace_of_format_2_opens_whole_after_a_migration_that_keeps_its_old_writers_out() {
    let site = Site::on(STORE).await;
    add_sources(&site, 50).await;
    site.pipe("feed import -", lines([json!({"event": {"key": "by", "objects": {"by": "ada"}}})])).await.ok();
    let (session, before) = (site.cassandra().await, site.serve().await.timeline("home").await);
    let rows = number(&session, "SELECT count(*) FROM segments").await;
    make_directory_old(&session).await;
    for cql in ["TRUNCATE meta", "INSERT INTO meta (name, value) VALUES ('format', 2) USING TIMESTAMP 2"] {
        session.query_unpaged(cql, ()).await.unwrap();
    }
    let old_write = session.prepare("DELETE FROM segments WHERE prefix = 0x00").await.unwrap();
    session.execute_unpaged(&old_write, ()).await.unwrap();
    site.run("feed read home").await.fails_with("has format 2; run `platform db init`");

    site.run("db init").await.ok();
    assert!(session.execute_unpaged(&old_write, ()).await.is_err());
    assert_eq!(number(&session, "SELECT count(*) FROM segments").await, rows);
    let api = site.serve().await;
    assert_eq!(api.timeline("7").await, ["new7", "old7"]);
    api.delete("/v1/objects/ada").await.is(204);
    api.get("/v1/events/by").await.is(404);
    assert_eq!((before.len(), api.timeline("home").await), (100, before));
    api.delete("/v1/timelines/home/subscriptions/0").await.is(204);
    assert_eq!(api.timeline("home").await.len(), 98);
}

#[tokio::test]
async fn a_keyspace_of_format_1_opens_whole_after_a_migration_that_keeps_its_old_writers_out() {
    let site = Site::on(STORE).await;
    add_sources(&site, 200).await;
    let (session, exported) = (site.cassandra().await, site.run("feed export").await.ok());
    make_directory_old(&session).await;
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
async fn a_second_commit_runs_beside_a_slow_one_only_if_they_share_nothing() {
    let site = Site::on(STORE).await;
    let relay = Relay::to(&site.env["CASSANDRA_URL"]).await;
    let api = site.serve_with(&[("CASSANDRA_URL", &relay.url)]).await;
    let announced = || redis::cmd("ZCARD").arg(site.redis_key("leases")).query::<usize>(&mut site.redis()).unwrap();
    let event = |key: &str, kind: &str| json!({"event": {"key": key, "kind": kind}});
    let follow = |source: &str| json!({"subscribe": {"timeline": "home", "source": source}});
    for (first, second, at_once) in [
        (event("a", "first"), event("b", "second"), 2),
        (follow("x"), follow("y"), 1),
        (event("c", "first"), event("c", "second"), 1),
    ] {
        relay.silence();
        let behind = async {
            eventually("the first was announced", async || announced() == 1).await;
            api.batch(vec![json!({"event": {}}); 40].into_iter().chain([second])).await;
        };
        let watch = async {
            eventually("they were announced", async || announced() >= at_once).await;
            pause(300).await;
            assert_eq!(announced(), at_once);
            relay.restore();
        };
        tokio::join!(api.batch([first]), behind, watch);
    }
    assert_eq!(api.get("/v1/events/c").await.ok()["kind"], "second");
    assert_eq!(api.all("/v1/events", 1000).await.len(), 123);
}

#[tokio::test]
async fn a_quick_commit_does_not_overtake_a_slow_one() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let slow = json!({"event": {"timelines": Vec::from_iter((0..50).map(|n| n.to_string()))}});
    let announced = || redis::cmd("EXISTS").arg(site.redis_key("leases")).query(&mut site.redis()).unwrap();
    let behind = async {
        eventually("the slow one began", async || announced() || !api.timeline("0").await.is_empty()).await;
        api.batch(vec![json!({"event": {"kind": "quick"}}); 40]).await;
        let all = api.all("/v1/events", 1000).await;
        assert_eq!((all.len(), all.iter().rposition(|event| event["kind"] == "quick")), (440, Some(39)));
    };
    tokio::join!(api.batch(vec![slow; 400]), behind);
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
