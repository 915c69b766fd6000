//! Feed servers on Cassandra, when a link or a server fails.

use event_platform::{
    feed::{Feed, Tuning},
    runtime::Health,
};
use serde_json::json;

use super::{STORE, cassandra::number};
use crate::support::{Fuse, Relay, Site, eventually, keys, pause};

#[tokio::test]
async fn a_server_that_dies_at_any_step_of_a_write_leaves_the_event_wholly_old_or_wholly_new() {
    let site = Site::on(STORE).await;
    let servers = [site.serve().await, site.serve().await];
    let version = |key: &str, name: &str| json!({"key": key, "kind": name, "timelines": [name], "parents": [name]});
    servers[0].batch(["old", "new"].map(|key| json!({"event": {"key": key}}))).await;

    // Each writer loses both of its links for good after one more request than the last, until one gets through.
    let mut written = Vec::new();
    for requests in 0.. {
        let key = requests.to_string();
        servers[0].post(version(&key, "old")).await;
        let fuse = Fuse::new();
        let (cassandra, redis) =
            (Relay::fused(&site.env["CASSANDRA_URL"], &fuse).await, Relay::fused(&site.env["REDIS_URL"], &fuse).await);
        let store = site.home(&[("CASSANDRA_URL", &cassandra.url), ("REDIS_URL", &redis.url)]).open().await.unwrap();
        let feed = Feed::on(store, &Tuning::default(), &Health::default()).await;
        fuse.blow_after(requests);
        let acknowledged = feed.publish(serde_json::from_str(&version(&key, "new").to_string()).unwrap()).await.is_ok();
        written.push(key);
        for server in &servers {
            server.all("/v1/events", 100).await;
            server.timeline("old").await;
        }
        if acknowledged {
            break;
        }
    }

    let session = site.cassandra().await;
    let settled = async || {
        let mut views = Vec::new();
        for (server, name) in servers.iter().flat_map(|server| [(server, "old"), (server, "new")]) {
            let mut by_kind = server.all("/v1/events", 100).await;
            by_kind.retain(|event| event["kind"] == name);
            let count = server.get(&format!("/v1/events/{name}")).await.ok()["subevent_counts"][name].take();
            let subevents = keys(&server.all(&format!("/v1/events/{name}/subevents"), 100).await);
            let agree =
                keys(&by_kind) == server.timeline(name).await && keys(&by_kind) == subevents && count == by_kind.len();
            views.push(agree.then_some(subevents));
        }
        let tidy = number(&session, "SELECT count(*) FROM lists").await == 4 * written.len() as i64 + 2;
        (tidy && views[..2] == views[2..]).then_some(views[0].take().zip(views[1].take())).flatten()
    };
    eventually("every read path agreed on both servers", async || settled().await.is_some()).await;
    let (old, new) = settled().await.unwrap();
    assert_eq!(old.len() + new.len(), written.len());
    assert!(old.len() > 3 && new.len() > 1 && new.contains(written.last().unwrap()), "old {old:?}, new {new:?}");
    for key in &written {
        servers[1].post(version(key, "again")).await;
    }
    assert_eq!(servers[1].timeline("again").await.len(), written.len());
}

#[tokio::test]
async fn a_server_cut_off_from_redis_reads_right_and_refuses_writes() {
    let site = Site::on(STORE).await;
    let relay = Relay::to(&site.env["REDIS_URL"]).await;
    let (cut_off, other) = (site.serve_with(&[("REDIS_URL", &relay.url)]).await, site.serve().await);
    let mut written = 0;
    for fail in [Relay::silence, Relay::cut] {
        assert_eq!(cut_off.timeline("t").await.len(), written);
        fail(&relay);
        for _ in 0..3 {
            other.post(json!({"timelines": ["t"]})).await;
            written += 1;
            pause(100).await;
            assert_eq!(cut_off.timeline("t").await.len(), written);
        }
        cut_off.send("POST", "/v1/events", "{}").await.refuses(503, "unavailable", "");
        eventually("it was not ready", async || cut_off.get("/readyz").await.status == 503).await;
        relay.restore();
        eventually("it was ready again", async || cut_off.get("/readyz").await.status == 200).await;
        cut_off.post(json!({})).await;
    }
}

#[tokio::test]
async fn without_cassandra_readiness_fails_and_service_returns_by_itself() {
    let site = Site::on(STORE).await;
    let relay = Relay::to(&site.env["CASSANDRA_URL"]).await;
    let api = site.serve_with(&[("CASSANDRA_URL", &relay.url)]).await;
    api.post(json!({"key": "before", "timelines": ["t"]})).await;
    relay.cut();
    eventually("it was not ready", async || api.get("/readyz").await.status == 503).await;
    api.get("/v1/timelines/cold").await.refuses(503, "unavailable", "");
    api.send("PUT", "/v1/events/after", "{}").await.refuses(503, "unavailable", "");
    api.get("/healthz").await.is(200);
    relay.restore();
    eventually("it was ready again", async || api.get("/readyz").await.status == 200).await;
    api.post(json!({"key": "after", "timelines": ["t"]})).await;
    assert_eq!(api.timeline("t").await, ["after", "before"]);
    assert_eq!(api.process.log().matches("not working").count(), 1);
}
