//! Group commit: the requests that arrive during one commit share the next.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;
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

impl Writer {
    /// `written` is told of each commit.
    pub fn start(store: Arc<dyn Store>, cache: Arc<Cache>, written: Arc<Notify>) -> Self {
        let (queue, mut waiting) = mpsc::channel::<Waiting>(QUEUE);
        let patience = 2 * store.write_deadline();
        tokio::spawn(async move {
            while let Some(first) = waiting.recv().await {
                let mut steps = first.request.steps.len();
                let mut group = vec![first];
                while steps < BATCH_OPERATIONS
                    && let Ok(next) = waiting.try_recv()
                {
                    steps += next.request.steps.len();
                    group.push(next);
                }
                while !group.is_empty() {
                    group = commit(&*store, &cache, group).await;
                    written.notify_one();
                }
            }
        });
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

/// Commits a group and answers it. Returns those that were held up only by the others.
async fn commit(store: &dyn Store, cache: &Cache, mut group: Vec<Waiting>) -> Vec<Waiting> {
    let started = Instant::now();
    let batch = Arc::new(Batch::new(group.iter().map(|waiting| waiting.request.clone()).collect()));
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
    group
}

impl Waiting {
    fn answer(self, outcomes: Result<Outcomes, Error>) {
        let _the_caller_may_be_gone = self.reply.send(outcomes);
    }
}
