//! What roles share through RabbitMQ: publishing, the queues of subscribers, and their parked messages.
//!
//! Connections are never recovered in place. Whoever owns one makes a new one, so a delivery tag from an old channel
//! cannot reach a new one.

mod message;
pub mod parked;
mod publisher;
mod queues;
mod topic;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use lapin::{
    Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ExchangeKind, options::ExchangeDeclareOptions,
    tcp::OwnedTLSConfig, types::ShortString, uri::AMQPUri,
};
pub use message::{Outgoing, RELAYED, Received};
pub use publisher::{Model, Publisher, Routed};
pub use queues::{Depth, Queues};
use serde::Deserialize;
pub use topic::matches;

use crate::runtime::setting::{self, Period, Secret};

/// A dead link is noticed after two of these, unless the URL sets `heartbeat`.
const HEARTBEAT_SECONDS: u16 = 10;

/// The `[amqp]` settings. `config/platform.toml` explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "setting::optional")]
    url: Option<Secret>,
    exchange: String,
    timeout: Period,
    #[serde(deserialize_with = "setting::optional")]
    ca_file: Option<PathBuf>,
}

impl Settings {
    /// The configured broker, not yet connected.
    pub fn broker(&self) -> Result<Option<Broker>> {
        let Some(url) = &self.url else { return Ok(None) };
        let malformed =
            |_| anyhow!("AMQP_HOST must be a whole URL: amqp://[user:password@]host[:port][/vhost], or amqps://");
        let mut uri: AMQPUri = url.expose().parse().map_err(malformed)?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let read =
            |file: &PathBuf| std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
        let authorities = self.ca_file.as_ref().map(read).transpose()?;
        let exchange = short("the exchange's name", &self.exchange)?;
        Ok(Some(Broker { address: Arc::new((uri, authorities)), exchange, timeout: self.timeout.0 }))
    }
}

/// A broker, and the application's own exchange on it.
#[derive(Clone)]
pub struct Broker {
    /// The URL, and more authorities to trust.
    address: Arc<(AMQPUri, Option<String>)>,
    /// The application's own exchange.
    pub exchange: ShortString,
    timeout: Duration,
}

impl Broker {
    /// A new connection, which the broker lists under `name`.
    pub async fn connect(&self, name: &str) -> Result<Connection> {
        let (uri, authorities) = &*self.address;
        let builder = DefaultConnectionBuilder::new()?
            .with_uri(uri.clone())
            .with_properties(ConnectionProperties::default().with_connection_name(format!("platform {name}").into()))
            .with_tls_config(OwnedTLSConfig { identity: None, cert_chain: authorities.clone() });
        let connected =
            tokio::time::timeout(self.timeout, builder.connect()).await.map_err(|_| "it did not answer".into());
        connected.and_then(|connected| connected.map_err(|error| error.to_string())).map_err(|cause: String| {
            anyhow!("cannot connect to RabbitMQ at {}:{}: {cause}", uri.authority.host, uri.authority.port)
        })
    }
}

/// Declares a durable topic exchange, as Hearst does.
pub async fn declare_exchange(channel: &Channel, name: &ShortString) -> Result<()> {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let declared = channel.exchange_declare(name.clone(), ExchangeKind::Topic, durable, Default::default()).await;
    declared.map_err(|error| anyhow!("cannot declare the exchange {name}: {error}"))
}

/// Checks AMQP's limit on names and routing keys. `what` is for the error.
pub fn short(what: &str, text: &str) -> Result<ShortString> {
    ShortString::try_new(text).map_err(|_| anyhow!("{what} is {} bytes long, over the limit of 255", text.len()))
}
