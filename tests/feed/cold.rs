//! Pages on Cassandra that a server has to load: what they read, and that they are right whatever Redis holds.

use event_platform::{
    feed::{Feed, Tuning},
    model::Operation,
    runtime::Health,
};
use serde_json::{Value, json};

use super::STORE;
use crate::support::{Api, Service, Site, eventually, keys, lines, redis_at};

pub const UNCACHED: (&str, &str) = ("PLATFORM_FEED_CACHE_MB", "0");

fn subscribe(source: usize) -> Value {
    json!({"subscribe": {"timeline": "home", "source": source.to_string()}})
}

fn post(age: &str, source: usize, year: usize) -> Value {
    let time = format!("{}-01-01T00:00:00Z", year + source);
    json!({"event": {"key": format!("{age}{source}"), "timelines": [source.to_string()], "time": time}})
}

/// `home` follows so many sources, each of which has an old event and a new one.
pub async fn add_sources(site: &Site, sources: usize) {
    let operations = (0..sources).flat_map(|n| [subscribe(n), post("new", n, 2000), post("old", n, 1000)]);
    site.pipe("feed import -", lines(operations)).await.ok();
}

/// A page of `home`, and the tops, heads and lists that the server read for it.
async fn page(api: &Api, cursor: &Value) -> (Value, [usize; 3]) {
    let misses = async || [api.misses("top").await, api.misses("head").await, api.misses("list").await];
    let before = misses().await;
    let page = api.get(&format!("/v1/timelines/home?cursor={}", cursor.as_str().unwrap_or_default())).await.ok();
    let after = misses().await;
    (page, std::array::from_fn(|index| after[index] - before[index]))
}

/// Waits until the first page is made with its own top and those of all its `sources`, and gives the heads and lists
/// that it read. It must start with `first` all along. A server whose Redis is slow for a moment reads heads, and then
/// few tops or none.
pub async fn with_tops(api: &Api, sources: usize, first: &str) -> [usize; 2] {
    let read = std::cell::Cell::new([0; 2]);
    eventually("every top was read", async || {
        let (page, [tops, others @ ..]) = page(api, &Value::Null).await;
        assert_eq!(page["events"][0]["key"], first);
        read.set(others);
        tops == sources + 1
    })
    .await;
    read.get()
}

#[tokio::test]
async fn a_cold_page_opens_no_source_whose_top_is_in_redis_and_redis_holds_no_more_than_it_may() {
    // Where the page reaches below the floor, the heads tell which sources to open.
    for (held, read) in [(200, [0, 0]), (30, [0, 0]), (10, [191, 11]), (0, [201, 21])] {
        let mut site = Site::on(STORE).await;
        site.set("PLATFORM_FEED_CASSANDRA_SOURCES_IN_REDIS", held);
        add_sources(&site, 200).await;
        let api = site.serve_with(&[UNCACHED]).await;
        assert_eq!(with_tops(&api, 200, "new199").await, read, "with {held}");
        assert_eq!(api.timeline("home").await.len(), 400);

        let fields: Vec<Vec<u8>> = redis::cmd("HKEYS").arg(site.redis_key("tops")).query(&mut site.redis()).unwrap();
        assert_eq!(fields.iter().filter(|field| field.is_ascii()).count(), held);
    }
}

#[tokio::test]
async fn a_timelines_own_list_is_opened_only_if_it_may_be_on_the_page_and_its_private_events_cost_followers_nothing() {
    for (held, read) in [(100, [0, 0]), (0, [51, 21])] {
        let mut site = Site::on(STORE).await;
        site.set("PLATFORM_FEED_CASSANDRA_SOURCES_IN_REDIS", held);
        add_sources(&site, 50).await;
        let api = site.serve_with(&[UNCACHED]).await;
        let write = async |key: &str, year: usize, mut event: Value| {
            (event["key"], event["time"]) = (key.into(), format!("{year}-01-01T00:00:00Z").into());
            api.post(event).await;
        };
        write("old", 1500, json!({"timelines": ["home"]})).await;
        write("theirs", 3000, json!({"timelines": ["49"], "fanout": false})).await;
        assert_eq!(with_tops(&api, 50, "new49").await, read);
        write("private", 3001, json!({"timelines": ["home"], "fanout": false})).await;
        with_tops(&api, 50, "private").await;
        write("for its subscribers", 3002, json!({"subscribers": ["home"]})).await;
        with_tops(&api, 50, "private").await;
        write("public", 3003, json!({"timelines": ["home"]})).await;
        with_tops(&api, 50, "public").await;
        write("public", 3004, json!({"timelines": ["home"], "fanout": false})).await;
        write("between", 3003, json!({"timelines": ["1"]})).await;
        with_tops(&api, 50, "public").await;
    }
}

#[tokio::test]
async fn a_post_on_a_warm_timeline_has_only_its_own_list_read_again() {
    let mut site = Site::on(STORE).await;
    site.set("PLATFORM_FEED_CASSANDRA_SOURCES_IN_REDIS", 30);
    add_sources(&site, 200).await;
    eventually("a server that kept up with its journal read one list", async || {
        let api = site.serve().await;
        let is_by_tops = page(&api, &Value::Null).await.1[..2] == [201, 0];
        api.post(json!({"key": "own", "timelines": ["home"], "time": "3000-01-01T00:00:00Z"})).await;
        let read = page(&api, &Value::Null).await.1;
        api.delete("/v1/events/own").await.is(204);
        is_by_tops && read == [0, 0, 1]
    })
    .await;
}

#[tokio::test]
async fn later_pages_are_kept() {
    let site = Site::on(STORE).await;
    add_sources(&site, 200).await;
    let (one, mut last) = (site.serve().await, Value::Null);
    for _ in 0..4 {
        last = page(&one, &last["next"]).await.0;
    }
    // A server that falls behind its journal does without its cache, so each try has a new one.
    eventually("a server that had not seen the pages in between kept the fifth", async || {
        let other = site.serve().await;
        page(&other, &Value::Null).await;
        let fifth = page(&other, &last["next"]).await.0;
        assert_eq!(fifth["events"][0]["key"], "new119");
        let (again, read) = page(&other, &last["next"]).await;
        assert_eq!(again, fifth);
        read == [0; 3]
    })
    .await;
}

#[tokio::test]
async fn a_source_that_fills_the_page_is_opened_and_a_deleted_event_leaves_redis() {
    let site = Site::on(STORE).await;
    add_sources(&site, 50).await;
    let api = site.serve_with(&[UNCACHED]).await;
    let busy = Vec::from_iter((10..40).rev().map(|n| format!("busy{n}")));
    let event = |key: &String| json!({"event": {"key": key, "timelines": ["8"], "time": format!("29{}-01-01T00:00:00Z", &key[4..])}});
    api.batch(busy.iter().map(event)).await;
    assert_eq!(with_tops(&api, 50, "busy39").await, [0, 1]);
    assert_eq!(keys(page(&api, &Value::Null).await.0["events"].as_array().unwrap()), busy[..20]);

    // All at one time, so that a top cannot tell which of them are the first.
    let tied = Vec::from_iter((10..40).rev().map(|n| format!("tied{n}")));
    let event = |key| json!({"event": {"key": key, "timelines": ["7"], "time": "3000-01-01T00:00:00Z"}});
    api.batch(tied.iter().map(event)).await;
    assert_eq!(keys(page(&api, &Value::Null).await.0["events"].as_array().unwrap()), tied[..20]);

    let holds_it = || {
        let top: Vec<u8> = redis::cmd("HGET").arg(site.redis_key("tops")).arg("9").query(&mut site.redis()).unwrap();
        String::from_utf8_lossy(&top).contains("new9")
    };
    assert!(holds_it());
    api.delete("/v1/events/new9").await.is(204);
    assert!(!holds_it());
    assert!(api.timeline("home").await.contains(&"old9".into()));
}

#[tokio::test]
async fn the_objects_that_tops_name_are_loaded_with_the_events_and_the_record_has_the_last_word() {
    let site = Site::on(STORE).await;
    add_sources(&site, 50).await;
    let api = site.serve_with(&[UNCACHED]).await;
    let by = |key: &str, source: &str, author: &str| json!({"event": {"key": key, "timelines": [source], "time": "3000-01-01T00:00:00Z", "objects": {"by": author}}});
    let long = "n".repeat(200);
    api.batch(["ada", "bo", &long].map(|name| json!({"object": {"key": name, "data": {"name": name}}}))).await;
    api.batch([by("a", "1", "ada"), by("b", "2", &long)]).await;
    api.batch([by("a", "1", "bo")]).await;
    with_tops(&api, 50, "b").await;

    eventually("it loaded 21 events, both authors that the top names, and the other", async || {
        let (before, events) = (api.misses("card").await, page(&api, &Value::Null).await.0["events"].take());
        let names = [0, 1].map(|index| &events[index]["objects"]["by"]["data"]["name"]);
        assert_eq!((names, &events[2]["key"]), ([&json!(long), &json!("bo")], &json!("new49")));
        api.misses("card").await - before == 24
    })
    .await;
}

#[tokio::test]
async fn a_redis_that_comes_back_without_its_latest_writes_hides_no_event() {
    let (mut site, mut redis) = (Site::on(STORE).await, Service::start("valkey", &[]).await);
    site.set("REDIS_URL", redis.url());
    // More than one step of a rebuild takes, and than one command reads.
    add_sources(&site, 700).await;
    let api = site.serve_with(&[UNCACHED]).await;
    let saved: Vec<u8> = redis::cmd("DUMP").arg(site.redis_key("tops")).query(&mut site.redis()).unwrap();
    api.batch((0..700).map(|n| post("lost", n, 3000))).await;
    let whole = api.timeline("home").await;
    assert_eq!(whole.len(), 2100);

    redis.kill();
    assert_eq!(page(&api, &Value::Null).await.0["events"][0]["key"], "lost699");
    api.process.signal(rustix::process::Signal::STOP);
    redis.restart_empty().await;
    redis::cmd("RESTORE").arg(site.redis_key("tops")).arg(0).arg(saved).exec(&mut site.redis()).unwrap();
    api.process.signal(rustix::process::Signal::CONT);
    assert_eq!(with_tops(&api, 700, "lost699").await, [0, 21]);
    assert_eq!(api.timeline("home").await, whole);
}

#[tokio::test]
async fn a_last_write_through_a_replica_that_took_over_for_a_moment_is_not_hidden() {
    let (site, replica) = (Site::on(STORE).await, Service::start("valkey", &[]).await);
    add_sources(&site, 50).await;
    let store = site.home(&[("REDIS_URL", &replica.url())]).open().await.unwrap();
    with_tops(&site.serve_with(&[UNCACHED]).await.api, 50, "new49").await;
    let tops: Vec<u8> = redis::cmd("DUMP").arg(site.redis_key("tops")).query(&mut site.redis()).unwrap();
    redis::cmd("RESTORE")
        .arg((site.redis_key("tops"), 0, tops, "REPLACE"))
        .exec(&mut redis_at(&replica.url()))
        .unwrap();

    // The feed is gone before its first turn of upkeep, so only the write can tell the others.
    let line = Operation::parse(post("stray", 3, 3000).to_string().as_bytes()).unwrap();
    Feed::on(store, &Tuning::default(), &Health::default()).await.apply(vec![line]).await.unwrap();
    let api = site.serve_with(&[UNCACHED]).await;
    with_tops(&api, 50, "stray3").await;
}

#[tokio::test]
async fn the_copy_of_a_follow_list_has_every_servers_changes_until_the_list_outgrows_it() {
    let site = Site::on(STORE).await;
    let (session, servers) = (site.cassandra().await, [site.serve().await, site.serve().await]);
    let copied = async || {
        let rows = session.query_unpaged("SELECT contents FROM segments", ()).await.unwrap();
        let rows = rows.into_rows_result().unwrap();
        let copies = rows.rows::<(Option<Vec<(i64, String, Option<i64>)>>,)>().unwrap();
        copies.filter_map(|row| row.unwrap().0).flatten().count()
    };
    for first in (0..1000).step_by(50) {
        let follow = |server: usize| servers[server].batch((0..25).map(move |n| subscribe(first + 25 * server + n)));
        tokio::join!(follow(0), follow(1));
        assert_eq!(copied().await, first + 50);
    }

    let api = &servers[0];
    api.batch([subscribe(1000), post("new", 1000, 2000), post("new", 0, 2000)]).await;
    assert_eq!((copied().await, api.timeline("home").await), (0, vec!["new1000".into(), "new0".into()]));
    api.delete("/v1/timelines/home/subscriptions/0").await.is(204);
    assert_eq!((copied().await, api.timeline("home").await), (1000, vec!["new1000".into()]));

    let long = |n: usize| json!({"subscribe": {"timeline": "long", "source": format!("{n:0500}")}});
    api.batch((0..100).map(long)).await;
    assert_eq!(copied().await, 1000);
}
