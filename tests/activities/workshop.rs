//! A site that runs `worker`, and judges it by the record that it keeps.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, DerefMut},
};

use itertools::Itertools;
use serde_json::Value;

use crate::support::{Process, Site, Store, eventually, pause, server_url, unique};

#[derive(Debug, Clone, PartialEq)]
pub struct Beat {
    pub instance: String,
    pub fence: i64,
    pub runner: u32,
    pub checkpoint: Option<i64>,
}

pub struct Workshop {
    site: Site,
    pub prefix: String,
}

impl Workshop {
    pub fn on(store: Store) -> Self {
        Self::at((store == Store::Servers).then(|| server_url("REDIS_URL")).as_deref())
    }

    pub fn at(redis: Option<&str>) -> Self {
        let (mut site, prefix) = (Site::embedded(), unique("test") + ".");
        let worker = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/activities/worker");
        let activity = format!("[activity.work]\ncommand = [{worker:?}, \"{{{{ args[0] }}}}\"]\ngrace = \"1s\"");
        site.write("platform.toml", format!("[activities]\nprefix = {prefix:?}\n{activity}\n"));
        redis.iter().for_each(|url| site.set("REDIS_URL", url));
        Self { site, prefix }
    }

    pub async fn runner(&self, variables: &[(&str, &str)]) -> Process {
        let mut runner = self.start("activities", variables);
        runner.logged("running activities").await;
        runner
    }

    pub async fn wish(&self, verb: &str, instances: &[&str]) {
        for instance in instances {
            self.run(&format!("activities {verb} work {instance}")).await.ok();
        }
    }

    pub async fn list(&self) -> Vec<Value> {
        serde_json::from_value(
            serde_json::from_str::<Value>(&self.run("activities list --json").await.ok()).unwrap()["activities"].take(),
        )
        .unwrap()
    }

    /// The record so far. Once an instance has written under a fence, it must never write under an earlier one.
    pub fn record(&self) -> Vec<Beat> {
        let beat = |line: &str| {
            let (instance, fence, runner, checkpoint) = line.strip_suffix('\n')?.split(' ').collect_tuple()?;
            Some(Beat {
                instance: instance.into(),
                fence: fence.parse().ok()?,
                runner: runner.parse().ok()?,
                checkpoint: checkpoint.parse().ok(),
            })
        };
        let beats = std::fs::read_to_string(self.path("record"))
            .unwrap_or_default()
            .split_inclusive('\n')
            .filter_map(beat)
            .collect_vec();
        for (instance, beats) in beats.iter().into_group_map_by(|beat| &beat.instance) {
            assert!(
                beats.is_sorted_by_key(|beat| beat.fence),
                "two copies of {instance} overlapped: {:?}",
                beats.iter().dedup().collect_vec()
            );
        }
        beats
    }

    /// Waits until just `instances` are writing, spread evenly over just `runners`. Returns the latest beat of each.
    pub async fn settles(&self, instances: &[&str], runners: &[&Process]) -> BTreeMap<String, Beat> {
        let mut latest = BTreeMap::new();
        eventually(&format!("just {instances:?} ran, spread evenly"), async || {
            let before = self.record().len();
            pause(400).await;
            let fresh = self.record().split_off(before);
            latest = fresh.iter().map(|beat| (beat.instance.clone(), beat.clone())).collect();
            let loads = runners.iter().map(|runner| {
                fresh.iter().filter(|beat| beat.runner == runner.id()).unique_by(|beat| beat.fence).count()
            });
            let loads = loads.collect_vec();
            latest.keys().map(String::as_str).eq(BTreeSet::from_iter(instances.iter().copied()))
                && fresh.iter().all(|beat| *beat == latest[&beat.instance])
                && loads.iter().sum::<usize>() == instances.len()
                && loads.iter().all(|load| load.abs_diff(loads[0]) <= 1)
        })
        .await;
        latest
    }
}

impl Deref for Workshop {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Workshop {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

impl Workshop {
    /// Stops a runner's clock. On SQLite that must be between its writes, or it would hold up every other process.
    pub fn freeze(&self, runner: &Process) {
        let turn = std::fs::File::open(self.path("data/control.db-turn")).inspect(|turn| turn.lock().unwrap());
        let _no_write = turn.is_ok().then(|| {
            let database = rusqlite::Connection::open(self.path("data/control.db")).unwrap();
            database.execute_batch("BEGIN IMMEDIATE; ROLLBACK").unwrap();
        });
        runner.signal(rustix::process::Signal::STOP);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}
