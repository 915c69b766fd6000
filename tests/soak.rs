//! `make soak`: every role under mixed load, with kills, cut links and a full disk, and then at peace.
//!
//! `SOAK_DISK` names a small file system of its own, which the test fills.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use axum::response::IntoResponse;
use event_platform::feed::store::{Extent, Pin};
use futures::{SinkExt, future::join_all};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::support::{
    Api, Bus, Process, Relay, Site, Store, Upstream, Web, commit, eventually, free_port, located, pause, server_url,
};

const ROLES: [&str; 4] = ["feed-server", "listen", "activities", "ingest demo"];
const SETTINGS: &str = r#"
feed.cache_mb = 4
feed.publish.note = {}
activity.sky = { source = "sky", autostart = true }
source.sky = { type = "jetstream", url = "ws://UPSTREAM/xrpc/s" }
subscriber.notes = { subscribes_to = "write", action.feed.event = { key = "{{ payload }}", kind = "note", timelines = ["all"] } }
subscriber.hook = { subscribes_to = "note.*", action.webhook = { url = "WEB", secret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5" } }
"#;

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_grows_on_the_embedded_stores() {
    soak(Site::embedded()).await;
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_grows_on_the_servers() {
    let mut site = Site::on(Store::Servers).await;
    site.add_mongodb();
    soak(site).await;
}

#[tokio::test]
async fn clients_that_send_a_byte_at_a_time_are_dropped_while_others_are_served() {
    let site = Site::embedded();
    let server = site.serve().await;
    let head = format!("POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {}\r\n", server.token);
    let drip = async |start: String| {
        let (mut answer, began) = (Vec::new(), Instant::now());
        let (mut reader, mut writer) = TcpStream::connect(&server.url["http://".len()..]).await.unwrap().into_split();
        writer.write_all(start.as_bytes()).await.unwrap();
        while timeout(Duration::from_secs(1), reader.read_to_end(&mut answer)).await.is_err() {
            let _it_may_be_closed = writer.write_all(b"a").await;
            assert!(began.elapsed().as_secs() < 100, "it was never dropped");
        }
        String::from_utf8(answer).unwrap()
    };
    let starts = [format!("{head}Slow: "), format!("{head}Content-Length: 1000\r\n\r\n")];
    let served = async {
        pause(20_000).await;
        server.post(json!({})).await;
        assert!(server.process.megabytes("RssAnon") < 60);
    };
    let (answers, ()) = tokio::join!(join_all(starts.iter().cycle().take(400).cloned().map(drip)), served);
    assert!(answers.iter().skip(1).step_by(2).all(|answer| answer.starts_with("HTTP/1.1 408")), "{:?}", answers[1]);
}

async fn soak(site: Site) {
    let disk = PathBuf::from(std::env::var("SOAK_DISK").expect("run `make soak`"));
    let data = TempDir::new_in(&disk).unwrap();
    let (upstream, web, address) =
        (Upstream::new().await, Web::new(|_| ().into_response()).await, format!("127.0.0.1:{}", free_port()));
    let mut bus = Bus::at(
        site,
        &server_url("AMQP_HOST"),
        &SETTINGS.replace("UPSTREAM", &upstream.address).replace("WEB", &web.url),
    );
    let mut links = Vec::new();
    for (variable, url) in bus.env.iter().filter(|(variable, _)| variable.ends_with("_URL") || *variable == "AMQP_HOST")
    {
        links.push((variable.clone(), Relay::to(url).await));
    }
    let through = Vec::from_iter(links.iter().map(|(variable, link)| (&**variable, &*link.url)));
    bus.set("PLATFORM_DATA_DIR", data.path().display());
    bus.set("PLATFORM_HTTP_LISTEN", &address);
    let (api, start) = (Api::new(&format!("http://{address}"), &bus.token("").await), |role| bus.start(role, &through));
    let mut roles = ROLES.map(start);
    roles[1].becomes(200).await;

    let (acknowledged, streamed, loading) = (RefCell::new(BTreeSet::new()), Cell::new(0), Cell::new(true));
    let write = async {
        let publisher = bus.publisher();
        for round in (0..).take_while(|_| loading.get()) {
            let (direct, queued) = (format!("http{round}"), format!("amqp{round}"));
            let answer =
                api.try_send("POST", "/v1/events", json!({"key": direct, "kind": "note", "timelines": ["all"]})).await;
            let confirmed = publisher.publish("write", &queued).await.is_ok();
            acknowledged.borrow_mut().extend(
                answer
                    .is_ok_and(|answer| answer.status < 300)
                    .then_some(direct)
                    .into_iter()
                    .chain(confirmed.then_some(queued)),
            );
            for path in ["/v1/timelines/all", "/v1/timelines/all/groups?window=50", "/v1/nearby?lat=30.27&lon=-97.74"] {
                assert_ne!(api.try_send("GET", path, "").await.map_or(0, |answer| answer.status), 500);
            }
            streamed.set(round + 1);
            pause(20).await;
        }
        std::future::pending().await
    };
    let script = async {
        let mut rng = fastrand::Rng::with_seed(9);
        for round in 0..40 {
            match round % 10 {
                2 | 4 => links[round / 4 % links.len()].1.cut(),
                // It ends when there is no space left.
                8 => drop(std::io::copy(
                    &mut std::io::repeat(1),
                    &mut std::fs::File::create(disk.join("ballast")).unwrap(),
                )),
                _ => roles[rng.usize(..4)].signal(rustix::process::Signal::KILL),
            }
            pause(rng.u64(1000..4000)).await;
            links.iter().for_each(|(_, link)| link.restore());
            let _ = std::fs::remove_file(disk.join("ballast"));
            for (process, role) in roles
                .iter_mut()
                .zip(ROLES)
                .filter_map(|(process, role)| (!process.running()).then_some((process, role)))
            {
                *process = start(role);
            }
        }
        pause(90_000).await;
        let before = gauges(&roles, &bus).await;
        pause(90_000).await;
        for ((name, before), (_, after)) in before.into_iter().zip(gauges(&roles, &bus).await) {
            println!("{name}: {before}, then {after}");
            // A WAL fills to 64 MB, and is then used again. Redis's journal is trimmed to half, every 30 s.
            let most = match &*name {
                name if name.contains("-wal") => 70,
                "commits in the journal" => 2 * before + before / 4,
                _ => before + before / 4 + 8,
            };
            assert!(after <= most, "{name} grew");
        }
        loading.set(false);
        pause(2000).await;

        let wanted = acknowledged.borrow().clone();
        eventually("the feed had every write", async || {
            wanted.is_subset(&api.timeline("all").await.into_iter().collect())
        })
        .await;
        let key = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["key"].as_str().unwrap().to_owned();
        eventually("the webhook had every write", async || {
            wanted.is_subset(&web.calls(0).await.iter().map(|call| key(&call.body)).collect())
        })
        .await;
        eventually("every post was stored", async || {
            bus.run("posts export --source sky").await.ok().lines().count() == streamed.get()
        })
        .await;
        println!("{} writes and {} posts", wanted.len(), streamed.get());
    };
    tokio::select! { () = script => {}, () = write => {}, () = replay(&upstream, &streamed) => {} }
}

/// Jetstream, with as many posts as `streamed` says.
async fn replay(upstream: &Upstream, streamed: &Cell<usize>) {
    let mut call = upstream.expect("GET").await;
    loop {
        let cursor = call.head.split("cursor=").nth(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
        // A source that was killed before its first post resumes from a time, which is before them all.
        let mut next: usize = cursor.filter(|cursor| *cursor <= streamed.get()).unwrap_or(0);
        let mut socket = call.websocket().await;
        loop {
            let mut payload = commit(0, &next.to_string(), located("hi"))["commit"].take();
            (payload["did"], payload["seq"], payload["time"]) =
                (json!("did:plc:a"), json!(next), json!(jiff::Timestamp::now()));
            let due = next < streamed.get();
            let frame = if due {
                json!({"$type": "message", "payload": payload}).to_string().into()
            } else {
                tokio_tungstenite::tungstenite::Message::Ping("".into())
            };
            if socket.send(frame).await.is_err() {
                break;
            }
            next += usize::from(due);
            pause(if due { 0 } else { 100 }).await;
        }
        call = upstream.expect("GET").await;
    }
}

async fn gauges(roles: &[Process], site: &Site) -> Vec<(String, u64)> {
    let Extent { start, end, .. } = site.home(&[]).open().await.unwrap().pin(Pin::Look).await.unwrap();
    let mut gauges = vec![("commits in the journal".to_owned(), end.number.abs_diff(start.number))];
    for file in ["feeds.db-wal", "posts.db-wal", "control.db-wal"] {
        let size = Path::new(&site.env["PLATFORM_DATA_DIR"]).join(file).metadata();
        gauges.extend(size.map(|size| (format!("{file}, MB"), size.len() >> 20)));
    }
    for (process, role) in roles.iter().zip(ROLES) {
        gauges.push((format!("{role}, MB"), process.megabytes("VmRSS")));
        gauges.push((
            format!("{role}, open files"),
            std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count() as u64,
        ));
    }
    gauges
}
