//! What is particular to the embedded store.

use std::collections::BTreeMap;

use event_platform::feed::store::{Entry, Family, List, Scan, Store, sqlite::Sqlite};
use fastrand::Rng;
use futures::TryStreamExt;
use itertools::{Itertools, iproduct};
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

const NAMES: [&str; 4] = ["a", "a\0", "aé", "b"];

/// Writes, rewrites and deletes events that are in every mix of one name's lists.
async fn churn(site: &Site, rng: &mut Rng) {
    let operation = |_| {
        let [timelines, subscribers, objects] =
            [(); 3].map(|()| NAMES.into_iter().filter(|_| rng.u8(..3) == 0).collect_vec());
        let (key, time) = (format!("e{}", rng.u8(..60)), format!("1970-01-01T00:00:0{}Z", rng.u8(..3)));
        match rng.u8(..10) {
            0 => json!({"delete_event": {"key": key}}),
            1 => json!({"subscribe": {"timeline": rng.choice(NAMES), "source": rng.choice(NAMES)}}),
            _ => json!({"event": {
                "key": key, "time": time, "timelines": timelines, "subscribers": subscribers, "objects": {"by": objects},
                "fanout": rng.bool(),
            }}),
        }
    };
    site.pipe("feed import -", lines((0..40).map(operation))).await.ok();
}

/// Compares every stretch of every list with what the records say, and gives the latter.
async fn checked_lists(site: &Site) -> BTreeMap<List, Vec<Entry>> {
    let store = Sqlite::open(site.path("data/feeds.db")).await.unwrap();
    let records: Vec<_> = store.dump().try_collect().await.unwrap();
    let shared = iproduct!([Family::Own, Family::Out, Family::Dependents], NAMES);
    let mut lists = BTreeMap::from_iter(shared.map(|(family, name)| (family.of(&name.parse().unwrap()), Vec::new())));
    for (list, entry) in records.iter().flat_map(|record| record.entries()).sorted().rev() {
        lists.entry(list).or_default().push(entry);
    }
    for (list, entries) in &lists {
        for (from, limit) in iproduct!(0..=entries.len(), [1, 3, 100]) {
            let before = entries[..from].last().map(|entry| entry.position.clone());
            let found = store.scan(vec![Scan { list: list.clone(), before, limit }]).await.unwrap();
            assert_eq!(found[0], entries[from..(from + limit).min(entries.len())], "{list:?} {from} {limit}");
        }
    }
    lists
}

#[tokio::test]
async fn lists_that_share_rows_hold_what_the_records_say_and_so_do_those_of_format_1() {
    let (new, old, mut rng) = (Site::embedded(), Site::embedded(), Rng::with_seed(1));
    let mut lists = BTreeMap::new();
    for _ in 0..8 {
        churn(&new, &mut rng).await;
        lists = checked_lists(&new).await;
    }
    assert!(lists.values().map(Vec::len).sum::<usize>() > 200);

    std::fs::create_dir(old.path("data")).unwrap();
    let file = open(&old);
    file.execute_batch(include_str!("../../src/feed/store/sqlite/format_1.sql")).unwrap();
    file.pragma_update(None, "user_version", 1).unwrap();
    file.execute("ATTACH ? AS new", [new.path("data/feeds.db").to_str()]).unwrap();
    for table in ["records", "subscriptions", "lengths", "journal"] {
        file.execute(&format!("REPLACE INTO main.{table} SELECT * FROM new.{table}"), []).unwrap();
    }
    let write_as_format_1 = || {
        lists.iter().flat_map(|(list, entries)| iproduct!([list], entries)).try_for_each(|(list, entry)| {
            let row = (list.id(), entry.position.time.micros(), &*entry.position.key);
            file.execute("REPLACE INTO entries VALUES (?, ?, ?, NULL)", row).map(drop)
        })
    };
    write_as_format_1().unwrap();

    assert_eq!(checked_lists(&old).await, lists);
    assert!(write_as_format_1().unwrap_err().to_string().contains("no such table"));
    churn(&old, &mut rng).await;
    assert_ne!(checked_lists(&old).await, lists);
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
