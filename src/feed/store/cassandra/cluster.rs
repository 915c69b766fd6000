//! Reaching the cluster, and creating or dropping its keyspace.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use scylla::{
    client::{execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder},
    policies::load_balancing::DefaultPolicy,
    statement::{Consistency, Statement},
};
use serde::Deserialize;

use crate::runtime::{
    Environment,
    setting::{self, Secret},
};

const FORMAT: i64 = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(6);
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(60);

/// The `[feed.cassandra]` settings. `config/platform.toml` explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "setting::optional")]
    url: Option<Secret>,
    #[serde(deserialize_with = "setting::optional")]
    datacenter: Option<String>,
    consistency: Quorum,
    replicas: u8,
    sources_in_redis: usize,
    tls: bool,
    #[serde(deserialize_with = "setting::optional")]
    ca_file: Option<PathBuf>,
}

/// The levels at which a read sees every acknowledged write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Quorum {
    LocalQuorum,
    Quorum,
}

impl Settings {
    /// The configured cluster, not yet connected.
    pub fn cluster(&self, environment: Environment) -> Result<Option<Cluster>> {
        let parse = |url: &Secret| {
            let (address, keyspace) = url.expose().strip_prefix("cassandra://")?.rsplit_once('/')?;
            let (login, hosts) =
                address.rsplit_once('@').map_or((None, address), |(login, hosts)| (Some(login), hosts));
            let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
            let login = match login.map(|login| login.split_once(':')) {
                Some(login) => Some((decode(login?.0)?, decode(login?.1)?.parse().ok()?)),
                None => None,
            };
            let port = |host: &str| {
                host.rsplit_once(':').filter(|_| !host.ends_with(']')).map(|(_, port)| port.parse::<u16>())
            };
            let shared = port(hosts.rsplit(',').next()?).transpose().ok()?.unwrap_or(9042);
            let node = |host: &str| if port(host).is_some() { host.to_owned() } else { format!("{host}:{shared}") };
            let named = keyspace.starts_with(|first: char| first.is_ascii_alphabetic())
                && keyspace.len() <= 43
                && keyspace.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
            let keyspace = keyspace.to_lowercase() + if environment == Environment::Test { "_test" } else { "" };
            (named && !hosts.is_empty()).then(|| Cluster {
                nodes: hosts.split(',').map(node).collect(),
                login,
                keyspace,
                settings: self.clone(),
            })
        };
        let malformed = || {
            anyhow!(
                "CASSANDRA_URL must look like cassandra://[user:password@]host[,host…][:port]/keyspace, \
                 with a keyspace of up to 43 letters, digits and _"
            )
        };
        self.url.as_ref().map(|url| parse(url).ok_or_else(malformed)).transpose()
    }
}

/// A keyspace on a cluster.
pub struct Cluster {
    nodes: Vec<String>,
    login: Option<(String, Secret)>,
    pub(super) keyspace: String,
    settings: Settings,
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "keyspace {} at {}", self.keyspace, self.nodes.join(","))
    }
}

impl Cluster {
    /// The most sources whose tops Redis holds.
    pub(super) fn sources_in_redis(&self) -> usize {
        self.settings.sources_in_redis
    }

    /// Creates what is missing of the keyspace and its tables. Gives a session there, and the format of what it holds.
    pub(super) async fn create(&self) -> Result<(Session, Option<i64>)> {
        let session = self.connect().await?;
        let replicas = datacenters(&session).into_iter().map(|(name, nodes)| {
            let replicas = if self.settings.replicas == 0 { nodes.min(3) } else { self.settings.replicas.into() };
            format!("{}: {replicas}", quoted(&name))
        });
        let replication = format!("{{'class': 'NetworkTopologyStrategy', {}}}", replicas.format(", "));
        alter(
            &session,
            &format!(r#"CREATE KEYSPACE IF NOT EXISTS "{}" WITH replication = {replication}"#, self.keyspace),
        )
        .await?;
        session.use_keyspace(&self.keyspace, true).await?;
        let mut tables = include_str!("schema.cql").split(";\n");
        alter(&session, tables.next().expect("`meta` comes first")).await?;
        let compression = self.small_chunks(&session).await?.unwrap_or_default();
        for table in tables {
            alter(&session, &format!("{table}{compression}")).await?;
        }
        let format = self.format(&session).await?;
        let state = session.get_cluster_state();
        let has = |table: &str, column: &str| {
            let table = state.get_keyspace(&self.keyspace).and_then(|keyspace| keyspace.tables.get(table));
            table.map(|table| table.columns.contains_key(column))
        };
        // Each format renames a column that every write of an event uses. That keeps out a server of the one before,
        // which would not keep the heads, the tops or the copies.
        for (table, old, new) in
            [("records", "id", "subject"), ("segments", "prefix", "list"), ("lists", "key", "entry")]
        {
            if has(table, old) == Some(true) {
                alter(&session, &format!("ALTER TABLE {table} RENAME {old} TO {new}")).await?;
            }
        }
        if has("segments", "contents") == Some(false) {
            alter(&session, "ALTER TABLE segments ADD contents frozen<list<frozen<tuple<bigint, text, bigint>>>>")
                .await?;
        }
        Ok((session, format))
    }

    /// The option that compresses a table in chunks of 4 kB, since a read unpacks a whole one for a row or two.
    /// Cassandra and ScyllaDB spell it differently, so it is made from the server's default, which `meta` has.
    /// One that names no length is left alone: it has no compression, or is ScyllaDB's, whose chunks are that small.
    async fn small_chunks(&self, session: &Session) -> Result<Option<String>> {
        let query = "SELECT compression FROM system_schema.tables WHERE keyspace_name = ? AND table_name = 'meta'";
        let rows = session.query_unpaged(query, (&self.keyspace,)).await?.into_rows_result()?;
        let (mut options,) = rows.first_row::<(BTreeMap<String, String>,)>()?;
        let Some(length) = options.get_mut("chunk_length_in_kb") else { return Ok(None) };
        *length = "4".into();
        let options = options.iter().map(|(name, value)| format!("{}: {}", quoted(name), quoted(value)));
        Ok(Some(format!(" AND compression = {{{}}}", options.format(", "))))
    }

    /// Drops the keyspace with everything in it.
    pub async fn destroy(&self) -> Result<()> {
        alter(&self.connect().await?, &format!(r#"DROP KEYSPACE IF EXISTS "{}""#, self.keyspace)).await
    }

    /// A session on the keyspace, whose schema is there and has this release's format.
    pub(super) async fn open(&self) -> Result<Session> {
        let session = self.connect().await?;
        let missing = || anyhow!("there is no schema in {self}; run `platform db init`");
        let state = session.get_cluster_state();
        state
            .get_keyspace(&self.keyspace)
            .filter(|keyspace| keyspace.tables.contains_key("meta"))
            .ok_or_else(missing)?;
        session.use_keyspace(&self.keyspace, true).await?;
        let format = self.format(&session).await?.ok_or_else(missing)?;
        ensure!(
            format == FORMAT,
            "{self} has format {format}; run `platform db init`, after which older releases cannot use it"
        );
        Ok(session)
    }

    /// Refuses a format that this release does not know.
    async fn format(&self, session: &Session) -> Result<Option<i64>> {
        let rows =
            session.query_unpaged("SELECT value FROM meta WHERE name = 'format'", ()).await?.into_rows_result()?;
        let Some((format,)) = rows.maybe_first_row::<(i64,)>()? else { return Ok(None) };
        ensure!(
            format <= FORMAT,
            "{self} has format {format}, and this release reads formats up to {FORMAT}; upgrade platform"
        );
        Ok(Some(format))
    }

    async fn connect(&self) -> Result<Session> {
        let Settings { datacenter, consistency, .. } = &self.settings;
        let routing = DefaultPolicy::builder().token_aware(true);
        let routing = datacenter.iter().fold(routing, |routing, name| routing.prefer_datacenter(name.clone()));
        let profile = ExecutionProfile::builder()
            .consistency(if *consistency == Quorum::Quorum { Consistency::Quorum } else { Consistency::LocalQuorum })
            .request_timeout(Some(REQUEST_TIMEOUT))
            .load_balancing_policy(routing.build());
        let builder = SessionBuilder::new()
            .known_nodes(&self.nodes)
            .default_execution_profile_handle(profile.build().into_handle())
            .keyspaces_to_fetch([&self.keyspace])
            .keepalive_interval(REQUEST_TIMEOUT / 2)
            .keepalive_timeout(REQUEST_TIMEOUT)
            .tls_context(self.tls()?);
        let builder =
            self.login.iter().fold(builder, |builder, (user, password)| builder.user(user, password.expose()));
        let session =
            builder.build().await.map_err(|error| anyhow!("cannot connect to Cassandra ({self}): {error}"))?;
        let names = datacenters(&session).into_keys().collect_vec();
        ensure!(
            datacenter.as_ref().map_or(names.len() == 1 || *consistency == Quorum::Quorum, |name| names.contains(name)),
            "set feed.cassandra.datacenter to one of the cluster's: {}",
            names.join(", ")
        );
        Ok(session)
    }

    fn tls(&self) -> Result<Option<Arc<rustls::ClientConfig>>> {
        let trusted = match (&self.settings.ca_file, self.settings.tls) {
            (Some(file), _) => CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect)
                .with_context(|| format!("cannot read certificates from {}", file.display()))?,
            (None, true) => rustls_native_certs::load_native_certs().certs,
            (None, false) => return Ok(None),
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        Ok(Some(Arc::new(
            config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth(),
        )))
    }
}

/// Records that the keyspace has this release's format. With that as its timestamp, an older release cannot lower it.
pub(super) async fn mark_current(session: &Session) -> Result<()> {
    alter(session, &format!("INSERT INTO meta (name, value) VALUES ('format', {FORMAT}) USING TIMESTAMP {FORMAT}"))
        .await
}

/// The number of nodes in each data centre.
fn datacenters(session: &Session) -> BTreeMap<String, usize> {
    session
        .get_cluster_state()
        .get_nodes_info()
        .iter()
        .filter_map(|node| node.datacenter.clone())
        .counts()
        .into_iter()
        .collect()
}

/// A string of CQL, for a schema statement, which takes no parameters.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

async fn alter(session: &Session, cql: &str) -> Result<()> {
    let mut statement = Statement::new(cql);
    statement.set_request_timeout(Some(SCHEMA_TIMEOUT));
    session.query_unpaged(statement, ()).await?;
    Ok(())
}
