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

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/services/services");

/// A program from the tools that the script installs.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.args(["tool", name]);
    command
}

/// A self-signed certificate for 127.0.0.1.
pub struct Certificate {
    pub ca: PathBuf,
    /// The private key, followed by the certificate.
    pub key: PathBuf,
    _folder: TempDir,
}

impl Certificate {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let arguments = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=node \
                         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        assert!(
            Command::new("openssl")
                .args(arguments.split_whitespace())
                .current_dir(&folder)
                .output()
                .unwrap()
                .status
                .success()
        );
        let (ca, key) = (folder.path().join("ca.pem"), folder.path().join("key.pem"));
        std::fs::write(&key, [&key, &ca].map(|file| std::fs::read(file).unwrap()).concat()).unwrap();
        Self { ca, key, _folder: folder }
    }
}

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

    fn host(&self) -> &str {
        self.extra.first().filter(|_| self.name == "cassandra").map_or("127.0.0.1", String::as_str)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Kills it, as a power cut would.
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            let _ = kill_process_group(Pid::from_raw(process.id() as i32).unwrap(), Signal::KILL);
            // Its ports stay taken until the whole group is gone.
            let host = self.host();
            (0..500)
                .take_while(|_| TcpListener::bind((host, self.port)).is_err())
                .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(10)));
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(SCRIPT);
        command.args(["run", self.name]).arg(self.data()).arg(self.port.to_string()).args(&self.extra);
        let host = self.host().to_owned();
        let process = self.process.insert(Process::spawn(command.env("CASSANDRA_HEAP", "768m").process_group(0)));
        eventually("the service answered", async || {
            assert!(process.running(), "{} ended", self.name);
            tokio::net::TcpStream::connect((&*host, self.port)).await.is_ok()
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
