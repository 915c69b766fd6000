//! Tries each configured server, for `config check --connect`.

use anyhow::Result;

use super::Settings;
use crate::{feed, model::Key, nearby};

/// How one server answered.
pub struct Probe {
    /// Which.
    pub server: &'static str,
    /// Its warnings, or why it failed.
    pub outcome: Result<Vec<String>>,
    /// What to do about a failure.
    pub fix: &'static str,
}

impl Settings {
    /// Connects to every server that is configured, and changes nothing.
    pub async fn probe(&self) -> Result<Vec<Probe>> {
        let (storage, mut probes) = (self.storage()?, Vec::new());
        if storage.redis.is_some() {
            let outcome = async {
                let store = self.activities.store(&storage).await?;
                store.read(crate::control::store::Table::Notes, Some(vec![Key::generate().to_string()])).await?;
                store.risks().await
            };
            let fix = "start Redis, or mend the host, port and password in REDIS_URL; its user must be allowed to run scripts";
            probes.push(Probe { server: "Redis", outcome: outcome.await, fix });
        }
        if let home @ feed::Home::Cassandra(..) = self.feed.home(&storage)? {
            let fix = "start Cassandra, or mend the hosts and login in CASSANDRA_URL; a new keyspace needs `platform db init`";
            probes.push(Probe { server: "Cassandra", outcome: home.open().await.map(|_| Vec::new()), fix });
        }
        if let nearby::Home::MongoDb(_) = self.nearby.home(&storage)? {
            let outcome = async { self.open_posts().await?.check().await.map(|()| Vec::new()) };
            let fix = "start MongoDB, or mend the hosts, login and authSource in MONGODB_URL";
            probes.push(Probe { server: "MongoDB", outcome: outcome.await, fix });
        }
        if let Some(broker) = self.amqp.broker()? {
            let outcome =
                async { Ok(broker.connect("check").await?.close(200, "".into()).await.map(|()| Vec::new())?) };
            let fix = "start RabbitMQ, or mend the host, login and virtual host in AMQP_HOST; `guest` only logs in from the broker's own machine";
            probes.push(Probe { server: "RabbitMQ", outcome: outcome.await, fix });
        }
        Ok(probes)
    }
}
