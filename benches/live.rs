//! Ten thousand live streams, and pages whose events have very many likes.

use std::{sync::Arc, time::Duration};

use event_platform::model::Time;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    task::JoinSet,
};

use crate::{
    community::{TEXT, import, subscribe},
    load,
    report::{at_most, figure, percentile, repeat},
    support::{Api, Site, Store, pause},
};

const STREAMS: usize = 10_000;
/// Each reader follows this many of as many sources as there are readers, so a post reaches as many streams.
const FOLLOWS: usize = 20;
const POSTS: usize = 1_000;

pub async fn run() {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files, maximum: files },
    )
    .unwrap();
    for (name, store) in [("SQLite", Store::Embedded), ("Cassandra", Store::Servers)] {
        println!("on {name}:");
        let site = Site::on(store).await;
        let follows = (0..STREAMS).flat_map(|reader| {
            (0..FOLLOWS).map(move |n| subscribe(&format!("r{reader}"), &format!("s{}", (reader + n * 499) % STREAMS)))
        });
        import(&site, follows);
        let (server, other) = (site.serve().await, site.serve().await);
        let (before, delays) = (server.process.megabytes("VmRSS"), Arc::<Mutex<Vec<f64>>>::default());
        let opened = stream::iter(0..STREAMS).map(|reader| open(&server, reader)).buffered(32);
        let _clients: JoinSet<()> =
            opened.map(|socket| listen(socket, delays.clone())).collect::<Vec<_>>().await.into_iter().collect();
        for (label, writer, goal) in [("in one process", &server, 20.0), ("across two", &other, 100.0)] {
            let mut runs = Vec::new();
            for _ in 0..3 {
                post(writer).await;
                let mut delays = std::mem::take(&mut *delays.lock());
                assert_eq!(delays.len(), POSTS * FOLLOWS);
                runs.push(percentile(&mut delays, 99));
            }
            at_most(
                &format!("p99 {label}, ms"),
                figure(&format!("from write to client, {label}, p99"), "ms", runs),
                goal,
            );
        }
        at_most(
            "kB for each stream",
            (server.process.megabytes("VmRSS") - before) as f64 * 1024.0 / STREAMS as f64,
            30.0,
        );
    }
    likes().await;
}

async fn open(api: &Api, reader: usize) -> BufReader<TcpStream> {
    let mut socket =
        BufReader::with_capacity(1024, TcpStream::connect(api.url.strip_prefix("http://").unwrap()).await.unwrap());
    let request =
        format!("GET /v1/timelines/r{reader}/live HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\n\r\n", api.token);
    socket.write_all(request.as_bytes()).await.unwrap();
    assert!(socket.fill_buf().await.unwrap().starts_with(b"HTTP/1.1 200"));
    socket
}

async fn listen(socket: BufReader<TcpStream>, delays: Arc<Mutex<Vec<f64>>>) {
    let mut lines = socket.lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let sent = line.split_once(r#""sent":""#).map(|(_, rest)| rest[..16].parse::<i64>().unwrap());
        delays.lock().extend(sent.map(|sent| (Time::now().micros() - sent) as f64 / 1e3));
    }
}

/// 200 posts a second, each stamped before its request is sent.
async fn post(api: &Api) {
    let (mut pace, mut posts) = (tokio::time::interval(Duration::from_millis(5)), JoinSet::new());
    for _ in 0..POSTS {
        pace.tick().await;
        let data = json!({"sent": Time::now().micros().to_string(), "text": TEXT});
        let (api, event) =
            (api.clone(), json!({"timelines": [format!("s{}", fastrand::usize(..STREAMS))], "data": data}));
        posts.spawn(async move { api.post(event).await });
    }
    posts.join_all().await;
    pause(1000).await;
}

async fn likes() {
    let site = Site::embedded();
    let event = |key: String, kind: &str, places: serde_json::Value, data| {
        json!({"event": {"key": key, "kind": kind, "timelines": places[0], "parents": places[1], "objects": {"author": "ada"}, "data": data}}).to_string()
    };
    let liked = Vec::from_iter((0..20).map(|n| format!("liked{n}")));
    let posts = ["plain", "liked"].into_iter().flat_map(|name| {
        (0..20).map(move |n| event(format!("{name}{n}"), "post", json!([[name], []]), json!({"text": TEXT})))
    });
    let likes = liked.iter().flat_map(|post| {
        (0..100_000).map(move |n| event(format!("{post}/{n}"), "like", json!([[], [post]]), json!({})))
    });
    import(&site, posts.chain(likes));
    let server = site.serve().await;
    assert_eq!(server.get("/v1/timelines/liked").await.ok()["events"][19]["subevent_counts"]["like"], 100_000);
    let plain = repeat("pages of events with no likes", "/s", async || load::pages_of(&server, "plain").await).await;
    let liked =
        repeat("pages of events with 100,000 likes each", "/s", async || load::pages_of(&server, "liked").await).await;
    at_most("their time, times that with none", plain / liked, 2.0);
}
