//! Every other feature, on odd shapes, at one size and at ten times that. No row should slow down as it grows.

use std::io::Write;

use serde_json::json;

use crate::{
    community::{TEXT, import},
    report::{figure, milliseconds, percentile, run_to_end},
    support::{Api, Site, Store},
    tweets,
};

type Rows = Vec<(String, &'static str, f64)>;

pub async fn run() {
    for (name, store, size) in [("SQLite", Store::Embedded, 10_000), ("Cassandra", Store::Servers, 2_000)] {
        compare(&format!("feeds on {name}, {size} events"), feeds(store, size).await, feeds(store, 10 * size).await);
    }
    compare("files, 5000 tweets", files(5_000), files(50_000));
    let site = Site::embedded();
    for command in ["token", "config check", "feed read t", "nearby --lat 1 --lon 2", "activities list"] {
        figure(&format!("`platform {command}`"), "ms", vec![median(async || drop(site.run(command).await.ok())).await]);
    }
}

fn compare(title: &str, small: Rows, large: Rows) {
    println!("{title}, and ten times that:");
    for ((label, unit, small), (.., large)) in small.into_iter().zip(large) {
        let digits = if unit == "ms" { 2 } else { 0 };
        println!("  {label:56} {small:10.digits$} {large:10.digits$} {unit}");
    }
}

async fn median(mut call: impl AsyncFnMut()) -> f64 {
    let mut samples = Vec::new();
    for _ in 0..21 {
        samples.push(milliseconds(call()).await);
    }
    percentile(&mut samples, 50)
}

async fn feeds(store: Store, size: usize) -> Rows {
    let (site, mut rows) = (Site::on(store).await, Rows::new());
    // A tenth of the 1,000 sources ever post, and a few of those post most.
    let source = |n: usize| format!("s{}", (fastrand::Rng::with_seed(n as u64).f64().powi(4) * 100.0) as usize);
    let event = |n| json!({"event": {"key": format!("p{n}"), "kind": "post", "timelines": [source(n)], "objects": {"actor": source(n), "site": "site"}, "data": {"text": TEXT}}});
    let follows = (0..1000).map(|n| json!({"subscribe": {"timeline": "home", "source": format!("s{n}")}}).to_string());
    import(&site, follows);
    rows.push(("import, skewed sources".into(), "/s", import(&site, (0..size).map(|n| event(n).to_string())).0));
    let long = |n| {
        json!({"event": {"key": format!("{}{n}", "キー".repeat(80)), "timelines": ["タイムライン".repeat(20)]}})
            .to_string()
    };
    rows.push(("import, 500-byte non-ASCII keys".into(), "/s", import(&site, (0..size / 2).map(long)).0));
    let large = |_| {
        json!({"event": {"key": event_platform::model::Key::generate(), "timelines": ["large"], "data": {"text": TEXT.repeat(1100)}}}).to_string()
    };
    rows.push(("import, 100 kB payloads".into(), "/s", import(&site, (0..size / 50).map(large)).0));
    rows.push(("export".into(), "/s", 1.52 * size as f64 / run_to_end(&mut site.command("feed export")).0));

    let server = site.serve_with(&[("PLATFORM_FEED_CASCADE_WAIT", "10m")]).await;
    let get = async |api: &Api, path: &str| assert_eq!(api.get(&format!("/{path}")).await.status, 200);
    rows.push((
        "first page after a cold start, 1,000 mostly silent sources".into(),
        "ms",
        milliseconds(get(&server, "v1/timelines/home")).await,
    ));
    let time = server.get("/v1/events/p100").await.ok()["time"].as_str().unwrap().parse().unwrap();
    let deep =
        format!("v1/timelines/home?cursor={}", event_platform::model::Position { time, key: "p".parse().unwrap() });
    for (label, path) in [
        ("the same page, warm", "v1/timelines/home"),
        ("a page 100 from the oldest", &deep),
        ("a page of 100 kB payloads", "v1/timelines/large"),
        ("a filter that matches nothing", "v1/timelines/home?kind=none"),
        ("unread counts", "v1/timelines/home/marks"),
        ("groups", "v1/timelines/home/groups?by=objects.actor"),
        ("a page in Chronologic's form", "chronologic/timeline/home"),
    ] {
        rows.push((label.into(), "ms", median(async || get(&server, path).await).await));
    }
    let cascade = milliseconds(async { server.delete("/v1/objects/site").await.is(204) }).await;
    rows.push(("a cascading delete".into(), "/s", size as f64 * 1e3 / cascade));
    rows
}

fn files(count: u64) -> Rows {
    let (files, mut rows) = (Site::embedded(), Rows::new());
    tweets::write(&files.path("lines"), 0..count);
    let text = std::fs::read_to_string(files.path("lines")).unwrap();
    let parsed = || text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let v2 = |tweet: &serde_json::Value| json!({"id": tweet["id_str"], "text": tweet["text"], "author_id": tweet["user"]["id_str"], "geo": {"coordinates": tweet["coordinates"]}});
    let gnip = |tweet: &serde_json::Value| json!({"verb": "post", "id": tweet["id_str"], "postedTime": "2020-01-01T00:00:00Z", "body": tweet["text"], "geo": tweet["geo"]});
    let sky = |tweet: &serde_json::Value| {
        crate::support::commit(1, tweet["id_str"].as_str().unwrap(), crate::support::located(TEXT))
    };
    let (mut gzip, mut bzip) = (
        flate2::write::GzEncoder::new(Vec::new(), Default::default()),
        bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()),
    );
    gzip.write_all(text.as_bytes()).and(bzip.write_all(text.as_bytes())).unwrap();
    let convert = |shape: &dyn Fn(&serde_json::Value) -> serde_json::Value| {
        crate::support::lines(parsed().map(|tweet| shape(&tweet))).into_bytes()
    };
    for (label, bytes) in [
        ("v1.1 lines", text.clone().into_bytes()),
        ("the same, gzip", gzip.finish().unwrap()),
        ("the same, bzip2", bzip.finish().unwrap()),
        ("the same, zstd", zstd::encode_all(text.as_bytes(), 3).unwrap()),
        (
            "the same, as a pretty-printed array",
            format!("[{}]", Vec::from_iter(parsed().map(|tweet| format!("{tweet:#}"))).join(",\n")).into_bytes(),
        ),
        ("small v2 stream messages", convert(&|tweet| json!({"data": v2(tweet)}))),
        ("small GNIP activities", convert(&gnip)),
        ("Jetstream frames", convert(&sky)),
    ] {
        let site = Site::embedded();
        site.write("posts", bytes);
        rows.push((label.into(), "/s", count as f64 / run_to_end(&mut site.command("ingest posts")).0));
    }
    files.write("platform.toml", "source.files = { type = 'files', action.feed = true }");
    for command in [
        "ingest lines",
        "posts export",
        "posts export --format csv",
        "posts export --format geojson",
        "posts delete --source files",
    ] {
        let label = if command == "ingest lines" { "v1.1 lines, also into the feeds" } else { command };
        rows.push((label.into(), "/s", count as f64 / run_to_end(&mut files.command(command)).0));
    }
    rows
}
