//! What is particular to the embedded store.

use serde_json::json;

use crate::support::{Site, eventually, lines, pause};

fn open(site: &Site) -> rusqlite::Connection {
    rusqlite::Connection::open(site.path("data/feeds.db")).unwrap()
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let site = Site::embedded();
    site.run("db init").await.ok();
    open(&site).pragma_update(None, "user_version", 99).unwrap();
    site.run("feed read t").await.fails_with("its format is 99");
}

#[tokio::test]
async fn the_journal_is_trimmed_and_a_server_that_missed_some_of_it_drops_its_cache() {
    let site = Site::embedded();
    let server = site.serve().await;
    let post = |key: &str| lines([json!({"event": {"key": key, "timelines": [key]}})]);
    assert!(server.timeline("missed").await.is_empty());
    server.process.signal(rustix::process::Signal::STOP);
    for key in ["missed", "last"] {
        site.pipe("feed import -", post(key)).await.ok();
    }

    let (database, _trimmer) = (open(&site), site.serve().await);
    database.execute("UPDATE journal SET clock = clock - 3600e6", []).unwrap();
    let commits = || database.query_row("SELECT count(*) FROM journal", [], |row| row.get::<_, i64>(0)).unwrap();
    eventually("the journal was trimmed", async || commits() == 1).await;
    server.process.signal(rustix::process::Signal::CONT);
    for _ in 0..5 {
        assert_eq!(server.timeline("missed").await, ["missed"]);
        pause(50).await;
    }
}

#[tokio::test]
async fn a_cache_that_is_short_of_room_spends_none_on_remembering_pages() {
    let site = Site::embedded();
    let event = |n: usize| json!({"event": {"key": format!("e{n}"), "timelines": [format!("t{n}")]}});
    site.pipe("feed import -", lines((0..600).map(event))).await.ok();
    let feed = site.feed(200_000).await;
    let growth_on_reading_again = async |name: &str| {
        let read = async || feed.timeline(&name.parse().unwrap(), Default::default()).await.unwrap();
        let (page, bytes) = (read().await, feed.cached_bytes());
        assert_eq!(read().await, page);
        feed.cached_bytes().saturating_sub(bytes)
    };
    eventually("a page was remembered", async || growth_on_reading_again("t0").await > 0).await;
    for n in 1..600 {
        feed.timeline(&format!("t{n}").parse().unwrap(), Default::default()).await.unwrap();
    }
    for n in 1..50 {
        assert_eq!(growth_on_reading_again(&format!("t{n}")).await, 0);
    }
}
