//! Feeds on Cassandra or ScyllaDB, with no transactions and no counters.
//!
//! A writer announces its subjects in Redis, which locks them and gives it a timestamp from a clock that all writers
//! share. It declares the entries that it may leave behind, carries out its plan, and publishes its notices. If it goes
//! quiet, another process writes its records again as they stand, at a later timestamp, and removes the entries that do
//! not belong to them. `docs/scaling.md` has the tables and the promise.

mod cluster;
mod coordinator;
mod cql;
mod directory;
mod entries;
mod heads;
mod migration;
mod packing;
mod plan;
mod records;
mod scan;
mod stages;
mod top;
mod tops;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
pub use cluster::{Cluster, Settings};
use coordinator::{Announcement, Coordinator};
use cql::Cql;
use foldhash::{HashMap, HashSet};
use futures::stream::BoxStream;
use itertools::Itertools;
use plan::{Intent, Plan};
use stages::{Passage, Stages};
use tops::Tops;

use super::{
    Batch, Bookmark, Commit, Decision, Entry, Extent, Heads, List, Notice, Part, Pin, Record, Scan, Store, Stored,
    Subject, Tail, Top, total,
};
use crate::{
    model::{Time, limits::BATCH_OPERATIONS, to_json},
    runtime::redis::Redis,
};

/// The feed store that many machines share.
pub struct Cassandra {
    cql: Cql,
    coordinator: Coordinator,
    tops: Tops,
    stages: Stages,
}

impl Cassandra {
    /// Connects to a keyspace that `platform db init` has set up.
    pub async fn open(cluster: &Cluster, redis: &Redis) -> Result<Self> {
        let (cql, tops) = (Cql::prepare(cluster.open().await?).await?, Tops::new(redis, cluster));
        let this =
            Self { cql, tops, stages: Stages::default(), coordinator: Coordinator::new(redis, &cluster.keyspace) };
        this.tend_tops(Duration::ZERO).await;
        Ok(this)
    }

    /// Creates the keyspace and its tables, or brings them to this release's format. It is safe to repeat.
    pub async fn create(cluster: &Cluster) -> Result<()> {
        let (session, format) = cluster.create().await?;
        let cql = Cql::prepare(session).await?;
        if let Some(format) = format {
            migration::migrate(&cql, format).await?;
        }
        cluster::mark_current(&cql.session).await
    }

    /// Deletes the keyspace, and what Redis holds for it.
    pub async fn destroy(cluster: &Cluster, redis: &Redis) -> Result<()> {
        Coordinator::new(redis, &cluster.keyspace).destroy().await?;
        Tops::new(redis, cluster).destroy().await?;
        cluster.destroy().await
    }

    /// Pages can do without tops, so a failure here is not the store's.
    async fn tend_tops(&self, stint: Duration) {
        if let Err(error) = self.tops.rebuild(&self.cql, stint).await {
            tracing::debug!(%error, "the tops will be rebuilt later");
        }
    }

    /// The highest timestamp in use. Staying above it keeps writes in order even if Redis comes back with an earlier clock.
    async fn clock(&self) -> Result<i64> {
        self.cql.mark(directory::CLOCK).await
    }

    async fn write(
        &self,
        announcement: &Announcement<'_>,
        passage: &mut Passage<'_>,
        batch: &Batch,
    ) -> Result<Decision> {
        passage.advance().await;
        let expected: HashSet<_> = batch.destinations().collect();
        let generated: HashSet<_> = batch.generated().collect();
        let may_exist = batch.subjects.iter().filter(|subject| !generated.contains(subject)).cloned().collect_vec();
        let (rows, parts, mut segments, floor) = tokio::try_join!(
            records::read(&self.cql, &may_exist),
            directory::parts(&self.cql, &batch.counted),
            directory::recent(&self.cql, expected.iter().collect()),
            self.clock()
        )?;
        let start = announcement.start(floor).await?;
        let rows: HashMap<_, _> =
            may_exist.iter().zip(rows).filter_map(|(subject, row)| Some((subject, row?))).collect();
        let stored = batch.subjects.iter().map(|subject| Some(rows.get(subject)?.stored.clone())).collect();
        let decision = batch.decide(stored, parts.iter().map(|parts| total(parts)).collect(), Time::from_micros(start));
        if decision.changes.is_empty() {
            return Ok(decision);
        }

        let changed = decision.changes.iter().flat_map(|change| change.added.iter().chain(&change.removed));
        let changed: HashSet<_> = changed.map(|(list, _)| list).collect();
        let unread = changed.iter().copied().filter(|list| !expected.contains(list)).collect();
        // The plan would count a sealed segment for each entry that is only written again, if it knew of the seal.
        segments.retain(|list, _| changed.contains(list));
        segments.extend(directory::recent(&self.cql, unread).await?);
        let mut plan = Plan::new(segments);
        for change in &decision.changes {
            plan.change(change.subject.clone(), rows.get(&change.subject), change.after.clone());
        }
        announcement.intend(to_json(&(plan.intents(), &decision.notices))).await?;
        let stamp = start + batch.ticks();
        passage.advance().await;
        plan.prepare(&self.cql, &self.tops, announcement, stamp).await?;
        passage.advance().await;
        plan.commit(&self.cql, announcement, stamp).await?;
        Ok(decision)
    }

    /// Settles a write that was cut short. Whatever its process still sends has an older timestamp, and loses.
    async fn sweep(&self, announcement: &Announcement<'_>, intents: &str) -> Result<Vec<Notice>> {
        let (intents, notices): (Vec<Intent>, _) = serde_json::from_str(intents)?;
        let subjects = intents.iter().map(|(subject, _)| subject.clone()).collect_vec();
        let lists = intents.iter().flat_map(|(_, entries)| entries).map(|placed| &placed.list).collect();
        let (rows, segments, floor) =
            tokio::try_join!(records::read(&self.cql, &subjects), directory::recent(&self.cql, lists), self.clock())?;
        let mut plan = Plan::new(segments);
        for ((subject, entries), row) in intents.into_iter().zip(rows) {
            plan.keep(subject, row, entries);
        }
        let stamp = announcement.start(floor).await? + 1;
        plan.prepare(&self.cql, &self.tops, announcement, stamp).await?;
        plan.commit(&self.cql, announcement, stamp).await?;
        metrics::counter!("platform_feed_swept_writes_total").increment(1);
        Ok(notices)
    }
}

#[async_trait]
impl Store for Cassandra {
    async fn records(&self, subjects: Vec<Subject>) -> Result<Vec<Option<Stored>>> {
        Ok(records::read(&self.cql, &subjects).await?.into_iter().map(|row| Some(row?.stored)).collect())
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<Entry>>> {
        scan::scan(&self.cql, &scans).await
    }

    fn heads(&self) -> Option<&dyn Heads> {
        Some(self)
    }

    async fn parts(&self, lists: Vec<List>) -> Result<Vec<Vec<Part>>> {
        directory::parts(&self.cql, &lists).await
    }

    async fn commit(&self, batch: Arc<Batch>) -> Result<Commit> {
        Ok(match self.coordinator.announce(&batch.subjects, batch.ticks()).await? {
            Ok(announcement) => {
                // It keeps its last stage until its notices are out.
                let mut passage = self.stages.passage();
                let write = self.write(&announcement, &mut passage, &batch);
                Commit::Done(announcement.carry_out(write, |done| &done.notices).await?)
            }
            Err(held) => Commit::Contended(held),
        })
    }

    fn dump(&self) -> BoxStream<'_, Result<Arc<Record>>> {
        records::dump(&self.cql)
    }

    async fn journal(&self, after: Option<Bookmark>) -> Result<Tail> {
        self.coordinator.journal(after).await
    }

    async fn pin(&self, change: Pin) -> Result<Extent> {
        self.coordinator.pin(change).await
    }

    async fn maintain(&self) -> Result<()> {
        self.clock().await?;
        self.tend_tops(Duration::from_secs(1)).await;
        while let Some((announcement, intents)) = self.coordinator.adopt().await? {
            announcement.carry_out(self.sweep(&announcement, &intents), |notices| notices).await?;
        }
        self.coordinator.trim().await
    }

    /// Redis does nothing else while it locks a commit's subjects.
    fn bulk(&self) -> usize {
        BATCH_OPERATIONS
    }

    /// A small commit mostly waits for its round trips, but has some ten requests whatever its size. A large one keeps
    /// the cluster busy alone, and one beside it could overwrite its count of a segment's writes.
    fn overlap(&self, running: &Batch) -> Option<usize> {
        (running.subjects.len() <= 500).then_some(32)
    }

    fn write_deadline(&self) -> Duration {
        2 * coordinator::LEASE
    }
}

#[async_trait]
impl Heads for Cassandra {
    async fn of(&self, lists: Vec<List>) -> Result<Vec<Time>> {
        heads::read(&self.cql, &lists).await
    }

    async fn tops(&self, lists: Vec<List>, best: usize) -> Option<Vec<Top>> {
        self.tops
            .of(&lists, best)
            .await
            .inspect_err(|error| tracing::debug!(%error, "a page goes without tops"))
            .ok()?
    }
}
