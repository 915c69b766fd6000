//! The embedded stores' files: their earlier formats, and their size under load.

use event_platform::runtime::sqlite::{Database, Layout};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{Site, lines, tweet};

#[tokio::test]
async fn posts_of_earlier_formats_open_whole_and_an_authors_old_and_new_posts_are_found_together() {
    let new = Site::embedded();
    let bare = |key: &str, data: Value| json!({"kind": "post", "key": key, "time": "1960-01-01T00:00:00.000001Z", "objects": {}, "data": data});
    let place = json!({"name": "\"Here\"", "bbox": [1.9990000000000003, 0.999, 2.001, 1.001]});
    let records = [
        tweet(1, 1.0, 2.0),
        tweet(2, 1.0000000000000002, 2.0),
        json!({"delete": {"status": {"id": 3}}}),
        bare(
            "a:edit",
            json!({"text": "a\0b\n🌮\\", "url": "", "version": "9223372036854775806", "source": "x", "place": place}),
        ),
        bare("a:reply", json!({"text": "12", "url": "null", "lang": "en", "reply_to": "a:edit", "source": "x"})),
    ];
    new.pipe("ingest -", lines(records)).await.ok();
    let export = new.run("posts export").await.ok();
    assert_eq!(export.matches(r#""kind":"post""#).count(), 4);

    let formats = [
        include_str!("../src/nearby/store/sqlite/posts_1.sql"),
        include_str!("../src/nearby/store/sqlite/posts_2.sql"),
        include_str!("../src/nearby/store/sqlite/posts_3.sql"),
    ];
    for format in [1, 2, 3] {
        let old = Site::embedded();
        std::fs::create_dir(old.path("data")).unwrap();
        let file = Connection::open(old.path("data/posts.db")).unwrap();
        file.execute_batch(&formats[..format].concat()).unwrap();
        file.pragma_update(None, "user_version", format as i64).unwrap();
        file.execute("ATTACH ? AS new", [new.path("data/posts.db").to_str()]).unwrap();
        file.execute_batch("UPDATE generation SET number = 1; INSERT INTO markers SELECT * FROM new.markers").unwrap();
        // The first two formats hold a post as it is exported. The rowids put what is stored next into a later run.
        let copy = "INSERT INTO posts (rowid, key, source, time, author, cell, rank, lat, lon, body)
            SELECT rowid + 1000000, key, source, time, author, cell, iif(cell, printf('%016x', time + (1 << 63)) || key), lat, lon, ?1
            FROM new.records WHERE key = ?1 ->> '$.key'";
        if format < 3 {
            export.lines().for_each(|line| _ = file.execute(copy, [line]).unwrap());
        } else {
            file.execute_batch(
                "INSERT INTO posts SELECT * FROM new.records; UPDATE main.posts SET rowid = rowid + 1000000",
            )
            .unwrap();
        }

        assert_eq!(old.run("posts export").await.ok(), export);
        let wanted = new.run("nearby --lat 1 --lon 2 --json").await.ok();
        assert!(wanted.contains("twitter:2") && wanted.contains("a:edit"));
        assert_eq!(old.run("nearby --lat 1 --lon 2 --json").await.ok(), wanted);

        assert!(file.execute("DELETE FROM posts", []).unwrap_err().to_string().contains("no such table"));

        old.pipe("ingest -", lines([tweet(4, 1.0, 2.0)])).await.ok();
        let runs = "SELECT count(DISTINCT run) FROM main.records WHERE author NOT NULL";
        let runs = || file.query_one(runs, [], |row| row.get::<_, i64>(0)).unwrap();
        assert_eq!(runs(), 2);
        old.pipe("ingest -", lines([json!({"user_protect": {"id": 7}})])).await.ok();
        assert_eq!(runs(), 0);
    }
}

#[tokio::test]
async fn no_spot_outlives_its_post_or_its_point() {
    let site = Site::embedded();
    site.write("platform.toml", "nearby.keep = 8");
    site.run("db init").await.ok();
    let file = Connection::open(site.path("data/posts.db")).unwrap();
    let spots = || {
        let [spots, posts] = ["spots", "records"].map(|table| {
            let rows =
                format!("SELECT json_array(cell, time, key, lat, lon) FROM {table} WHERE cell NOT NULL ORDER BY 1");
            file.prepare(&rows)
                .unwrap()
                .query_map([], |row| row.get(0))
                .unwrap()
                .collect::<Result<Vec<String>, _>>()
                .unwrap()
        });
        assert_eq!(spots, posts);
        spots.len()
    };
    for (records, left) in [
        (lines((1..=10).map(|id| tweet(id, id as f64, 2.0))), 8),
        (lines([tweet(10, 50.0, 50.0), json!({"delete": {"status": {"id": 9}}})]), 7),
        (lines([json!({"scrub_geo": {"user_id": 7, "up_to_status_id": 5}})]), 4),
    ] {
        site.pipe("ingest -", records).await.ok();
        assert_eq!(spots(), left);
    }
    site.run("posts delete --source files").await.ok();
    assert_eq!(spots(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wal_is_used_again_under_two_writers_and_a_reader_that_never_pause() {
    let site = Site::embedded();
    let open = async || {
        Database::open(
            site.path("a.db"),
            Layout { migrations: &["CREATE TABLE t (n INTEGER PRIMARY KEY, b BLOB)"], page_bytes: 8192 },
        )
        .await
        .unwrap()
    };
    let (one, other, mut longest) = (open().await, open().await, 0);
    let put = |n: i64, bytes: i64| {
        move |db: &Connection| Ok(db.execute("REPLACE INTO t VALUES (?, randomblob(?))", [n, bytes])?)
    };
    let bulk = async {
        for n in 0..800 {
            one.write(put(n % 50, 1 << 20)).await.unwrap();
            longest = longest.max(site.path("a.db-wal").metadata().unwrap().len() >> 20);
        }
    };
    let steady = async || loop {
        other.write(put(-1, 10)).await.unwrap();
    };
    let reading = async || loop {
        other.readers().read(|db| Ok(db.query_one("SELECT count(*) FROM t", [], |_| Ok(()))?)).await.unwrap();
    };
    tokio::select! { () = bulk => {}, () = steady() => {}, () = reading() => {} }
    assert!((60..600).contains(&longest), "{longest} MB");
    let check = one.readers().read(|db| Ok(db.query_one("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?));
    assert_eq!(check.await.unwrap(), "ok");
    println!("{longest} MB");
}

#[tokio::test]
async fn a_store_that_is_open_is_not_dropped() {
    let site = Site::embedded();
    let server = site.serve().await;
    site.run("db drop --yes").await.fails_with("feeds.db is in use");
    server.post(json!({})).await;
    drop(server);
    assert_eq!(site.run("feed export").await.ok().lines().count(), 1);
    site.run("db drop --yes").await.ok();
    assert!(!site.path("data/feeds.db").exists());
}
