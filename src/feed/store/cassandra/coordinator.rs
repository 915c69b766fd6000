//! What the servers on one keyspace share through Redis: a clock, the writes in progress, and the journal.
//!
//! `coordinator.lua` is the other half.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result};
use redis::{FromRedisValue, Script, ToRedisArgs};

use crate::{
    feed::store::{Bookmark, Extent, JOURNAL_AGE, JOURNAL_READ, Notice, Pin, SLOW_WRITE, Subject, Tail},
    model::{Key, Time, to_json},
    runtime::redis::Redis,
};

/// A write that is not renewed for this long is finished by another process.
pub const LEASE: Duration = Duration::from_secs(5);
const LEASE_MICROS: u64 = LEASE.as_micros() as u64;
const LOST: &str = "the write lost its announcement in Redis";

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("coordinator.lua")));

pub struct Coordinator {
    redis: Redis,
    /// So that reading the journal does not queue behind a large write.
    follower: Redis,
    keys: [String; 4],
}

/// A write in progress. Its subjects stay locked until it, or a process that takes it over, finishes.
pub struct Announcement<'a> {
    coordinator: &'a Coordinator,
    id: String,
    owner: String,
    /// How much of the shared clock it needs, and the time before the ticks that came with its locks.
    ticks: i64,
    start: Option<i64>,
}

/// The key in Redis of one of a keyspace's things.
pub fn key(keyspace: &str, name: &str) -> String {
    format!("platform:{{{keyspace}}}:{name}")
}

impl Coordinator {
    pub fn new(redis: &Redis, keyspace: &str) -> Self {
        let keys = ["feed", "locks", "leases", "journal"].map(|name| key(keyspace, name));
        Self { redis: redis.clone(), follower: redis.separate(), keys }
    }

    /// Locks all of `subjects` and takes `ticks` of the clock, or returns those that another write holds.
    pub async fn announce(&self, subjects: &[Subject], ticks: i64) -> Result<Result<Announcement<'_>, Vec<Subject>>> {
        let id = Key::generate().to_string();
        let announcement = Announcement { coordinator: self, owner: id.clone(), id, ticks, start: None };
        let ids: Vec<_> = subjects.iter().map(Subject::id).collect();
        let (start, held): (_, Vec<usize>) =
            announcement.call("announce", (LEASE_MICROS, ticks, Time::now().micros(), ids)).await?;
        Ok(if held.is_empty() {
            Ok(Announcement { start, ..announcement })
        } else {
            Err(held.into_iter().map(|index| subjects[index].clone()).collect())
        })
    }

    /// Takes over a write whose process has gone quiet, with the intents that it declared.
    pub async fn adopt(&self) -> Result<Option<(Announcement<'_>, String)>> {
        let owner = Key::generate().to_string();
        let adopted: Option<(String, String)> = self.call(&self.redis, "adopt", ("", &owner, LEASE_MICROS)).await?;
        Ok(adopted.map(|(id, intents)| (Announcement { coordinator: self, id, owner, ticks: 1, start: None }, intents)))
    }

    pub async fn journal(&self, after: Option<Bookmark>) -> Result<Tail> {
        let from = after.map(|after| after.number.to_string()).unwrap_or_default();
        let now = Time::now().micros();
        let (epoch, number, commits, began): (_, _, _, Vec<i64>) =
            self.call(&self.follower, "read", (from, JOURNAL_READ)).await?;
        let horizon = began.into_iter().filter(|began| now - began < SLOW_WRITE.as_micros() as i64).fold(now, i64::min);
        Tail::new(after, Bookmark { epoch, number }, commits, Time::from_micros(horizon))
    }

    pub async fn pin(&self, change: Pin) -> Result<Extent> {
        let change = match change {
            Pin::Look => ("look", 0, 0),
            Pin::Ensure => ("ensure", 0, 0),
            Pin::Move(Bookmark { epoch, number }) => ("move", epoch, number),
            Pin::Remove => ("remove", 0, 0),
        };
        let (epoch, start, end, pin): (_, _, _, (Option<_>, Option<_>)) = self.call(&self.redis, "pin", change).await?;
        let at = |epoch, number| Bookmark { epoch, number };
        Ok(Extent {
            pin: pin.0.zip(pin.1).map(|(epoch, number)| at(epoch, number)),
            start: at(epoch, start),
            end: at(epoch, end),
        })
    }

    pub async fn trim(&self) -> Result<()> {
        self.call(&self.redis, "trim", JOURNAL_AGE.as_micros() as u64).await
    }

    pub async fn destroy(&self) -> Result<()> {
        self.call(&self.redis, "destroy", 0).await
    }

    async fn call<T: FromRedisValue>(&self, redis: &Redis, command: &str, arguments: impl ToRedisArgs) -> Result<T> {
        redis.run(SCRIPT.key(&self.keys).arg(command).arg(arguments)).await
    }
}

impl Announcement<'_> {
    /// Runs `work`, keeping the lease meanwhile, and publishes the notices that it returns. If it fails, what it wrote
    /// is left to a sweeper.
    pub async fn carry_out<T>(&self, work: impl Future<Output = Result<T>>, notices: fn(&T) -> &[Notice]) -> Result<T> {
        let renew = async {
            loop {
                tokio::time::sleep(LEASE / 5).await;
                let _finishing_will_tell: Result<()> = self.call("renew", LEASE_MICROS).await;
            }
        };
        let done = tokio::select! {
            done = work => done,
            never = renew => never,
        };
        match &done {
            Ok(done) => drop(self.owned("finish", to_json(&notices(done))).await?),
            Err(_) => drop(self.call::<()>("abandon", 0).await),
        }
        done
    }

    /// The time before its first tick, which is not below `floor`.
    pub async fn start(&self, floor: i64) -> Result<i64> {
        match self.start {
            Some(start) if start >= floor => Ok(start),
            _ => self.owned("stamp", (self.ticks, floor)).await,
        }
    }

    /// Declares what a sweeper would have to look at.
    pub async fn intend(&self, intents: String) -> Result<()> {
        self.owned("intend", intents).await.map(drop)
    }

    /// A fresh timestamp, and the total writes of each segment, given its name, the total last seen and its growth.
    pub async fn tally(&self, floor: i64, segments: Vec<(Vec<u8>, i64, i64)>) -> Result<(i64, Vec<i64>)> {
        let mut totals: Vec<i64> = self.call("tally", (floor, segments)).await?;
        Ok((totals.remove(0), totals))
    }

    async fn owned(&self, command: &str, arguments: impl ToRedisArgs) -> Result<i64> {
        self.call::<Option<i64>>(command, arguments).await?.context(LOST)
    }

    async fn call<T: FromRedisValue>(&self, command: &str, arguments: impl ToRedisArgs) -> Result<T> {
        self.coordinator.call(&self.coordinator.redis, command, (&self.id, &self.owner, arguments)).await
    }
}
