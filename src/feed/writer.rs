//! Group commit: the requests that arrive during one commit share the next.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{
    Error,
    cache::Cache,
    rules::{Batch, Outcomes, Request, Step},
    store::{Commit, Store},
};
use crate::{model::limits::BATCH_OPERATIONS, runtime::Backoff};

/// Requests that may wait for a commit. Past this, callers wait to join the queue.
const QUEUE: usize = 1024;

/// The way in to a process's one writer, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct Writer {
    queue: mpsc::Sender<Waiting>,
    /// How long to wait for a subject that another process is writing: long enough to outlast that process's crash.
    patience: Duration,
}

struct Waiting {
    request: Request,
    reply: oneshot::Sender<Result<Outcomes, Error>>,
}

/// The requests that will share a commit.
#[derive(Default)]
struct Group {
    requests: Vec<Waiting>,
    steps: usize,
}

impl Writer {
    /// `written` is told of each commit.
    pub fn start(store: Arc<dyn Store>, cache: Arc<Cache>, written: Arc<Notify>) -> Self {
        let (queue, waiting) = mpsc::channel(QUEUE);
        let patience = 2 * store.write_deadline();
        tokio::spawn(async move { write(&*store, &cache, &written, waiting).await });
        Self { queue, patience }
    }

    /// Returns once the steps are durable and this process's cache has forgotten what they changed.
    pub async fn submit(&self, steps: Arc<[Step]>, whole: bool) -> Result<Outcomes, Error> {
        let stopped = || Error::Unavailable("the writer has stopped".into());
        let deadline = Instant::now() + self.patience;
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(20));
        loop {
            let (reply, outcomes) = oneshot::channel();
            let request = Request { steps: steps.clone(), whole };
            self.queue.send(Waiting { request, reply }).await.map_err(|_| stopped())?;
            match outcomes.await.map_err(|_| stopped())? {
                Err(Error::Contended) if Instant::now() < deadline => backoff.wait().await,
                outcomes => return outcomes,
            }
        }
    }
}

/// Starts a commit whenever none is running. A second may run beside it, if it is worth that and they share nothing.
async fn write(store: &dyn Store, cache: &Cache, written: &Notify, mut queue: mpsc::Receiver<Waiting>) {
    let run = async |mut group: Vec<Waiting>, batch: Arc<Batch>| {
        commit(store, cache, &mut group, batch.clone()).await;
        while !group.is_empty() {
            let rest = batch_of(&group);
            commit(store, cache, &mut group, rest).await;
        }
        written.notify_one();
        batch
    };
    let (mut commits, mut running) = (FuturesUnordered::new(), Vec::<Arc<Batch>>::new());
    let mut next = Group::default();
    loop {
        let enough = match &running[..] {
            [] => Some(1),
            [only] => store.overlap(only),
            _ => None,
        };
        if enough.is_some_and(|enough| next.steps >= enough) {
            while next.steps < BATCH_OPERATIONS
                && let Ok(waiting) = queue.try_recv()
            {
                next.add(waiting);
            }
            let batch = batch_of(&next.requests);
            if running.iter().all(|other| batch.is_apart_from(other)) {
                running.push(batch.clone());
                commits.push(run(std::mem::take(&mut next).requests, batch));
                continue;
            }
        }
        tokio::select! {
            Some(waiting) = queue.recv(), if enough.is_some_and(|enough| next.steps < enough) => next.add(waiting),
            Some(done) = commits.next() => running.retain(|batch| !Arc::ptr_eq(batch, &done)),
            else => return,
        }
    }
}

fn batch_of(group: &[Waiting]) -> Arc<Batch> {
    Arc::new(Batch::new(group.iter().map(|waiting| waiting.request.clone()).collect()))
}

/// Commits a group and answers it. Leaves those that were held up only by the others.
async fn commit(store: &dyn Store, cache: &Cache, group: &mut Vec<Waiting>, batch: Arc<Batch>) {
    let started = Instant::now();
    match store.commit(batch).await {
        Ok(Commit::Done(decision)) => {
            cache.forget(&decision.notices);
            metrics::histogram!("platform_feed_commit_seconds").record(started.elapsed());
            metrics::counter!("platform_feed_changes_total").increment(decision.notices.len() as u64);
            group.drain(..).zip(decision.outcomes).for_each(|(waiting, outcomes)| waiting.answer(Ok(outcomes)));
        }
        Ok(Commit::Contended(subjects)) => {
            let subjects: HashSet<_> = subjects.iter().collect();
            let held =
                |waiting: &mut Waiting| waiting.request.steps.iter().any(|step| subjects.contains(&step.subject));
            group.extract_if(.., held).for_each(|waiting| waiting.answer(Err(Error::Contended)));
        }
        Err(error) => {
            let error = Error::from(error);
            group.drain(..).for_each(|waiting| waiting.answer(Err(error.clone())));
        }
    }
}

impl Group {
    fn add(&mut self, waiting: Waiting) {
        // An empty request needs an answer too.
        self.steps += waiting.request.steps.len().max(1);
        self.requests.push(waiting);
    }
}

impl Waiting {
    fn answer(self, outcomes: Result<Outcomes, Error>) {
        let _the_caller_may_be_gone = self.reply.send(outcomes);
    }
}
