//! Control state in Redis. `redis.lua` is the other half.

use std::{sync::LazyLock, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use redis::{FromRedisValue, InfoDict, Script, ToRedisArgs};

use super::{ABSENT, Bookmark, Changes, LOG_LENGTH, Row, Store, Table, Transaction};
use crate::{model::to_json, runtime};

/// Short enough that a lost reply leaves time to renew a lease on a new connection.
const TIMEOUT: Duration = Duration::from_secs(1);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis.lua")));

/// A table's name, a key, a version and a value.
type Fields = (String, String, i64, String);

/// The control store that many machines share.
pub struct Redis {
    server: runtime::redis::Redis,
    prefix: String,
}

impl Redis {
    /// Uses the keys that start with `prefix`. It connects when it is first used.
    pub fn new(server: &runtime::redis::Redis, prefix: &str) -> Self {
        Self { server: server.separate().with_timeout(TIMEOUT), prefix: prefix.into() }
    }

    async fn call<T: FromRedisValue>(&self, command: &str, arguments: impl ToRedisArgs) -> Result<T> {
        self.server.run(SCRIPT.key(&self.prefix).arg(command).arg(LOG_LENGTH).arg(arguments)).await
    }
}

#[async_trait]
impl Store for Redis {
    async fn commit(&self, epoch: Option<&str>, transactions: Vec<Transaction>) -> Result<Vec<Option<i64>>> {
        self.call("commit", (epoch.unwrap_or_default(), to_json(&transactions))).await
    }

    async fn read(&self, table: Table, keys: Option<Vec<String>>) -> Result<Vec<Row>> {
        let found: Vec<Fields> = self.call("read", (table.name(), to_json(&keys))).await?;
        Ok(found
            .into_iter()
            .map(|(_, key, version, value)| Row { table, key, version, value })
            .filter(|row| row.version != ABSENT)
            .collect())
    }

    async fn changes(&self, after: Option<&Bookmark>) -> Result<Changes> {
        let after = after.map_or(("", 0), |after| (&after.epoch, after.number));
        let (epoch, number, age, version, whole, rows, mail): (_, _, _, _, _, Vec<Fields>, _) =
            self.call("changes", after).await?;
        let row =
            |(table, key, version, value): Fields| Some(Row { table: Table::logged(&table)?, key, version, value });
        let rows = rows.into_iter().filter_map(row).collect();
        Ok(Changes {
            bookmark: Bookmark { epoch, number },
            age: Duration::from_micros(age),
            version,
            whole,
            rows,
            mail,
        })
    }

    async fn restore(&self, seen: i64, slack: Duration, rows: &[Row]) -> Result<bool> {
        self.call("restore", (seen, slack.as_micros() as u64, to_json(&rows))).await
    }

    async fn inbox(&self, limit: usize) -> Result<(Vec<Vec<u8>>, Option<Vec<u8>>)> {
        self.call("inbox", limit).await
    }

    async fn risks(&self) -> Result<Vec<String>> {
        let info: InfoDict = self.server.query(&redis::cmd("INFO")).await?;
        let unsaved =
            (info.get("aof_enabled") == Some(0)).then(|| "it has no append-only file; set `appendonly yes`".into());
        let policy = info.get::<String>("maxmemory_policy").filter(|policy| policy.starts_with("allkeys"));
        let evicting =
            policy.map(|policy| format!("its eviction policy is {policy}; set `maxmemory-policy noeviction`"));
        Ok(unsaved.into_iter().chain(evicting).collect())
    }
}
