//! What activities promise on every store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use event_platform::{
    CancellationToken,
    action::Tools,
    activities::{self, Activity, Context, Declared, Registry},
    control::{Instance, store::Table},
    runtime::Health,
};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;

use super::STORE;
use crate::{
    activities::workshop::Workshop,
    support::{eventually, pause},
};

#[tokio::test]
async fn a_wish_needs_no_runner_and_names_one_instance_however_it_is_written() {
    let shop = Workshop::on(STORE);
    let api = shop.serve().await;
    shop.wish("start", &["42", "42"]).await;
    api.send("POST", "/v1/activities", json!({"name": "work", "args": [42]})).await.is(202);
    shop.run("activities start wrok").await.fails_with(r#"there is no activity "wrok"; those declared are {"work"}"#);
    api.send("POST", "/v1/activities", json!({"name": "work"})).await.refuses(400, "invalid_request", "args[0]");
    assert_eq!(shop.list().await.iter().map(|listed| &listed["state"]).collect::<Vec<_>>(), ["pending"]);

    let runner = shop.runner(&[]).await;
    shop.settles(&["42"], &[&runner]).await;
    let listed = api.get("/v1/activities").await.ok()["activities"][0].take();
    assert!(listed["state"] == "running" && listed["uptime_seconds"].is_u64(), "{listed}");
    assert!(
        shop.run("activities list")
            .await
            .ok()
            .contains(&format!("work 42   running  {}", listed["runner"].as_str().unwrap()))
    );
    assert_eq!(
        api.send("POST", "/v1/activities/stop", json!({"name": "work", "args": [42.0]})).await.is(202)["was_started"],
        true
    );
    shop.settles(&[], &[&runner]).await;
    assert!(shop.list().await.is_empty());
}

#[tokio::test]
async fn instances_spread_evenly_and_move_with_their_checkpoints_when_a_runner_is_killed_or_leaves() {
    let (shop, all) = (Workshop::on(STORE), ["a", "b", "c", "d", "e", "f"]);
    let mut first = shop.runner(&[]).await;
    shop.wish("start", &all).await;
    shop.settles(&all, &[&first]).await;
    let (second, third) = (shop.runner(&[]).await, shop.runner(&[]).await);
    let before = shop.settles(&all, &[&first, &second, &third]).await;

    third.signal(Signal::KILL);
    let after = shop.settles(&all, &[&first, &second]).await;
    for (before, after) in before.values().zip(after.values()) {
        if before.runner == third.id() {
            assert!(after.fence > before.fence && after.checkpoint == Some(before.fence), "{before:?} then {after:?}");
        } else {
            assert_eq!(before, after, "an instance on a healthy runner was disturbed");
        }
    }
    first.signal(Signal::TERM);
    assert!(first.ended().await.success());
    shop.settles(&all, &[&second]).await;
    second.signal(Signal::KILL);
    shop.settles(&[], &[]).await;
    shop.settles(&all, &[&shop.runner(&[]).await]).await;
}

#[tokio::test]
async fn a_frozen_runners_commands_die_before_another_starts_them_even_if_they_ignore_sigterm() {
    let shop = Workshop::on(STORE);
    let frozen = shop.runner(&[]).await;
    shop.wish("start", &["stubborn"]).await;
    shop.settles(&["stubborn"], &[&frozen]).await;
    let other = shop.runner(&[]).await;
    shop.freeze(&frozen);
    shop.settles(&["stubborn"], &[&other]).await;
    shop.wish("start", &["b"]).await;
    frozen.signal(Signal::CONT);
    shop.settles(&["stubborn", "b"], &[&frozen, &other]).await;

    let asked = Instant::now();
    shop.wish("stop", &["stubborn"]).await;
    shop.settles(&["b"], &[&frozen, &other]).await;
    assert!(asked.elapsed() > Duration::from_secs(1), "it had no grace period");
}

#[tokio::test]
async fn a_stored_instance_that_no_runner_knows_is_kept_and_reset_clears_everything() {
    let shop = Workshop::on(STORE);
    shop.wish("start", &["a"]).await;
    let settings = std::fs::read_to_string(shop.path("platform.toml")).unwrap();
    shop.write(
        "other.toml",
        settings.replace("activity.work", "activity.other") + "autostart = [{ args = [\"auto\"] }]",
    );
    let other = shop.runner(&[("PLATFORM_CONFIG", "other.toml")]).await;
    shop.settles(&["auto"], &[&other]).await;
    assert_eq!(shop.list().await.iter().map(|listed| &listed["state"]).collect::<Vec<_>>(), ["running", "unknown"]);
    let runner = shop.runner(&[]).await;
    shop.settles(&["a", "auto"], &[&runner, &other]).await;

    shop.run("activities reset").await.ok();
    assert!(shop.list().await.is_empty());
    shop.wish("start", &["a"]).await;
    assert_eq!(shop.settles(&["a"], &[&runner, &other]).await["a"].checkpoint, None);
}

#[tokio::test]
async fn racing_starts_and_stops_end_in_the_last_stored_wish() {
    let shop = Workshop::on(STORE);
    let runners = [shop.runner(&[]).await, shop.runner(&[]).await];
    shop.wish("start", &["0"]).await;
    shop.settles(&["0"], &[&runners[0], &runners[1]]).await;
    let connect = async || shop.settings(&[]).open_control(&Registry::default()).await.unwrap();
    let client = async |seed| {
        let (control, mut rng) = (connect().await, fastrand::Rng::with_seed(seed));
        for _ in 0..250 {
            let instance = Instance::new("work", [json!(rng.u8(..8))]);
            if rng.bool() { control.start(&instance).await } else { control.stop(&instance).await.map(drop) }.unwrap();
            pause(rng.u64(..20)).await;
        }
    };
    tokio::join!(client(1), client(2), client(3), client(4));
    let wishes = connect().await.store.read(Table::Wishes, None).await.unwrap();
    let wanted = wishes
        .iter()
        .filter(|wish| wish.value == "run")
        .map(|wish| Instance::from_id(&wish.key).unwrap().args[0].to_string());
    let wanted: Vec<_> = wanted.collect();
    shop.settles(&wanted.iter().map(String::as_str).collect::<Vec<_>>(), &[&runners[0], &runners[1]]).await;
}

/// Each start, by the prefix of its test, kept past its end as a frozen owner would keep it.
static STARTS: Mutex<Vec<(Instant, Arc<Context>)>> = Mutex::new(Vec::new());

struct Flaky;

impl Activity for Flaky {
    fn new(_: &Instance) -> anyhow::Result<Self> {
        Ok(Self)
    }

    async fn perform(self, stop: CancellationToken, context: Context) -> anyhow::Result<()> {
        let (count, context) = (context.checkpoint()?.unwrap_or(0), Arc::new(context));
        context.save(&(count + 1)).await?;
        STARTS.lock().push((Instant::now(), context));
        match count {
            0 => anyhow::bail!("an error"),
            1 => Ok(()),
            2 => panic!("a panic"),
            _ => {
                stop.cancelled().await;
                Ok(())
            }
        }
    }
}

#[tokio::test]
async fn a_rust_activity_restarts_after_an_error_a_return_and_a_panic_and_a_stale_owner_cannot_save() {
    let (shop, mut registry) = (Workshop::on(STORE), Registry::default());
    registry.add::<Flaky>("flaky");
    let (settings, instance) = (shop.settings(&[]), Instance::new("flaky", [json!(shop.prefix)]));
    let (control, stop) = (settings.open_control(&registry).await.unwrap(), CancellationToken::new());
    let starts =
        || STARTS.lock().iter().filter(|(_, context)| context.instance == instance).cloned().collect::<Vec<_>>();
    let drive = async {
        control.start(&instance).await.unwrap();
        eventually("it ran for the fourth time", async || {
            starts().len() == 4 && shop.list().await[0]["state"] == "running"
        })
        .await;
        let (listed, starts) = (shop.list().await.remove(0), starts());
        assert_eq!((&listed["restarts"], &listed["last_error"]), (&json!(3), &json!("it panicked: a panic")));
        assert!(
            starts.is_sorted_by(|a, b| a.1.fence < b.1.fence)
                && starts[3].0 - starts[2].0 >= Duration::from_millis(500)
        );
        assert!(starts[2].1.save(&"late").await.unwrap_err().to_string().contains("stale"));
        starts[3].1.save(&"current").await.unwrap();
        stop.cancel();
    };
    let (declared, tools, health) = (Declared::new(&settings.activity, &registry), Tools::default(), Health::default());
    let runner =
        activities::run(declared, control.store.clone(), Duration::from_secs(4), &tools, &health, stop.clone());
    tokio::join!(runner, drive).0.unwrap();
    assert!(starts()[3].1.save(&"after its runner has gone").await.is_err());
}
