//! Cascades: durable jobs of ordinary deletes.
//!
//! A job's steps can be repeated, and run by several processes at once, with the same result. So a job needs no lease
//! and no saved progress: whoever finds one that has been left runs it from the start of what remains.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::{
    Error,
    list::{Family, List, Scan},
    record::{Job, Record, Subject},
    rules::{Step, Verb},
    store::Store,
    writer::Writer,
};
use crate::model::{Key, Time};

/// Jobs that advance together.
const JOBS: usize = 250;
/// Deletes in one commit: few enough that other writers are not kept waiting.
const STEPS: usize = 2_000;
/// A job older than this, which this process is not running, may have lost its own.
const ABANDONED: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Cascades {
    store: Arc<dyn Store>,
    writer: Writer,
    running: Arc<Mutex<HashSet<Key>>>,
}

impl Cascades {
    pub fn new(store: Arc<dyn Store>, writer: Writer) -> Self {
        Self { store, writer, running: Arc::default() }
    }

    /// Runs `jobs`, whether or not the caller waits.
    pub fn start(&self, jobs: Vec<Job>) -> JoinHandle<Result<(), Error>> {
        let ids = jobs.iter().map(|job| job.id.clone()).collect_vec();
        self.running.lock().extend(ids.iter().cloned());
        let this = self.clone();
        tokio::spawn(async move {
            let ended = this.run(jobs).await;
            ids.iter().for_each(|id| _ = this.running.lock().remove(id));
            ended
        })
    }

    /// Runs some of the jobs that seem to have been left.
    pub async fn resume(&self) -> Result<(), Error> {
        let cutoff = Time::now().micros() - ABANDONED.as_micros() as i64;
        let mut jobs = self.unfinished().await?;
        jobs.retain(|job| job.older_than.micros() < cutoff && !self.running.lock().contains(&job.id));
        self.run(jobs).await
    }

    /// Runs every job that there is.
    pub async fn finish(&self) -> Result<(), Error> {
        loop {
            match self.unfinished().await? {
                jobs if jobs.is_empty() => return Ok(()),
                jobs => self.run(jobs).await?,
            }
        }
    }

    async fn unfinished(&self) -> Result<Vec<Job>, Error> {
        let entries = self.store.scan(vec![Scan { list: Family::Jobs.only(), before: None, limit: 10_000 }]).await?;
        let subjects = entries.into_iter().flatten().map(|entry| Subject::Job(entry.position.key)).collect();
        let records = self.store.records(subjects).await?.into_iter().flatten();
        Ok(records
            .filter_map(|stored| if let Record::Job(job) = &*stored.record { Some(job.clone()) } else { None })
            .collect())
    }

    async fn run(&self, mut queue: Vec<Job>) -> Result<(), Error> {
        while !queue.is_empty() {
            let jobs = queue.split_off(queue.len().saturating_sub(JOBS)).into_iter().map(Arc::new).collect_vec();
            let expire = |job: &Arc<Job>| Step::new(job.target.clone(), Verb::Expire(job.older_than));
            let mut steps = jobs.iter().map(expire).collect_vec();
            let mut open = self.lists(&jobs).await?;
            while !(steps.is_empty() && open.is_empty()) {
                steps.append(&mut self.advance(&mut open).await?);
                let outcomes = self.writer.submit(std::mem::take(&mut steps).into(), false).await?;
                queue.extend(outcomes.into_iter().flatten().filter_map(|outcome| outcome.job));
            }
            let done = |job: &Arc<Job>| Step::new(Subject::Job(job.id.clone()), Verb::Delete { cascade: false });
            self.writer.submit(jobs.iter().map(done).collect(), false).await?;
        }
        Ok(())
    }

    /// A scan of each list that the jobs must walk.
    async fn lists(&self, jobs: &[Arc<Job>]) -> Result<Vec<(Arc<Job>, Scan)>, Error> {
        let start = |job: &Arc<Job>, list: List| (job.clone(), Scan { list, before: None, limit: 0 });
        let (mut scans, mut parents) = (Vec::new(), Vec::new());
        for job in jobs {
            match &job.target {
                Subject::Object(key) => scans.push(start(job, Family::Dependents.of(key))),
                Subject::Event(key) => parents.push((job, Family::Subevents.of(key))),
                Subject::Timeline(name) => {
                    let families = [Family::Subscriptions, Family::Subscribers, Family::Own, Family::Out];
                    scans.extend(families.map(|family| start(job, family.of(name))));
                }
                Subject::Subscription(..) | Subject::Job(_) => {}
            }
        }
        let kinds = self.store.parts(parents.iter().map(|(_, list)| list.clone()).collect()).await?;
        for ((job, list), kinds) in parents.iter().zip(kinds) {
            scans.extend(kinds.into_iter().map(|kind| start(job, list.part(kind.name))));
        }
        Ok(scans)
    }

    /// The steps for the next stretch of each open list. Lists that have ended are closed.
    async fn advance(&self, open: &mut Vec<(Arc<Job>, Scan)>) -> Result<Vec<Step>, Error> {
        let limit = (STEPS / open.len().max(1)).max(2);
        let found = self.store.scan(open.iter().map(|(_, scan)| Scan { limit, ..scan.clone() }).collect()).await?;
        let (mut found, mut steps) = (found.into_iter(), Vec::new());
        open.retain_mut(|(job, scan)| {
            let entries = found.next().unwrap_or_default();
            let subjects = entries.iter().map(|entry| {
                match (scan.list.family, scan.list.name.clone(), entry.position.key.clone()) {
                    (Family::Subscriptions, timeline, source) | (Family::Subscribers, source, timeline) => {
                        Subject::Subscription(timeline, source)
                    }
                    (.., key) => Subject::Event(key),
                }
            });
            steps.extend(subjects.map(|subject| Step::new(subject, Verb::Detach(job.clone()))));
            scan.before = entries.last().map(|entry| entry.position.clone());
            entries.len() == limit
        });
        Ok(steps)
    }
}
