//! Commits that are in progress together on Cassandra.

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::json;

use super::STORE;
use crate::support::{Relay, Site, eventually, keys, pause, unique};

/// The writes that are in progress.
fn announced(site: &Site) -> usize {
    redis::cmd("ZCARD").arg(site.redis_key("leases")).query(&mut site.redis()).unwrap()
}

#[tokio::test]
async fn a_second_commit_runs_beside_a_slow_one_only_if_they_share_nothing() {
    let site = Site::on(STORE).await;
    let relay = Relay::to(&site.env["CASSANDRA_URL"]).await;
    let api = site.serve_with(&[("CASSANDRA_URL", &relay.url), ("PLATFORM_FEED_CASCADE_WAIT", "1m")]).await;
    let event = |key: &str, kind: &str| json!({"event": {"key": key, "kind": kind}});
    let follow = |source: &str| json!({"subscribe": {"timeline": "home", "source": source}});
    for (first, second, at_once) in [
        (event("a", "first"), event("b", "second"), 2),
        (follow("x"), follow("y"), 1),
        (event("c", "first"), event("c", "second"), 1),
        (json!({"event": {"parents": ["a"]}}), json!({"delete_event": {"key": "a"}}), 1),
    ] {
        relay.silence();
        let behind = async {
            eventually("the first was announced", async || announced(&site) == 1).await;
            api.batch(vec![json!({"event": {}}); 40].into_iter().chain([second])).await;
        };
        let watch = async {
            eventually("they were announced", async || announced(&site) >= at_once).await;
            pause(300).await;
            assert_eq!(announced(&site), at_once);
            relay.restore();
        };
        tokio::join!(api.batch([first]), behind, watch);
    }
    assert_eq!(api.get("/v1/events/c").await.ok()["kind"], "second");
    assert_eq!(api.all("/v1/events", 1000).await.len(), 162);
}

#[tokio::test]
async fn a_quick_commit_does_not_overtake_a_slow_one() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let slow = json!({"event": {"timelines": Vec::from_iter((0..50).map(|n| n.to_string()))}});
    let behind = async {
        eventually("the slow one began", async || announced(&site) > 0 || !api.timeline("0").await.is_empty()).await;
        api.batch(vec![json!({"event": {"kind": "quick"}}); 40]).await;
        let all = api.all("/v1/events", 1000).await;
        assert_eq!((all.len(), all.iter().rposition(|event| event["kind"] == "quick")), (440, Some(39)));
    };
    tokio::join!(api.batch(vec![slow; 400]), behind);
}

#[tokio::test]
async fn a_first_page_waits_for_an_earlier_write_through_another_server() {
    let site = Site::on(STORE).await;
    let relay = Relay::to(&site.env["CASSANDRA_URL"]).await;
    let (api, held) = (site.serve().await, site.serve_with(&[("CASSANDRA_URL", &relay.url)]).await);
    eventually("the earlier write was quick enough to be waited for", async || {
        let (name, time, [earlier, later]) = (unique("t"), Timestamp::now(), [unique("e"), unique("e")]);
        let paths = ["", "/groups"].map(|end| format!("/v1/timelines/{name}{end}"));
        let write = async {
            relay.silence();
            held.post(json!({"key": earlier, "timelines": [name], "time": time})).await;
            time.duration_until(Timestamp::now()).as_millis() < 200
        };
        let read = async {
            eventually("it was announced", async || announced(&site) > 0).await;
            api.post(json!({"key": later, "timelines": [name]})).await;
            tokio::join!(api.get(&paths[0]), api.get(&paths[1]), pause(30).map(|()| relay.restore()))
        };
        let (was_quick, (page, groups, ())) = tokio::join!(write, read);
        if was_quick {
            assert_eq!(keys(page.ok()["events"].as_array().unwrap()), [later, earlier]);
            let groups = groups.ok();
            assert_eq!([&groups["window"]["events"], &groups["marks"]["unseen"]], [2, 2]);
        }
        was_quick
    })
    .await;
}
