//! Keyspaces of other formats.

use scylla::client::session::Session;
use serde_json::{Value, json};

use super::{
    STORE,
    cassandra::number,
    cold::{UNCACHED, add_sources, with_tops},
};
use crate::support::{Site, lines};

#[tokio::test]
async fn a_newer_format_is_refused() {
    let site = Site::on(STORE).await;
    site.cassandra().await.query_unpaged("UPDATE meta SET value = 99 WHERE name = 'format'", ()).await.unwrap();
    site.run("feed read t").await.fails_with("has format 99");
    site.run("db init").await.fails_with("has format 99");
}

/// Makes the lists as they are before format 4.
async fn make_lists_old(session: &Session) {
    session.query_unpaged("ALTER TABLE lists RENAME entry TO key", ()).await.unwrap();
}

/// Makes them and their directory as they are before format 3.
async fn make_directory_old(session: &Session) {
    make_lists_old(session).await;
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

/// Migrates a keyspace of `format`, which is refused until then. `old_write` works before, and fails after.
async fn migrate(site: &Site, session: &Session, format: u8, old_write: &str) {
    let old_write = session.prepare(old_write).await.unwrap();
    session.execute_unpaged(&old_write, ()).await.unwrap();
    site.run("feed read home").await.fails_with(&format!("has format {format}; run `platform db init`"));
    site.run("db init").await.ok();
    assert!(session.execute_unpaged(&old_write, ()).await.is_err());
}

#[tokio::test]
async fn a_keyspace_of_format_3_opens_whole_after_a_migration_that_keeps_its_old_writers_out() {
    let site = Site::on(STORE).await;
    add_sources(&site, 50).await;
    let private = json!({"key": "private", "timelines": ["home"], "fanout": false, "time": "3000-01-01T00:00:00Z"});
    site.pipe("feed import -", lines([json!({"event": private})])).await.ok();
    let session = site.cassandra().await;
    make_lists_old(&session).await;
    assert_eq!(redis::cmd("HDEL").arg(site.redis_key("tops")).arg(b"home\xFE").query(&mut site.redis()), Ok(1));
    // A delete would outrank what the migration writes, so the tables are emptied. The tops in Redis stay current.
    let tops = number(&session, "SELECT value FROM meta WHERE name = 'tops'").await;
    let mark = format!("INSERT INTO meta (name, value) VALUES ('tops', {tops}) USING TIMESTAMP {tops}");
    for cql in [
        "TRUNCATE heads",
        "TRUNCATE meta",
        &mark,
        "INSERT INTO meta (name, value) VALUES ('format', 3) USING TIMESTAMP 3",
    ] {
        session.query_unpaged(cql, ()).await.unwrap();
    }

    migrate(&site, &session, 3, "DELETE FROM lists WHERE list = 0x00 AND segment = 0 AND time = 0 AND key = ''").await;
    let api = site.serve_with(&[UNCACHED]).await;
    with_tops(&api, 50, "private").await;
    assert_eq!(api.timeline("home").await.len(), 101);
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

    migrate(&site, &session, 2, "DELETE FROM segments WHERE prefix = 0x00").await;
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

    migrate(&site, &session, 1, "DELETE FROM records WHERE id = 0x00").await;
    assert_eq!(site.serve().await.timeline("home").await.len(), 400);
    let first: Value = serde_json::from_str(&site.run("feed read home --json").await.ok()).unwrap();
    assert_eq!(first["events"][0]["key"], "new199");
    assert_eq!(site.run("feed export").await.ok(), exported);
}
