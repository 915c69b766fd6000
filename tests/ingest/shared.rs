//! What every store of posts promises.

use std::time::Duration;

use event_platform::{
    model::{Location, Time},
    nearby::{Content, Post, Search, Serial, distance},
};
use itertools::Itertools;
use serde_json::{Value, json};

use super::STORE;
use crate::support::{Site, keys, lines, tweet};

#[tokio::test]
async fn the_search_agrees_with_brute_force_everywhere_on_earth() {
    let (site, mut rng) = (Site::with_posts_on(STORE), fastrand::Rng::with_seed(6));
    let store = site.settings(&[]).open_posts().await.unwrap();
    let centres = [(30.27, -97.74), (0.01, 179.999), (-16.5, -180.0), (90.0, 0.0), (-89.99, 45.0), (64.7, 10.5362)];
    let near = |rng: &mut fastrand::Rng, (lat, lon): (f64, f64), degrees: f64| {
        let lat = (lat + (rng.f64() - 0.5) * degrees).clamp(-90.0, 90.0);
        let lon = lon + (rng.f64() - 0.5) * (degrees / lat.to_radians().cos()).min(360.0);
        Location::new(lat, (lon + 180.0).rem_euclid(360.0) - 180.0).unwrap()
    };
    let mut spots = centres
        .iter()
        .cartesian_product(0..300)
        .map(|(centre, n)| (near(&mut rng, *centre, [0.03, 0.3][n % 2]), rng.i64(-50..50)))
        .collect_vec();
    spots.extend([(Location::new(30.275, -97.74).unwrap(), 7); 2_500]);
    let post = |(index, (spot, time)): (usize, (Location, i64))| Post {
        key: format!("test:{index}").parse().unwrap(),
        time: Time::from_micros(time),
        data: Content::default(),
        author: None,
        location: Some(spot),
    };
    let posts = spots.into_iter().enumerate().map(post).collect_vec();
    store.prepare().await.unwrap();
    store.keep(&posts, &[], false).await.unwrap();

    for round in 0..36 {
        let centre = near(&mut rng, centres[round % 6], if round < 6 { 0.0 } else { 0.1 });
        let metres = |post: &Post| distance(centre, post.location.unwrap());
        // One edge runs exactly through a post.
        let mut edges = posts.iter().map(|post| metres(post) / 1000.0).filter(|km| (1.1..4.9).contains(km));
        let edge = edges.find(|km| posts.iter().any(|post| metres(post) == km * 1000.0)).unwrap_or(2.0);
        let rings = [1.0, edge, 5.0, if round % 5 == 0 { 25.0 } else { 10.0 }];
        let (since, until) =
            if round % 4 == 3 { (Time::from_micros(-20), Time::from_micros(8)) } else { (Time::MIN, Time::MAX) };
        let ringed = posts.iter().filter(|post| (since..until).contains(&post.time));
        let ringed = ringed.filter_map(|post| Some((rings.iter().position(|km| metres(post) <= km * 1000.0)?, post)));
        let wanted = ringed.sorted_by_key(|(ring, post)| (*ring, std::cmp::Reverse((post.time, &post.key))));
        let wanted = wanted.map(|(ring, post)| (rings[ring], post.key.clone())).collect_vec();

        let (mut found, mut cursor, limit) = (Vec::new(), None, if round % 6 == 0 { 700 } else { rng.usize(10..120) });
        loop {
            let mut search = Search::new(centre, Some(limit), cursor.as_deref()).unwrap();
            (search.rings, search.since, search.until) =
                (Some(rings.to_vec().try_into().unwrap()), Some(since), Some(until));
            let page = store.search(&search).await.unwrap();
            assert!(page.next.is_none() || page.events.len() == limit);
            found.extend(page.events.into_iter().map(|found| (found.tier_km, found.post.key)));
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        assert!(found == wanted && !wanted.is_empty(), "round {round}: {} found, {} wanted", found.len(), wanted.len());
    }
}

#[tokio::test]
async fn what_is_taken_back_stays_so_in_any_order_and_on_replay() {
    let edit = |ids: &[&str], text: &str| json!({"data": {"id": ids.last(), "text": text, "edit_history_tweet_ids": ids, "geo": {"coordinates": {"coordinates": [1, 2]}}}});
    let by = |user: u64, id| {
        let mut post = tweet(id, 2.0, 1.0);
        post["user"]["id"] = json!(user);
        post
    };
    let mut records = vec![
        by(7, 1),
        json!({"delete": {"status": {"id_str": "1"}}}),
        edit(&["10"], "first"),
        edit(&["10", "11"], "second"),
        edit(&["10", "11", "12"], "third"),
        edit(&["20", "21"], "deleted by the id of its edit"),
        json!({"id": "21", "action": "delete", "reason": "deleted"}),
        by(8, 30),
        by(8, 32),
        json!({"scrub_geo": {"user_id": 8, "up_to_status_id": 31}}),
        by(9, 40),
        json!({"data": {"user_delete": {"user": {"id": "9"}, "event_at": "2030-01-01T00:00:00Z"}}}),
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for size in [1, 2, 5, 12] {
        let site = Site::with_posts_on(STORE);
        for _ in 0..2 {
            for some in records.chunks(size) {
                site.ingest(some.to_vec()).await;
            }
            let page: Value = serde_json::from_str(&site.run("nearby --lat 2 --lon 1 --json").await.ok()).unwrap();
            assert_eq!(keys(page["events"].as_array().unwrap()), ["twitter:32", "twitter:10"], "{records:?}");
            assert_eq!(page["events"][1]["data"]["text"], "third");
            rng.shuffle(&mut records);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_kept_when_another_writer_brings_the_first_version_at_the_same_moment() {
    let site = Site::with_posts_on(STORE);
    let open = async || site.settings(&[]).open_posts().await.unwrap();
    let (one, other) = (open().await, open().await);
    one.prepare().await.unwrap();
    let version = |id: usize, version| Post {
        key: format!("test:{id}").parse().unwrap(),
        time: Time::from_micros(1),
        data: Content { version: Serial(version), ..Content::default() },
        author: None,
        location: Location::observed(1.0, 2.0),
    };
    for id in 0..300 {
        let (first, edit) = ([version(id, 0)], [version(id, 1)]);
        let late = async {
            tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_micros(id as u64 * 10)))
                .await
                .unwrap();
            one.keep(&first, &[], false).await
        };
        let (_, edited) = tokio::try_join!(late, other.keep(&edit, &[], false)).unwrap();
        assert_eq!((edited.stored, edited.duplicates), (1, 0), "post {id}");
    }
    let versions = site.posts().await.iter().map(|post| post["data"]["version"].to_string()).counts();
    assert_eq!(versions, [(r#""1""#.into(), 300)].into());
}

#[tokio::test]
async fn only_a_small_place_is_found_and_exports_carry_everything_to_another_store() {
    let site = Site::with_posts_on(STORE);
    let in_place = |id, size: f64| {
        let mut post = tweet(id, 0.0, 0.0);
        post["place"] =
            json!({"full_name": "Place", "bounding_box": {"coordinates": [[[1.0, 2.0], [1.0 + size, 2.0 + size]]]}});
        post
    };
    let mut formula = tweet(1, 2.0, 1.0);
    formula["text"] = json!("=1+1, \"quoted\"\n");
    let records =
        [formula, in_place(2, 0.001), in_place(3, 0.02), tweet(4, 0.0, 0.0), json!({"delete": {"status": {"id": 5}}})];
    assert_eq!(site.ingest(records.clone()).await, [3, 0, 1, 1, 0]);
    assert_eq!(site.ingest(records).await, [0, 3, 1, 1, 0]);

    let api = site.serve().await;
    let found = api.get("/v1/nearby?lat=2&lon=1").await.ok()["events"].take();
    let summary = |post: &Value| json!([post["key"], post["approximate"], post["distance_m"], post["tier_km"]]);
    assert_eq!(
        Value::from_iter(found.as_array().unwrap().iter().map(summary)),
        json!([["twitter:2", true, 78.7, 1.0], ["twitter:1", false, 0.0, 1.0]])
    );
    assert_eq!(
        api.get("/v1/nearby?lat=2&lon=1&format=geojson").await.ok()["features"][1]["geometry"]["coordinates"],
        json!([1.0, 2.0])
    );
    api.get("/v1/nearby?lat=91&lon=1").await.refuses(400, "invalid_request", "not a place");
    api.get("/v1/nearby?lat=1&lon=1&rings=5,1").await.refuses(400, "invalid_request", "growing distances");
    assert!(site.run("posts export --format csv").await.ok().contains("\"'=1+1, \"\"quoted\"\"\n\""));
    let geojson: Value = serde_json::from_str(&site.run("posts export --format geojson").await.ok()).unwrap();
    assert_eq!(geojson["features"].as_array().unwrap().len(), 3);

    let other = Site::embedded();
    other.pipe("ingest - --source moved", site.run("posts export").await.ok()).await.ok();
    assert_eq!(other.ingest([tweet(5, 2.0, 1.0)]).await, [0, 0, 0, 1, 0]);
    assert_eq!(other.posts().await, site.posts().await);

    site.pipe("ingest - --source other", lines([tweet(6, 2.0, 1.0)])).await.ok();
    assert_eq!(site.run("posts delete --source files").await.ok(), "3 deleted\n");
    assert_eq!(keys(&site.posts().await), ["twitter:6"]);
    drop(api);
    site.run("db drop --yes").await.ok();
    assert_eq!(site.ingest([tweet(5, 2.0, 1.0), tweet(6, 2.0, 1.0)]).await, [2, 0, 0, 0, 0]);
}

#[tokio::test]
async fn keep_holds_the_last_stored_and_remembers_deletes_beyond_them() {
    let site = Site::with_posts_on(STORE);
    site.write("platform.toml", "nearby.keep = 3");
    site.ingest([json!({"delete": {"status": {"id": 1}}})]).await;
    for ids in [[9, 8, 7], [6, 5, 1]] {
        site.ingest(ids.map(|id| tweet(id, 2.0, 1.0))).await;
    }
    assert_eq!(keys(&site.posts().await), ["twitter:5", "twitter:6", "twitter:7"]);
    site.ingest([json!({"delete": {"status": {"id": 6}}})]).await;
    assert_eq!(keys(&site.posts().await), ["twitter:5", "twitter:7"]);
}
