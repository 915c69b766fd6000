//! Feeds through the command line, HTTP and the library.

use event_platform::{
    feed::Paging,
    model::{Event, Key, Position},
};
use serde_json::json;

use super::{Floor, Rows, bare::Bare, each, median};
use crate::{
    community::{TEXT, import},
    load,
    report::{milliseconds, percentile},
    support::{Api, Site, Store},
};

const SOURCES: usize = 1_000;
/// Starts of the server, and batches, of which a median is taken.
const FEW: usize = 5;

/// A tenth of the sources ever post, and a few of those post most.
fn event(number: usize) -> String {
    let source = format!("s{}", (fastrand::Rng::with_seed(number as u64).f64().powi(4) * 100.0) as usize);
    let objects = json!({"actor": source, "site": "site"});
    json!({"event": {"key": format!("p{number}"), "kind": "post", "timelines": [source], "objects": objects, "data": {"text": TEXT}}}).to_string()
}

pub async fn rows(store: Store, size: usize) -> Rows {
    let site = Site::on(store).await;
    let bare = Bare::on(&site).await;
    let mut rows = Rows { heading: bare.name().into(), ..Rows::default() };
    let subscribe = |n| json!({"subscribe": {"timeline": "home", "source": format!("s{n}")}}).to_string();
    import(&site, (0..SOURCES).map(subscribe));

    let events = Vec::from_iter((0..size).map(event));
    rows.add("import, skewed sources", 1e3 / import(&site, events.iter().cloned()).0, bare.insert(&events).await);
    rows.add("export", each(size + SOURCES, &mut site.command("feed export")), bare.scan(size).await);
    let long =
        |n| json!({"event": {"key": format!("{}{n}", "キー".repeat(80)), "timelines": ["タイムライン".repeat(20)]}});
    let large =
        |n| json!({"event": {"key": format!("l{n}"), "timelines": ["large"], "data": {"text": TEXT.repeat(1100)}}});
    for (label, lines) in [
        ("import, 500-byte non-ASCII keys", Vec::from_iter((0..size / 2).map(|n| long(n).to_string()))),
        ("import, 100 kB payloads", Vec::from_iter((0..size / 50).map(|n| large(n).to_string()))),
    ] {
        rows.add(label, 1e3 / import(&site, lines.iter().cloned()).0, bare.insert(&lines).await);
    }
    bare.insert(&events).await;

    let sources = Floor("1,000 reads", median(async || bare.read(SOURCES as i64).await).await);
    rows.add("HTTP, the first page after a start, of 1,000 mostly silent sources", first_page(&site).await, sources);
    let server = site.serve_with(&[("PLATFORM_FEED_CASCADE_WAIT", "10m")]).await;
    reads(&server, &mut rows).await;
    let (one, more) = (&events[..1], Vec::from_iter((size..size + FEW * 1000).map(event)));
    let commit = Floor("commit", median(async || _ = bare.insert(one).await).await);
    rows.add("HTTP, one post", median(async || drop(server.post(json!({"timelines": ["t"]})).await)).await, commit);
    let mut posted = Vec::new();
    for batch in more.chunks(1000) {
        posted.push(milliseconds(async { server.send("POST", "/v1/batch", batch.join("\n")).await.ok() }).await);
    }
    rows.add("HTTP, a batch of 1,000", percentile(&mut posted, 50) / 1000.0, bare.insert(&more[..1000]).await);

    let (feed, home) = (site.feed(64 << 20).await, Key::fixed("home"));
    let page = median(async || drop(feed.timeline(&home, Paging::default()).await.unwrap())).await;
    rows.add("library, a warm page", page, Floor("40 reads", median(async || bare.read(40).await).await));
    rows.add("library, one post", median(async || drop(feed.publish(Event::default()).await.unwrap())).await, commit);
    drop(feed);

    let cascade = milliseconds(async { server.delete("/v1/objects/site").await.is(204) }).await;
    rows.add("HTTP, a cascading delete", cascade / (size + more.len()) as f64, bare.delete(size).await);
    rows
}

async fn first_page(site: &Site) -> f64 {
    let mut samples = Vec::new();
    for _ in 0..FEW {
        let server = site.serve().await;
        server.get("/healthz").await.is(200);
        samples.push(milliseconds(async { server.get("/v1/timelines/home").await.is(200) }).await);
    }
    percentile(&mut samples, 50)
}

async fn reads(server: &Api, rows: &mut Rows) {
    let get = async |api: &Api, path: &str| assert_eq!(api.get(path).await.status, 200);
    get(server, "/v1/timelines/home").await;
    let time = server.get("/v1/events/p100").await.ok()["time"].as_str().unwrap().parse().unwrap();
    let deep = format!("/v1/timelines/home?cursor={}", Position { time, key: Key::fixed("p") });
    let mut fifth = String::from("/v1/timelines/home");
    for _ in 1..5 {
        fifth = format!("/v1/timelines/home?cursor={}", server.get(&fifth).await.ok()["next"].as_str().unwrap());
    }
    for (label, path) in [
        ("that page, warm", "/v1/timelines/home"),
        ("the fifth page, warm", &fifth),
        ("a page 100 from the oldest", &deep),
        ("a page of 100 kB payloads", "/v1/timelines/large"),
        ("a filter that turns down 2,000", "/v1/timelines/home?kind=none"),
        ("a count of 1,000 unread", "/v1/timelines/home/marks"),
        ("groups of 1,000 events", "/v1/timelines/home/groups?by=objects.actor"),
        ("a page in Chronologic's form", "/chronologic/timeline/home"),
    ] {
        let (fixed, _serving) = load::fixed(server, server.get(path).await.text).await;
        let floor = Floor("fixed body", median(async || get(&fixed, "/v1/timelines/fixed").await).await);
        rows.add(&format!("HTTP, {label}"), median(async || get(server, path).await).await, floor);
    }
}
