//! How quickly activities start, stop, restart and move, and what idle ones cost.

use std::{
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::Result;
use event_platform::{
    CancellationToken, Platform,
    activities::{Activity, Context, Registry},
    control::{Control, Instance, State},
};
use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;
use tokio::net::UnixDatagram;

use crate::{
    report::{at_least, at_most, figure, milliseconds, percentile, repeat},
    support::{Process, Service, Site, eventually, pause, tool},
};

/// When this is set, the benchmark's own executable is a runner.
pub const AS_RUNNER: &str = "BENCH_RUNNER";

/// Tells the socket in its working folder when it starts and when it is cancelled, unless it is one of the idle ones.
struct Probe(bool);

impl Activity for Probe {
    fn new(instance: &Instance) -> Result<Self> {
        Ok(Self(instance.args[0] != "idle"))
    }

    async fn perform(self, stop: CancellationToken, _: Context) -> Result<()> {
        let tell = |word: &[u8]| {
            self.0.then(|| std::os::unix::net::UnixDatagram::unbound()?.send_to(word, "socket")).transpose()
        };
        tell(b"+")?;
        stop.cancelled().await;
        tell(b"-")?;
        Ok(())
    }
}

pub fn runner() -> ExitCode {
    Platform::default().activity::<Probe>("probe").main()
}

struct Rig {
    site: Site,
    socket: UnixDatagram,
    control: Control,
}

impl Rig {
    async fn runner(&self) -> Process {
        let mut runner =
            Process::spawn(self.site.program(std::env::current_exe().unwrap()).env(AS_RUNNER, "1").arg("activities"));
        runner.logged("running activities").await;
        runner
    }

    async fn hear(&self, word: u8) {
        let mut heard = [0];
        while heard != [word] {
            self.socket.recv(&mut heard).await.unwrap();
        }
    }

    /// The 99th percentiles of starting and of stopping.
    async fn latencies(&self, label: &str) {
        let (probe, mut starts, mut stops) = (Instance::new("probe", [json!("timed")]), Vec::new(), Vec::new());
        for _ in 0..200 {
            pause(fastrand::u64(..20)).await;
            starts
                .push(milliseconds(async { (self.control.start(&probe).await.unwrap(), self.hear(b'+').await) }).await);
            pause(fastrand::u64(..20)).await;
            stops.push(milliseconds(async { (self.control.stop(&probe).await.unwrap(), self.hear(b'-').await) }).await);
        }
        at_most(&format!("start to running, {label}, p99 in ms"), percentile(&mut starts, 99), 50.0);
        at_most(&format!("stop to cancelled, {label}, p99 in ms"), percentile(&mut stops, 99), 50.0);
    }

    /// The seconds until another runner has an instance whose own was sent `signal`.
    async fn handover(&self, mut runner: Process, signal: Signal) -> (Process, f64) {
        let next = self.runner().await;
        pause(500 + fastrand::u64(..500)).await;
        let seconds = milliseconds(async { (runner.signal(signal), self.hear(b'+').await) }).await / 1e3;
        runner.ended().await;
        (next, seconds)
    }
}

pub async fn run() {
    let valkey = Service::start("valkey", &[]).await;
    let supervisor = supervisord().await;
    for redis in [None, Some(valkey.url())] {
        println!("on {}:", if redis.is_some() { "Redis" } else { "SQLite" });
        let (mut site, mut registry) = (Site::embedded(), Registry::default());
        redis.iter().for_each(|url| site.set("REDIS_URL", url));
        site.write("platform.toml", format!("[activity.crash]\ncommand = [\"sh\", \"-c\", '{RECORD}']"));
        registry.add::<Probe>("probe");
        let (socket, control) = (
            UnixDatagram::bind(site.path("socket")).unwrap(),
            site.settings(&[]).open_control(&registry).await.unwrap(),
        );
        let rig = Rig { site, socket, control };

        let (mut runner, moving) = (rig.runner().await, Instance::new("probe", [json!("moving")]));
        rig.control.start(&moving).await.unwrap();
        rig.hear(b'+').await;
        for (signal, label, goal) in [(Signal::KILL, "kill -9", 5.0), (Signal::TERM, "SIGTERM", 1.0)] {
            let mut slowest = 0f64;
            for _ in 0..3 {
                let seconds;
                (runner, seconds) = rig.handover(runner, signal).await;
                slowest = slowest.max(seconds);
            }
            at_most(&format!("running elsewhere after {label}, slowest of 3, in s"), slowest, goal);
        }
        rig.latencies("alone").await;

        let mut runs = 0;
        let restart = repeat("restart of a crashed command", "ms", async || {
            runs += 2;
            rig.control.start(&Instance::new("crash", [json!(runs)])).await.unwrap();
            crash(&rig.site, runs).await
        });
        at_least("that restart, times quicker than supervisord's", supervisor / restart.await, 2.0);

        idle(&runner, redis.as_deref(), "4 instances").await;
        let start =
            async |number| rig.control.start(&Instance::new("probe", [json!("idle"), json!(number)])).await.unwrap();
        stream::iter(0..10_000).for_each_concurrent(16, start).await;
        let running =
            async || rig.control.list().await.unwrap().activities.iter().all(|listed| listed.state == State::Running);
        eventually("all were running", running).await;
        at_most(
            "10,000 idle instances, percent of a core",
            idle(&runner, redis.as_deref(), "10,000 instances").await,
            2.0,
        );
        at_most("10,000 idle instances, peak MB", runner.megabytes("VmHWM") as f64, 100.0);
        rig.latencies("among 10,000").await;
    }
}

/// Prints the store's traffic over ten idle seconds, and returns the runner's percentage of a core.
async fn idle(runner: &Process, redis: Option<&str>, label: &str) -> f64 {
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", runner.id())).unwrap();
    let ticks = || read("stat").split(' ').skip(13).take(2).map(|field| field.parse::<f64>().unwrap()).sum::<f64>();
    // What is read and what is written. SQLite's reads are of whole pages, from the system's cache.
    let bytes = || match redis {
        Some(url) => {
            let info: redis::InfoDict = redis::cmd("INFO").query(&mut crate::support::redis_at(url)).unwrap();
            ["total_net_output_bytes", "total_net_input_bytes"].map(|name| info.get::<f64>(name).unwrap())
        }
        None => [1, 3].map(|word| read("io").split_whitespace().nth(word).unwrap().parse::<f64>().unwrap()),
    };
    pause(1000).await;
    let before = (ticks(), bytes());
    tokio::time::sleep(Duration::from_secs(10)).await;
    for ((way, before), after) in ["from", "to"].into_iter().zip(before.1).zip(bytes()) {
        figure(&format!("idle traffic {way} the store, {label}"), "kB/s", vec![(after - before) / 1e4]);
    }
    (ticks() - before.0) / 10.0
}

/// Notes its process id and when it started, in microseconds.
const RECORD: &str = "echo $$ $(date +%s%6N) >> starts; exec sleep 1000";

/// Kills the command after it has run for a while as start number `runs - 1`, and times the next start.
async fn crash(site: &Site, runs: usize) -> f64 {
    let field =
        |lines: Vec<String>, index: usize| lines.last().unwrap().split(' ').nth(index).unwrap().parse::<i64>().unwrap();
    let id = field(site.lines("starts", runs - 1).await, 0);
    pause(2000 + fastrand::u64(..1000)).await;
    let killed = jiff::Timestamp::now().as_microsecond();
    rustix::process::kill_process(rustix::process::Pid::from_raw(id as i32).unwrap(), Signal::KILL).unwrap();
    (field(site.lines("starts", runs).await, 1) - killed) as f64 / 1e3
}

async fn supervisord() -> f64 {
    let (site, mut runs) = (Site::embedded(), 1);
    let program = format!("[program:crash]\ncommand = sh -c '{}'\nautorestart = true", RECORD.replace('%', "%%"));
    site.write("supervisord.conf", format!("[supervisord]\nnodaemon = true\n{program}\n"));
    let mut command: Command = tool("supervisord");
    let mut supervisor = Process::spawn(command.args(["-c", "supervisord.conf"]).current_dir(&site.folder));
    let restart = repeat("supervisord: restart of a crashed command", "ms", async || {
        runs += 1;
        crash(&site, runs).await
    })
    .await;
    supervisor.signal(Signal::TERM);
    supervisor.ended().await;
    restart
}
