//! What is particular to Redis: links that fail, and the Ruby gem's keys.

use redis::Commands;
use serde_json::json;

use super::STORE;
use crate::{
    activities::workshop::Workshop,
    support::{Relay, pause},
};

#[tokio::test]
async fn a_runner_that_is_cut_off_stops_its_work_before_another_starts_it() {
    let (shop, all) = (Workshop::on(STORE), ["stubborn", "a", "b", "stopped"]);
    let relay = Relay::to(&shop.env["REDIS_URL"]).await;
    let mut cut_off = shop.runner(&[("REDIS_URL", &relay.url)]).await;
    shop.wish("start", &all).await;
    shop.settles(&all, &[&cut_off]).await;

    relay.silence();
    let other = shop.runner(&[]).await;
    shop.wish("stop", &["stopped"]).await;
    shop.settles(&all[..3], &[&other]).await;
    cut_off.becomes(503).await;
    relay.restore();
    shop.settles(&all[..3], &[&cut_off, &other]).await;
}

#[tokio::test]
async fn an_instance_whose_claim_got_no_reply_still_starts_once() {
    let shop = Workshop::on(STORE);
    let relay = Relay::to(&shop.env["REDIS_URL"]).await;
    let mut runner = shop.runner(&[("REDIS_URL", &relay.url)]).await;
    relay.drop_reply_to(r#""writes":[["claims""#);
    shop.wish("start", &["a"]).await;
    runner.logged("not working").await;
    let latest = shop.settles(&["a"], &[&runner]).await;
    assert!(shop.record().iter().all(|beat| *beat == latest["a"]));
}

#[tokio::test]
async fn the_gems_commands_are_taken_in_order_and_its_running_list_is_adopted_once() {
    let shop = Workshop::on(STORE);
    let mut redis = shop.redis();
    let command = |verb: &str, name: &str| {
        json!({"command": verb, "clazz": "work", "args": [name], "kwargs": {}, "started_at": "now"}).to_string()
    };
    let running = json!([["work", ["adopted"], {}], ["work", ["stopped"], {}], "nonsense"]).to_string();
    let () = redis.set(format!("{}running", shop.prefix), running).unwrap();
    let toggles = (0..1001).map(|n| command(["start", "stop"][n % 2], "toggled"));
    let commands: Vec<_> = ["{bad".into(), command("stop", "stopped")].into_iter().chain(toggles).collect();
    let () = redis.rpush(format!("{}command", shop.prefix), commands).unwrap();

    let runners = tokio::join!(shop.runner(&[]), shop.runner(&[]));
    shop.settles(&["adopted", "toggled"], &[&runners.0, &runners.1]).await;
    assert_eq!((runners.0.log() + &runners.1.log()).matches("skipped a bad command").count(), 1);
    let () = redis.rpush(format!("{}command", shop.prefix), command("stop", "adopted")).unwrap();
    shop.settles(&["toggled"], &[&runners.0, &runners.1]).await;

    // Even once the stop itself is forgotten, a new runner does not adopt the list again.
    let () = redis.hdel(format!("{}wishes", shop.prefix), r#"["work",["adopted"],{}]"#).unwrap();
    let _later = shop.runner(&[]).await;
    pause(200).await;
    assert_eq!(shop.list().await.len(), 1);
}
