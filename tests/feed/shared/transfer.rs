//! `platform feed import`, `export` and `read`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use itertools::Itertools;
use serde_json::{Value, json};

use super::STORE;
use crate::support::{Site, Store, lines, pause};

#[tokio::test]
async fn an_import_reports_bad_lines_goes_on_and_can_be_repeated() {
    let site = Site::on(STORE).await;
    let server = site.serve().await;
    assert!(server.timeline("t").await.is_empty());
    let clean = "{\"event\": {\"timelines\": [\"t\"], \"data\": {\"n\": 1}}}\n{\"event\": {\"timeline\": \"t\"}}\n\n{\"event\":\n\
                 {\"event\": {\"timelines\": [\"t\"], \"data\": {\"n\": \"é\"}}}";
    site.write("clean.jsonl", clean);
    site.write("windows.jsonl", format!("\u{FEFF}{}\r\n\r\n", clean.replace('\n', " \r\n")));

    let first = site.run("feed import clean.jsonl").await;
    first.fails_with("clean.jsonl:2: event.timeline: unknown field `timeline`");
    first.fails_with("clean.jsonl:4: not a whole JSON value");
    assert_eq!(first.stdout, "2 changed, 0 unchanged, 2 refused\n");
    assert_eq!(site.run("feed import windows.jsonl").await.stdout, "0 changed, 2 unchanged, 2 refused\n");

    pause(100).await;
    assert_eq!(server.timeline("t").await.len(), 2);
    assert_eq!(site.run("feed read t --json").await.ok().trim(), server.get("/v1/timelines/t").await.text);
    assert!(site.run("feed read t --limit 1").await.ok().ends_with("event  {\"n\":\"é\"}\n"));
}

#[tokio::test]
async fn an_export_moves_the_same_feeds_to_this_store_and_back() {
    let sites = [Site::embedded(), Site::on(STORE).await, Site::embedded()];
    let operations = [
        json!({"event": {"key": "a", "timelines": ["s"], "objects": {"by": "u"}, "location": {"lat": 0.1, "lon": 0.2}}}),
        json!({"subscribe": {"timeline": "late", "source": "s", "backfill": false}}),
        json!({"subscribe": {"timeline": "r", "source": "s"}}),
        json!({"event": {"kind": "like", "parents": ["a"], "subscribers": ["s"], "timelines": ["x"], "fanout": false}}),
        json!({"object": {"key": "u", "kind": "user", "data": {"name": "line\nbreak"}}}),
    ];
    let mut moving = lines(operations);
    let mut seen = BTreeSet::new();
    for site in &sites {
        site.pipe("feed import -", &moving).await.ok();
        moving = site.run("feed export").await.ok();
        let pages = (site.run("feed read r --json").await.ok(), site.run("feed read late --json").await.ok());
        seen.insert((moving.lines().sorted().join("\n"), pages));
    }
    assert_eq!((seen.len(), moving.lines().count()), (1, 5), "{seen:#?}");
}

/// Who follows whom, and some posts: from the public samples if `SAMPLES` names their folder, or else invented.
fn community() -> (Vec<(String, String)>, Vec<String>) {
    let Some(folder) = std::env::var_os("SAMPLES").filter(|folder| !folder.is_empty()) else {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut skewed = || (rng.f64().powi(3) * 150.0).round().to_string();
        return (
            (0..1500).map(|_| (skewed(), skewed())).collect(),
            (0..500).map(|n| format!("post \"{n}\" 🙂")).collect(),
        );
    };
    let read = |name: &str| std::fs::read_to_string(Path::new(&folder).join(name)).unwrap();
    let (graph, posts) = (read("graph/wiki-vote.tsv"), read("v1-stream/twut-500.jsonl"));
    let edges = graph
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split('\t').map(String::from).collect_tuple().unwrap());
    let texts = posts.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["text"].as_str().unwrap().into());
    (edges.collect(), texts.collect())
}

#[tokio::test]
async fn every_home_timeline_of_a_community_is_the_brute_force_answer() {
    let (edges, texts) = community();
    let site = Site::on(STORE).await;
    // An author is the far end of an edge, so those with many followers post most.
    let posts = texts.iter().enumerate().map(|(n, text)| (&edges[n * 7919 % edges.len()].1, text)).collect_vec();
    let follows = edges.iter().map(|(reader, source)| json!({"subscribe": {"timeline": reader, "source": source}}));
    site.pipe("feed import -", lines(follows)).await.ok();
    let api = site.serve().await;
    for (author, text) in &posts {
        api.post(json!({"timelines": [author], "data": {"text": text}})).await;
    }

    let mut homes = BTreeMap::<&String, BTreeSet<&String>>::new();
    for (reader, source) in &edges {
        homes.entry(reader).or_default().extend([reader, source]);
        homes.entry(source).or_default().insert(source);
    }
    let mut compared = 0;
    for (reader, sources) in &homes {
        let expected = posts
            .iter()
            .rev()
            .filter(|(author, _)| sources.contains(author))
            .map(|(_, text)| json!(text))
            .collect_vec();
        let events = api.all(&format!("/v1/timelines/{reader}"), if STORE == Store::Embedded { 20 } else { 100 }).await;
        assert_eq!(
            events.iter().map(|event| event["data"]["text"].clone()).collect_vec(),
            expected,
            "the home of {reader}"
        );
        compared += expected.len();
    }
    println!("{} edges, {} homes, {compared} events compared", edges.len(), homes.len());
    assert!(compared > posts.len());
}
