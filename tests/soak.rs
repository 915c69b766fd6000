//! `make soak`: every role under mixed load, with kills, a cut link and a full disk, and then at peace.
//!
//! `SOAK_DISK` names a small file system of its own, which the test fills.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use axum::response::IntoResponse;
use futures::SinkExt;
use serde_json::{Value, json};

use crate::support::{Api, Bus, Process, Relay, Upstream, Web, commit, eventually, free_port, located, pause};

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
async fn nothing_acknowledged_is_lost_and_nothing_grows() {
    let disk = PathBuf::from(std::env::var("SOAK_DISK").expect("run `make soak`"));
    let (upstream, web, address) =
        (Upstream::new().await, Web::new(|_| ().into_response()).await, format!("127.0.0.1:{}", free_port()));
    let mut bus = Bus::new(&SETTINGS.replace("UPSTREAM", &upstream.address).replace("WEB", &web.url));
    let link = Relay::to(&bus.url).await;
    bus.set("PLATFORM_DATA_DIR", disk.join("data").display());
    bus.set("PLATFORM_HTTP_LISTEN", &address);
    let (api, start) = (Api::new(&format!("http://{address}"), &bus.token("").await), |role| {
        bus.start(role, &[("AMQP_HOST", &link.url)])
    });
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
                4 => link.cut(),
                // It ends when there is no space left.
                8 => drop(std::io::copy(
                    &mut std::io::repeat(1),
                    &mut std::fs::File::create(disk.join("ballast")).unwrap(),
                )),
                _ => roles[rng.usize(..4)].signal(rustix::process::Signal::KILL),
            }
            pause(rng.u64(1000..4000)).await;
            link.restore();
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
        let before = gauges(&roles, &disk.join("data"));
        pause(90_000).await;
        for ((name, before), (_, after)) in before.into_iter().zip(gauges(&roles, &disk.join("data"))) {
            println!("{name}: {before}, then {after}");
            // A WAL fills to 64 MB, and is then used again.
            assert!(after <= if name.contains("-wal") { 70 } else { before + before / 4 + 8 }, "{name} grew");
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
        let mut next: usize =
            call.head.split("cursor=").nth(1).map_or(0, |rest| rest.split(' ').next().unwrap().parse().unwrap());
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

fn gauges(roles: &[Process], data: &Path) -> Vec<(String, u64)> {
    let journal = rusqlite::Connection::open(data.join("feeds.db")).unwrap().query_one(
        "SELECT count(*) FROM journal",
        [],
        |row| row.get::<_, u32>(0),
    );
    let mut gauges = vec![("commits in the journal".to_owned(), journal.unwrap().into())];
    for file in ["feeds.db-wal", "posts.db-wal", "control.db-wal"] {
        gauges.push((format!("{file}, MB"), data.join(file).metadata().unwrap().len() >> 20));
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
