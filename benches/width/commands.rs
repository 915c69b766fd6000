//! Short commands from start to exit, on stores that hold something, and the output of an activity.

use event_platform::{activities::Registry, control::Instance};
use futures::{StreamExt, stream};
use serde_json::json;

use super::{Floor, Rows, bare::Bare, median};
use crate::{
    community::import,
    report::{milliseconds, run_to_end},
    support::{Site, eventually},
    tweets::{self, CENTRE},
};

pub async fn rows(size: usize) -> Rows {
    let (site, mut rows) = (Site::embedded(), Rows { heading: "command line".into(), ..Rows::default() });
    let events = |count| {
        Vec::from_iter((0..count).map(|n| json!({"event": {"timelines": ["t"], "data": {"n": n}}}).to_string()))
    };
    let lines = events(10 * size);
    site.write("lines", lines.join("\n") + "\n");
    let print = "activity.print = { command = ['sh', '-c', 'cat lines; echo \"{\\\"checkpoint\\\": 1}\"; sleep 100'], action.feed = true }";
    site.write("platform.toml", format!("{print}\nactivity.idle.command = ['true']"));

    let (api, mut runner) = (site.serve().await, site.start("activities", &[]));
    runner.logged("running activities").await;
    let printed = async {
        site.run("activities start print").await.ok();
        let newest = async || api.get("/v1/timelines/t?limit=1").await.ok()["events"][0]["data"]["n"].clone();
        eventually("every line was in the feed", async || newest().await == lines.len() - 1).await;
    };
    let printed = milliseconds(printed).await / lines.len() as f64;
    rows.add("an activity's lines into the feeds", printed, Bare::on(&site).await.insert(&lines).await);
    drop((api, runner));

    import(&site, events(size).into_iter());
    tweets::write(&site.path("tweets"), 0..size as u64);
    run_to_end(&mut site.command("ingest tweets"));
    let control = site.settings(&[]).open_control(&Registry::default()).await.unwrap();
    stream::iter(0..size / 10)
        .for_each(async |n| control.start(&Instance::new("idle", [json!(n)])).await.unwrap())
        .await;
    let floor = Floor("`--version`", median(async || drop(site.run("--version").await.ok())).await);
    let nearby = format!("nearby --lat {} --lon {}", CENTRE.0, CENTRE.1);
    for command in ["token", "config check", "feed read t", &nearby, "activities start idle", "activities list"] {
        let label = format!("`{}`", command.split(" --").next().unwrap());
        rows.add(&label, median(async || drop(site.run(command).await.ok())).await, floor);
    }
    rows
}
