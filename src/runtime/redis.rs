//! A connection to Redis that is made again after any failure.
//!
//! The crate's own manager keeps a connection that timed out or reached a demoted primary, so it is not used.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, IntoConnectionInfo, RedisResult, ScriptInvocation,
    aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use serde::Deserialize;

use super::{
    Environment,
    setting::{self, Secret},
};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The `[redis]` settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "setting::optional")]
    url: Option<Secret>,
}

impl Settings {
    /// The configured server, not yet connected.
    pub fn server(&self, environment: Environment) -> Result<Option<Redis>> {
        self.url.as_ref().map(|url| Redis::new(url.expose(), environment)).transpose()
    }
}

/// One lazy connection, shared by clones.
#[derive(Clone)]
pub struct Redis {
    client: Client,
    timeout: Duration,
    connection: Arc<Mutex<Option<MultiplexedConnection>>>,
}

impl Redis {
    /// Checks the URL. The test environment uses database 1 unless the URL names one.
    pub fn new(url: &str, environment: Environment) -> Result<Self> {
        let malformed =
            || anyhow!("REDIS_URL must look like redis://[user:password@]host[:port][/database], or rediss://");
        let mut url = url::Url::parse(url).map_err(|_| malformed())?;
        if environment == Environment::Test && matches!(url.path(), "" | "/") {
            url.set_path("/1");
        }
        let server = url.as_str().into_connection_info().map_err(|_| malformed())?;
        let client = Client::open(server.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
        Ok(Self { client, timeout: TIMEOUT, connection: Arc::default() })
    }

    /// The same server on a connection of its own.
    pub fn separate(&self) -> Self {
        Self { connection: Arc::default(), ..self.clone() }
    }

    /// With another limit on connecting and on each reply.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs a command.
    pub async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        self.checked(command.query_async(&mut self.connect().await?).await)
    }

    /// Runs several commands on one server, in one round trip.
    pub async fn query_all<T: FromRedisValue>(&self, commands: &redis::Pipeline) -> Result<T> {
        self.checked(commands.query_async(&mut self.connect().await?).await)
    }

    /// Runs a script, loading it if the server does not have it.
    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        self.checked(script.invoke_async(&mut self.connect().await?).await)
    }

    async fn connect(&self) -> Result<MultiplexedConnection> {
        if let Some(connection) = self.connection.lock().clone() {
            return Ok(connection);
        }
        let options = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(Some(self.timeout));
        let connection = self.checked(self.client.get_multiplexed_async_connection_with_config(&options).await)?;
        Ok(self.connection.lock().insert(connection).clone())
    }

    fn checked<T>(&self, result: RedisResult<T>) -> Result<T> {
        result
            .inspect_err(|_| *self.connection.lock() = None)
            .map_err(|error| anyhow!("{error}"))
            .with_context(|| format!("Redis at {}", self.client.get_connection_info().addr()))
    }
}
