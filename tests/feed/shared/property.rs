//! Random operations give the pages that the definition gives.

use event_platform::{
    feed::{Feed, Page, Paging},
    model::{Key, Operation},
};
use fastrand::Rng;
use serde_json::{Value, json};

use super::STORE;
use crate::{feed::model::Model, support::Site};

const TIMELINES: [&str; 5] = ["a", "ab", "b/é", "c\0", "d"];
const OBJECTS: [&str; 4] = ["a", "o\"1", "o2", "o3"];
const EVENTS: usize = 90;

fn event_key(rng: &mut Rng, below: usize) -> String {
    format!("{}{}", ["e", "É"][rng.usize(..below) % 2], rng.usize(..below) / 2)
}

fn some(rng: &mut Rng, names: &[&'static str], most: usize) -> Vec<&'static str> {
    (0..rng.usize(..=most)).map(|_| *rng.choice(names).unwrap()).collect()
}

fn operation(rng: &mut Rng) -> Value {
    // Few distinct times make many ties, some of them before 1970.
    let time = format!("19{}-01-01T00:00:0{}Z", rng.u8(68..72), rng.u8(..4));
    let (timeline, source, object) = (rng.choice(TIMELINES), rng.choice(TIMELINES), rng.choice(OBJECTS));
    match rng.u8(..100) {
        0..70 => json!({"event": {
            "key": event_key(rng, EVENTS), "kind": rng.choice(["post", "like"]), "time": time, "data": {"n": rng.u8(..3)},
            "objects": {"by": some(rng, &OBJECTS, 1)}, "mentions": {"with": object},
            "timelines": some(rng, &TIMELINES, 3), "subscribers": some(rng, &TIMELINES, 1), "fanout": rng.u8(..4) > 0,
            "parents": (0..rng.usize(..3)).map(|_| event_key(rng, 12)).collect::<Vec<_>>(),
        }}),
        70..77 => json!({"object": {"key": object, "data": {"n": rng.u8(..3)}}}),
        77..87 => json!({"subscribe": {"timeline": timeline, "source": source, "since": rng.bool().then_some(time)}}),
        87..93 => json!({"unsubscribe": {"timeline": timeline, "source": source}}),
        93..99 => json!({"delete_event": {"key": event_key(rng, 30), "cascade": rng.bool()}}),
        _ => json!({"delete_object": {"key": object, "cascade": rng.bool()}}),
    }
}

async fn read(limit: usize, page: impl AsyncFn(Paging) -> Page) -> Vec<Value> {
    let (mut events, mut cursor) = (Vec::new(), None);
    loop {
        let Page { json, next } = page(Paging::new(Some(limit), cursor.as_deref()).unwrap()).await;
        let found: Vec<Value> =
            serde_json::from_value(serde_json::from_str::<Value>(&json).unwrap()["events"].take()).unwrap();
        assert!(cursor.is_none() || !found.is_empty(), "a cursor led to an empty page");
        assert!(next.is_none() || found.len() == limit, "a page before the last was short");
        events.extend(found);
        cursor = next;
        if cursor.is_none() {
            return events;
        }
    }
}

async fn agrees_with_the_model(seed: u64, cache_bytes: usize) {
    let site = Site::on(STORE).await;
    let (feed, mut model, mut rng): (Feed, _, _) =
        (site.feed(cache_bytes).await, Model::default(), Rng::with_seed(seed));
    for round in 0..200 {
        let mut batch = Vec::new();
        // A cascade runs after its batch, so it ends one.
        while batch.last().is_none_or(|last: &String| rng.u8(..5) > 0 && !last.contains(r#""cascade":true"#)) {
            let operation = operation(&mut rng);
            model.apply(&operation);
            batch.push(operation.to_string());
        }
        let operations = batch.iter().map(|line| Operation::parse(line.as_bytes()).unwrap()).collect();
        assert!(feed.apply(operations).await.unwrap().settled);

        let (limit, context) =
            (rng.choice([3, 20, 70, 1000]).unwrap(), format!("seed {seed}, round {round}, after {batch:#?}"));
        let name = Key::new(rng.choice(TIMELINES).unwrap()).unwrap();
        assert_eq!(
            read(limit, async |paging| feed.timeline(&name, paging).await.unwrap()).await,
            model.timeline(&name),
            "{context}"
        );
        let parent = Key::new(event_key(&mut rng, 12)).unwrap();
        assert_eq!(
            read(limit, async |paging| feed.subevents(&parent, paging).await.unwrap()).await,
            model.subevents(&parent),
            "{context}"
        );
        if round % 10 == 9 {
            assert_eq!(read(limit, async |paging| feed.events(paging).await.unwrap()).await, model.all(), "{context}");
        }
        assert!(feed.cached_bytes() <= cache_bytes);
    }
    assert!(model.all().len() > 10 && feed.cached_bytes() > 0, "the run proved little");
}

#[tokio::test]
async fn random_operations_agree_with_the_model_through_a_tiny_cache() {
    agrees_with_the_model(1, 12_000).await;
}

#[tokio::test]
async fn random_operations_agree_with_the_model_through_a_large_cache() {
    agrees_with_the_model(2, 64 << 20).await;
}

/// The first read loads a page, the second remembers it, and the third is given what was remembered.
#[tokio::test]
async fn a_first_page_that_is_read_again_and_again_follows_every_single_change() {
    let site = Site::on(STORE).await;
    let (feed, mut model, mut rng, mut remembered) =
        (site.feed(64 << 20).await, Model::default(), Rng::with_seed(3), 0);
    for round in 0..160 {
        let operation = operation(&mut rng);
        model.apply(&operation);
        assert!(feed.apply(vec![Operation::parse(operation.to_string().as_bytes()).unwrap()]).await.unwrap().settled);
        for (name, limit) in TIMELINES.into_iter().zip([1, 3, 3, 20, 100]) {
            let (key, wanted) = (Key::new(name).unwrap(), model.timeline(name));
            let read = async || feed.timeline(&key, Paging::new(Some(limit), None).unwrap()).await.unwrap();
            let (first, bytes) = (read().await, feed.cached_bytes());
            let events = serde_json::from_str::<Value>(&first.json).unwrap()["events"].take();
            assert_eq!(events, json!(wanted[..limit.min(wanted.len())]), "round {round}, after {operation}");
            assert_eq!(first.next.is_some(), wanted.len() > limit, "round {round}, after {operation}");
            assert_eq!([&read().await, &read().await], [&first; 2]);
            remembered += usize::from(feed.cached_bytes() > bytes);
        }
    }
    assert!(remembered > 40, "only {remembered} pages were remembered");
}

/// A page then opens only the sources whose heads are best, which deletes and edits leave too high.
#[tokio::test]
async fn a_reader_of_many_sources_agrees_with_the_model_however_little_is_cached() {
    for sources_in_redis in [100, 20] {
        many_sources_agree_with_the_model(sources_in_redis).await;
    }
}

async fn many_sources_agree_with_the_model(sources_in_redis: usize) {
    let site = Site::on(STORE).await;
    site.write("platform.toml", format!("feed.cassandra.sources_in_redis = {sources_in_redis}"));
    let (warm, mut model, mut rng) = (site.feed(64 << 20).await, Model::default(), Rng::with_seed(4));
    let (cold, home) = (site.feed(0).await, Key::fixed("home"));
    for round in 0..60 {
        let mut batch = Vec::new();
        for _ in 0..if round == 0 { 300 } else { rng.usize(1..30) } {
            // Some are in one millisecond, and some far from the present on either side.
            let time = format!(
                "{}-01-01T00:00:00.00{}{:02}1Z",
                [1, 1969, 2020, 9000].map(|year| format!("{year:04}"))[rng.usize(..4)],
                rng.u8(..2),
                rng.u8(..100)
            );
            let sources = Vec::from_iter((0..[1, 1, 1, 12][rng.usize(..4)]).map(|_| format!("s{}", rng.u8(..80))));
            let key = format!("e{}", rng.u8(..60));
            let operation = match rng.u8(..10) {
                0..3 => {
                    json!({"subscribe": {"timeline": "home", "source": sources[0], "since": (rng.u8(..4) == 0).then_some(time)}})
                }
                3..5 => json!({"delete_event": {"key": key}}),
                _ => json!({"event": {
                    "key": key, "kind": "post", "time": time, "data": {}, "objects": {"by": []}, "mentions": {"with": "o"},
                    "timelines": sources, "subscribers": [], "fanout": true, "parents": [],
                }}),
            };
            model.apply(&operation);
            batch.push(Operation::parse(operation.to_string().as_bytes()).unwrap());
        }
        warm.apply(batch).await.unwrap();
        let (limit, wanted) = (rng.usize(1..8), model.timeline("home"));
        assert!(wanted.len() > 10, "the round would prove little");
        for feed in [&warm, &cold] {
            assert_eq!(
                read(limit, async |paging| feed.timeline(&home, paging).await.unwrap()).await,
                wanted,
                "round {round}"
            );
        }
    }
}
