//! The top of each source that has posted lately, in Redis, where one command reads those of a whole follow list.
//!
//! Writers keep them and readers never do, so a page costs the same whether or not anyone has read it. A top is a few
//! entries and a bound on the rest. A source that has none is bounded by the floor, the latest head that was dropped.
//!
//! A writer adds its entries after it has raised their heads in Cassandra, and before it commits. It removes one by
//! raising the bound to it. Both are safe in any order, and if the write then fails. Whatever Redis loses was thus in
//! the heads already, and a rebuild mends that by raising each bound to its head. Tops are used only when a rebuild has
//! ended on the very server that is answering, and is the one that a mark in Cassandra names.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use itertools::Itertools;
use redis::Script;
use serde::{Deserialize, Serialize};

use super::{
    Cluster, coordinator,
    cql::Cql,
    heads::{self, Name},
    records::Placed,
    top,
};
use crate::{
    feed::store::{Family, List, Record, Top},
    model::{Time, to_json},
    runtime::redis::Redis,
};

/// The most that a top holds.
const ENTRIES: usize = 4;
/// Sources or items in one call, during which Redis does nothing else.
const SOURCES: usize = 500;
/// A page can do without, so it does not wait long.
const PATIENCE: Duration = Duration::from_millis(250);
/// The mark in Cassandra of the latest rebuild. Tops from an earlier one are in a Redis that writers have left since.
const CURRENT: &str = "tops";
/// The lowest token.
const START: i64 = i64::MIN;
/// The fields that are not a source's start with a byte that is never in UTF-8.
const FLOOR: &[u8] = b"\xFFfloor";
const STATE: &[u8] = b"\xFFstate";

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("tops.lua")));

pub struct Tops {
    redis: Redis,
    reader: Redis,
    keys: [String; 2],
    most: usize,
    /// [`CURRENT`], as it was last read.
    current: AtomicI64,
}

/// How far the heads have been merged in. Any process may take the next step.
#[derive(Serialize, Deserialize)]
struct State {
    /// One that restarted or took over may have lost the latest writes.
    server: String,
    /// When it began.
    id: i64,
    /// The token at which it goes on, until it is done.
    next: Option<i64>,
}

/// What one command found.
struct Reading {
    /// The state as Redis has it, and what that says if it is about this server.
    text: String,
    state: Option<State>,
    server: String,
    floor: Time,
    tops: Vec<Option<Vec<u8>>>,
}

impl Tops {
    pub fn new(redis: &Redis, cluster: &Cluster) -> Self {
        let keys = ["tops", "by_head"].map(|name| coordinator::key(&cluster.keyspace, name));
        Self {
            redis: redis.clone(),
            reader: redis.separate().with_timeout(PATIENCE),
            keys,
            most: cluster.sources_in_redis(),
            current: AtomicI64::default(),
        }
    }

    /// The top of each list, unless Redis is away or may lack some entries. Only the `best` come with theirs.
    pub async fn of(&self, lists: &[List], best: usize) -> Result<Option<Vec<Top>>> {
        let names = heads::names(lists);
        let readings = try_join_all(names.chunks(SOURCES).map(|names| self.read(&self.reader, names))).await?;
        let is_whole = |state: &State| state.next.is_none() && state.id == self.current.load(Relaxed);
        if !readings.iter().all(|reading| reading.state.as_ref().is_some_and(is_whole)) {
            return Ok(None);
        }
        let found = || readings.iter().flat_map(|reading| reading.tops.iter().map(|top| (top, reading.floor)));
        let heads: Vec<_> = found().map(|(top, floor)| top.as_deref().map_or(Ok(floor), top::time)).try_collect()?;
        let bar = heads.iter().k_largest_relaxed(best.min(heads.len())).last().unwrap_or(&Time::MAX);
        let parse = |((top, _), &head): ((&Option<Vec<u8>>, _), _)| match top {
            Some(text) if head >= *bar => top::parse(text, *bar),
            Some(_) => Ok(Top::Entries { positions: Vec::new(), rest: head, objects: Vec::new() }),
            None => Ok(Top::Below(head)),
        };
        Ok(Some(heads::of_each(lists, found().zip(&heads).map(parse).try_collect()?, top::of_both)))
    }

    /// Raises the heads of the lists that gain entries, and then notes those and the `removed` ones in their tops.
    pub async fn note(&self, cql: &Cql, added: Vec<(&Placed, &Record)>, removed: Vec<&Placed>) -> Result<()> {
        let (mut heads, mut news) = (Vec::new(), Vec::new());
        let added = added
            .into_iter()
            .filter_map(|(placed, event)| Some((heads::raised_by(&placed.list, event)?, (placed, event))));
        for (name, entries) in added.into_group_map() {
            // One more entry than a top holds gives its bound.
            let newest =
                entries.into_iter().k_largest_by_key(ENTRIES + 1, |(placed, _)| &placed.entry.position).collect_vec();
            heads.push((name.clone(), newest[0].0.entry.position.time));
            news.extend(newest.into_iter().map(|(placed, event)| (name.clone(), top::item(placed, event))));
        }
        let removed = removed.into_iter().filter(|placed| placed.list.family == Family::Out);
        let removed = removed.map(|placed| (heads::shown(&placed.list), placed.entry.position.time));
        news.extend(removed.into_grouping_map().max().into_iter().map(|(name, time)| (name, top::bound(time))));
        heads::raise(cql, &heads).await?;
        if news.is_empty() {
            return Ok(());
        }
        // A rebuild that is later than this will find the heads. If the current one is on another server, as it may be
        // for a while in a failover, it has missed them, and a higher mark makes it start again.
        let current = cql.mark(CURRENT).await?;
        for news in news.chunks(SOURCES) {
            let (text, server) = self.merge(None, news).await?;
            let noted_in = State::on(&server, &text).map_or(0, |state| state.id);
            if noted_in != current {
                cql.raise_mark(CURRENT, noted_in.max(current + 1)).await?;
            }
        }
        Ok(())
    }

    /// Merges in more of the heads, if they are not all in yet: one step, and others for as long as `stint`.
    /// It leaves off when another process takes a step first.
    pub async fn rebuild(&self, cql: &Cql, stint: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let Reading { text, state, server, .. } = self.read(&self.redis, &[]).await?;
            let current = cql.mark(CURRENT).await?;
            self.current.store(current, Relaxed);
            let Some(state) = state.filter(|state| state.id == current || state.next == Some(START)) else {
                // The state comes before any head is read, so that a loss of data from then on takes it along.
                let state = State { server, id: Time::now().micros().max(current + 1), next: Some(START) };
                if self.advance(&text, &state, &[]).await? {
                    continue;
                }
                return Ok(());
            };
            let Some(token) = state.next else { return Ok(()) };
            if token == START {
                cql.raise_mark(CURRENT, state.id).await?;
                self.current.fetch_max(state.id, Relaxed);
            }
            let (found, next) = heads::from_token(cql, token, SOURCES).await?;
            let news = found.iter().map(|(source, head)| (source[..].into(), top::bound(*head))).collect_vec();
            if !self.advance(&text, &State { next, ..state }, &news).await? || began.elapsed() >= stint {
                return Ok(());
            }
        }
    }

    pub async fn destroy(&self) -> Result<()> {
        self.redis.query(redis::cmd("UNLINK").arg(&self.keys)).await
    }

    async fn read(&self, redis: &Redis, names: &[Name<'_>]) -> Result<Reading> {
        let mut commands = redis::pipe();
        commands.cmd("INFO").arg("server").cmd("HMGET").arg(&self.keys[0]).arg(STATE).arg(FLOOR);
        for name in names {
            commands.arg(&name[..]);
        }
        let (info, found): (String, Vec<Option<Vec<u8>>>) = redis.query_all(&commands).await?;
        let server =
            info.lines().find_map(|line| line.strip_prefix("run_id:")).context("Redis has no run_id")?.to_owned();
        let mut found = found.into_iter();
        let text = String::from_utf8(found.next().flatten().unwrap_or_default())?;
        let state = State::on(&server, &text);
        let floor = found.next().flatten().map_or(Ok(Time::MIN), |floor| top::time(&floor))?;
        Ok(Reading { text, state, server, floor, tops: found.collect() })
    }

    /// Merges in `news` and moves on to `state`, unless another process has changed the one that was `seen`.
    async fn advance(&self, seen: &str, state: &State, news: &[(Name<'_>, Vec<u8>)]) -> Result<bool> {
        Ok(self.merge(Some((seen, state)), news).await?.0 == seen)
    }

    /// Gives the state as it was, and the server.
    async fn merge(&self, step: Option<(&str, &State)>, news: &[(Name<'_>, Vec<u8>)]) -> Result<(String, String)> {
        let step = step.map(|(seen, state)| (seen, to_json(state))).unwrap_or_default();
        let items: (Vec<_>, Vec<_>) = news.iter().map(|(source, item)| (&source[..], &item[..])).unzip();
        self.redis.run(SCRIPT.key(&self.keys).arg((self.most, ENTRIES)).arg(step).arg(items)).await
    }
}

impl State {
    /// What `text` says, if it is about this `server`.
    fn on(server: &str, text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|state: &Self| state.server == server)
    }
}

/// Has the tops rebuilt, after heads were raised without them.
pub async fn outdate(cql: &Cql) -> Result<()> {
    cql.raise_mark(CURRENT, cql.mark(CURRENT).await? + 1).await
}
