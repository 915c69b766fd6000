//! A real server of a test's own, which it may kill and restart.

use std::{
    net::TcpListener,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU16, Ordering::SeqCst},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::{Process, eventually};

/// The first of three free ports, below the range from which the system picks its own.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let candidates =
        std::iter::repeat_with(|| 21_000 + (std::process::id() % 50) as u16 * 200 + NEXT.fetch_add(3, SeqCst));
    candidates
        .take(60)
        .find(|&first| (first..first + 3).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()))
        .unwrap()
}

pub struct Service {
    name: &'static str,
    pub port: u16,
    extra: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl Service {
    /// `extra` is as `deploy/services/services run` takes it.
    pub async fn start(name: &'static str, extra: &[&str]) -> Self {
        Self::start_on(free_port(), name, extra).await
    }

    pub async fn start_on(port: u16, name: &'static str, extra: &[&str]) -> Self {
        let extra = extra.iter().map(ToString::to_string).collect();
        let mut service = Self { name, port, extra, process: None, folder: TempDir::new().unwrap() };
        service.restart().await;
        service
    }

    pub fn url(&self) -> String {
        match self.name {
            "valkey" => format!("redis://127.0.0.1:{}", self.port),
            "rabbitmq" => format!("amqp://guest:guest@127.0.0.1:{}", self.port),
            name => format!("{name}://127.0.0.1:{}/platform", self.port),
        }
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Kills it, as a power cut would.
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            let _ = kill_process_group(Pid::from_raw(process.id() as i32).unwrap(), Signal::KILL);
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/services/services"));
        command.args(["run", self.name]).arg(self.data()).arg(self.port.to_string()).args(&self.extra);
        let process = self.process.insert(Process::spawn(command.env("CASSANDRA_HEAP", "768m").process_group(0)));
        let host = self.extra.first().filter(|_| self.name == "cassandra").map_or("127.0.0.1", String::as_str);
        eventually("the service answered", async || {
            assert!(process.running(), "{} ended", self.name);
            tokio::net::TcpStream::connect((host, self.port)).await.is_ok()
        })
        .await;
    }

    pub async fn restart_empty(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.data()).unwrap();
        self.restart().await;
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}
