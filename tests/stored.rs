//! The embedded stores' files: their earlier formats, and their size under load.

use event_platform::runtime::sqlite::Database;
use serde_json::json;

use crate::support::{Site, lines, tweet};

#[tokio::test]
async fn posts_of_format_1_open_whole_and_an_authors_old_and_new_posts_are_found_together() {
    let (new, old) = (Site::embedded(), Site::embedded());
    new.pipe("ingest -", lines([tweet(1, 1.0, 2.0), tweet(2, 1.0, 2.0), json!({"delete": {"status": {"id": 3}}})]))
        .await
        .ok();
    std::fs::create_dir(old.path("data")).unwrap();
    let file = rusqlite::Connection::open(old.path("data/posts.db")).unwrap();
    file.execute_batch(include_str!("../src/nearby/store/posts_1.sql")).unwrap();
    file.execute("ATTACH ? AS new", [new.path("data/posts.db").to_str()]).unwrap();
    // The rowids put what is stored next into a later run.
    let copy =
        "PRAGMA user_version = 1; UPDATE generation SET number = 1; INSERT INTO markers SELECT * FROM new.markers;
        INSERT INTO posts (rowid, key, source, time, author, cell, rank, lat, lon, body)
        SELECT rowid + 1000000, key, source, time, author, cell, rank, lat, lon, body FROM new.posts";
    file.execute_batch(copy).unwrap();

    for command in ["posts export", "nearby --lat 1 --lon 2 --json"] {
        let wanted = new.run(command).await.ok();
        assert!(wanted.contains("twitter:2"));
        assert_eq!(old.run(command).await.ok(), wanted);
    }
    old.pipe("ingest -", lines([tweet(4, 1.0, 2.0)])).await.ok();
    let runs = || file.query_one("SELECT count(DISTINCT run) FROM main.posts", [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(runs(), 2);
    old.pipe("ingest -", lines([json!({"user_protect": {"id": 7}})])).await.ok();
    assert_eq!(runs(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wal_is_used_again_under_writes_that_never_pause() {
    let (site, mut longest) = (Site::embedded(), 0);
    let database =
        Database::open(site.path("a.db"), &["CREATE TABLE t (n INTEGER PRIMARY KEY, b BLOB)"]).await.unwrap();
    for n in 0..600 {
        let write = move |db: &rusqlite::Connection| {
            Ok(db.execute("REPLACE INTO t VALUES (?1 % 50, randomblob(1 << 20))", [n])?)
        };
        database.write(write).await.unwrap();
        longest = longest.max(site.path("a.db-wal").metadata().unwrap().len() >> 20);
    }
    assert!((60..450).contains(&longest), "{longest} MB");
    let check =
        database.readers().read(|db| Ok(db.query_one("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?));
    assert_eq!(check.await.unwrap(), "ok");
}
