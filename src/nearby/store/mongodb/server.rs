//! Where the database is, and how to connect to it.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use mongodb::{
    Client, Database,
    options::{Acknowledgment, ClientOptions, ConnectionString, HostInfo},
};
use serde::Deserialize;

use crate::runtime::{
    Environment,
    setting::{self, Secret},
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The `[nearby.mongodb]` settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "setting::optional")]
    url: Option<Secret>,
}

/// A database on a server, not yet connected.
pub struct Server {
    url: Box<ConnectionString>,
    database: String,
}

impl Settings {
    /// The configured server.
    pub fn server(&self, environment: Environment) -> Result<Option<Server>> {
        let Some(url) = &self.url else { return Ok(None) };
        // The driver's own message may quote the password.
        let malformed = || anyhow!("MONGODB_URL must look like mongodb://[user:password@]host[:port]/database");
        let url = Box::new(ConnectionString::parse(url.expose()).map_err(|_| malformed())?);
        let suffix = if environment == Environment::Test { "_test" } else { "" };
        let database = url.default_database.clone().ok_or_else(malformed)? + suffix;
        Ok(Some(Server { url, database }))
    }
}

impl Server {
    /// Connections are made as they are needed.
    pub(super) async fn connect(&self) -> Result<Database> {
        let mut options = ClientOptions::parse((*self.url).clone()).await.with_context(|| self.to_string())?;
        options.app_name.get_or_insert("platform".into());
        options.server_selection_timeout.get_or_insert(TIMEOUT);
        options.connect_timeout.get_or_insert(TIMEOUT);
        // A cursor is saved once its posts are stored, so storing must outlive a crash or a failover.
        options.write_concern.get_or_insert_default().w.get_or_insert(Acknowledgment::Majority);
        Ok(Client::with_options(options)?.database(&self.database))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.url.host_info {
            HostInfo::HostIdentifiers(hosts) => hosts.iter().join(","),
            HostInfo::DnsRecord(name) => name.clone(),
            _ => String::new(),
        };
        write!(formatter, "the database {} on MongoDB at {hosts}", self.database)
    }
}
