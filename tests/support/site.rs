//! One installation of the platform: a folder, an environment and its stores.

use std::{collections::BTreeMap, ops::Deref, path::PathBuf, process::Command};

use event_platform::{
    config::Layers,
    feed::{Feed, Home, Tuning},
    runtime::Health,
};
use scylla::client::{session::Session, session_builder::SessionBuilder};
use tempfile::TempDir;

use super::{Api, Output, Process, unique};

pub const SECRET: &str = "a secret for tests, of over 32 bytes";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Store {
    Embedded,
    Servers,
}

/// The URL of a real server.
pub fn server_url(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run `make test`, which starts the servers"))
}

/// A connection of the test's own.
pub fn redis_at(url: &str) -> redis::Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

pub struct Site {
    pub folder: TempDir,
    pub env: BTreeMap<String, String>,
    /// The environment with which to drop its keyspace and its database.
    cleanup: Option<BTreeMap<String, String>>,
}

impl Site {
    pub fn embedded() -> Self {
        let mut site = Self { folder: TempDir::new().unwrap(), env: BTreeMap::new(), cleanup: None };
        site.set("PLATFORM_DATA_DIR", site.path("data").display());
        site.set("PLATFORM_LOG_FORMAT", "json");
        site.write("platform.toml", "");
        site
    }

    /// A site whose feeds are in `store`.
    pub async fn on(store: Store) -> Self {
        if store == Store::Embedded {
            return Self::embedded();
        }
        let mut site = Self::on_cassandra(&server_url("CASSANDRA_URL"));
        site.set("PLATFORM_ACTIVITIES_PREFIX", unique("test"));
        site.run("db init").await.ok();
        site.cleanup = Some(site.env.clone());
        site
    }

    /// A site whose posts are in `store`.
    pub fn with_posts_on(store: Store) -> Self {
        let mut site = Self::embedded();
        if store == Store::Servers {
            site.add_mongodb();
        }
        site
    }

    pub fn add_mongodb(&mut self) {
        let mut url = url::Url::parse(&server_url("MONGODB_URL")).unwrap();
        url.set_path(&unique("test"));
        self.set("MONGODB_URL", url);
        self.cleanup = Some(self.env.clone());
    }

    /// A site with a new keyspace name on the cluster at `url`, and no schema yet.
    pub fn on_cassandra(url: &str) -> Self {
        let mut site = Self::embedded();
        site.set("CASSANDRA_URL", format!("{}/{}", url.rsplit_once('/').unwrap().0, unique("test")));
        site.set("REDIS_URL", server_url("REDIS_URL"));
        site.set("PLATFORM_SECRET", SECRET);
        site
    }

    pub fn set(&mut self, variable: &str, value: impl ToString) {
        self.env.insert(variable.into(), value.to_string());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `program` in this site's folder and environment, and nothing else of the test's own.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(&self.env).current_dir(&self.folder);
        command
    }

    /// `platform` with these arguments, split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_platform"));
        command.args(arguments.split(' '));
        command
    }

    pub async fn run(&self, arguments: &str) -> Output {
        self.pipe(arguments, "").await
    }

    pub async fn pipe(&self, arguments: &str, input: impl AsRef<[u8]>) -> Output {
        Output::of(self.command(arguments), input).await
    }

    pub async fn token(&self, arguments: &str) -> String {
        self.run(format!("token {arguments}").trim()).await.ok().trim().into()
    }

    /// A role that serves its health, with some variables changed.
    pub fn start(&self, role: &str, variables: &[(&str, &str)]) -> Process {
        Process::spawn(self.command(&format!("{role} --health 127.0.0.1:0")).envs(variables.iter().copied()))
    }

    /// Waits until a file has at least `count` lines, and returns them.
    pub async fn lines(&self, file: &str, count: usize) -> Vec<String> {
        let read = || std::fs::read_to_string(self.path(file)).unwrap_or_default();
        super::eventually(&format!("{file} had {count} lines"), async || read().matches('\n').count() >= count).await;
        read().lines().map(String::from).collect()
    }

    pub async fn serve(&self) -> Server {
        self.serve_with(&[]).await
    }

    /// A feed server with some variables changed.
    pub async fn serve_with(&self, variables: &[(&str, &str)]) -> Server {
        let mut process =
            Process::spawn(self.command("feed-server --listen 127.0.0.1:0").envs(variables.iter().copied()));
        let line: serde_json::Value = serde_json::from_str(&process.logged("serving feeds").await).unwrap();
        Server { api: Api::new(line["url"].as_str().unwrap(), &self.token("").await), process }
    }

    /// The site's settings, for the library.
    pub fn settings(&self, variables: &[(&str, &str)]) -> event_platform::config::Settings {
        let value = |name: &str| {
            let changed = variables.iter().find(|(variable, _)| *variable == name).map(|(_, value)| *value);
            toml::Value::from(changed.or(self.env.get(name).map(String::as_str)).unwrap_or_default())
        };
        let own = std::fs::read_to_string(self.path("platform.toml")).unwrap();
        let (folder, cassandra, redis) = (value("PLATFORM_DATA_DIR"), value("CASSANDRA_URL"), value("REDIS_URL"));
        let text = format!("data_dir = {folder}\nfeed.cassandra.url = {cassandra}\nredis.url = {redis}\n{own}");
        let broker = format!("amqp.url = {}\namqp.exchange = {}", value("AMQP_HOST"), value("EXCHANGE_NAME"));
        Layers::parse(&format!("{broker}\nnearby.mongodb.url = {}\n{text}", value("MONGODB_URL")))
            .unwrap()
            .settings()
            .unwrap()
    }

    pub fn home(&self, variables: &[(&str, &str)]) -> Home {
        let settings = self.settings(variables);
        settings.feed.home(&settings.storage().unwrap()).unwrap()
    }

    /// A session of the test's own, on the site's keyspace.
    pub async fn cassandra(&self) -> Session {
        let url = url::Url::parse(&self.env["CASSANDRA_URL"]).unwrap();
        let node = format!("{}:{}", url.host_str().unwrap().split(',').next().unwrap(), url.port().unwrap_or(9042));
        let builder = SessionBuilder::new().known_node(node).user(url.username(), url.password().unwrap_or_default());
        builder.fetch_schema_metadata(false).use_keyspace(&url.path()[1..], false).build().await.unwrap()
    }

    pub fn redis(&self) -> redis::Connection {
        redis_at(&self.env["REDIS_URL"])
    }

    /// The key in Redis of one of its keyspace's things.
    pub fn redis_key(&self, name: &str) -> String {
        format!("platform:{{{}}}:{name}", self.env["CASSANDRA_URL"].rsplit('/').next().unwrap())
    }

    /// The feeds in this process, with a cache of `cache_bytes`.
    pub async fn feed(&self, cache_bytes: usize) -> Feed {
        let tuning = Tuning {
            cache_bytes,
            subevents: 2,
            cascade_wait: std::time::Duration::from_secs(120),
            ..Tuning::default()
        };
        Feed::on(self.home(&[]).open().await.unwrap(), &tuning, &Health::default()).await
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(env) = self.cleanup.take() {
            self.env = env;
            let _ = self.command("db drop --yes").output();
        }
    }
}

pub struct Server {
    pub api: Api,
    pub process: Process,
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
