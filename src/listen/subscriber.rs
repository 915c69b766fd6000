//! What one subscriber does with a message, up to the point where it may be acknowledged.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use lapin::{Connection, types::ShortString};
use metrics::Counter;
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::sync::CancellationToken;

use super::Settings;
use crate::{
    action::{Action, Failure, Message, Tools},
    amqp::{self, Broker, Publisher, Queues, Received, Routed},
    runtime::Backoff,
};

pub struct Subscriber {
    pub settings: Settings,
    pub queues: Queues,
    pub exchange: ShortString,
    /// The application's own exchange.
    pub home: ShortString,
    pub action: Action,
    publisher: Publisher,
    turns: Semaphore,
    done: Counter,
    skipped: Counter,
    retried: Counter,
    parked: Counter,
}

/// One message for one subscriber.
pub struct Job {
    pub tag: u64,
    pub received: Arc<Received>,
    pub message: Arc<Message>,
    /// It has failed before any attempt.
    pub doomed: Option<Failure>,
}

/// What jobs use of the connection that they came on.
pub struct Link {
    pub connection: Connection,
    pub stop: CancellationToken,
}

impl Subscriber {
    pub fn new(name: &str, settings: &Settings, broker: &Broker, tools: &Tools, publisher: &Publisher) -> Result<Self> {
        let counter = |outcome: &'static str| metrics::counter!("platform_listen_messages_total", "subscriber" => name.to_owned(), "outcome" => outcome);
        Ok(Self {
            queues: settings.queues(broker, name)?,
            exchange: amqp::short(
                "the exchange's name",
                settings.exchange.as_deref().unwrap_or(broker.exchange.as_str()),
            )?,
            home: broker.exchange.clone(),
            action: settings.action.build(tools, settings.timeout())?,
            publisher: publisher.clone(),
            turns: Semaphore::new(settings.concurrency().into()),
            settings: settings.clone(),
            done: counter("done"),
            skipped: counter("skipped"),
            retried: counter("retried"),
            parked: counter("parked"),
        })
    }

    /// Whether the message is for this subscriber. One sent straight to the queue is for all that share it.
    pub fn takes(&self, message: &Received) -> bool {
        let bound =
            || self.settings.subscribes_to.all().iter().any(|pattern| amqp::matches(pattern, &message.routing_key));
        match &message.subscriber {
            Some(only) => *only == self.queues.subscriber,
            None => message.exchange.is_empty() || (message.exchange == self.exchange.as_str() && bound()),
        }
    }

    /// `None` if `when` rules the job out. Or else the key that orders it, if it has one.
    pub fn admit(&self, job: &mut Job) -> Option<Option<String>> {
        let Settings { when, order_by, .. } = &self.settings;
        let key = || {
            order_by
                .as_ref()
                .map_or(Ok(self.settings.is_ordered().then(String::new)), |key| key.text(&job.message).map(Some))
        };
        let wanted = when.as_ref().map_or(Ok(true), |when| when.holds(&job.message));
        match wanted.and_then(|wanted| wanted.then(key).transpose()) {
            Ok(Some(key)) => Some(key),
            Ok(None) => {
                self.skipped.increment(1);
                None
            }
            Err(cause) => {
                job.doomed = Some(cause.into());
                Some(None)
            }
        }
    }

    /// Sees each job through to success, a retry queue or parking. `None` means that it was stopped before that.
    pub async fn run(&self, jobs: &[Job], link: &Link) -> Option<()> {
        if let [job @ Job { doomed: Some(failure), .. }] = jobs {
            return Box::pin(self.hand_over(job, 1, failure, None, link)).await;
        }
        for (job, verdict) in jobs.iter().zip(self.attempt(jobs, link).await?) {
            match verdict {
                Ok(()) => self.done.increment(1),
                Err(failure) => Box::pin(self.recover(job, failure, link)).await?,
            }
        }
        Some(())
    }

    async fn attempt(&self, jobs: &[Job], link: &Link) -> Option<Vec<Result<(), Failure>>> {
        let _turn = self.turns.acquire().await.ok().filter(|_| !link.stop.is_cancelled())?;
        self.action.perform(&jobs.iter().map(|job| job.message.clone()).collect::<Vec<_>>(), &link.stop).await
    }

    async fn recover(&self, job: &Job, mut failure: Failure, link: &Link) -> Option<()> {
        let started = Instant::now();
        for attempt in job.received.attempts.saturating_add(1).. {
            let retry_after = failure.retry_after.filter(|_| attempt < self.settings.attempts());
            let delay = retry_after.map(|at_least| self.settings.delay(attempt, at_least));
            if !self.settings.is_ordered() {
                return self.hand_over(job, attempt, &failure, delay, link).await;
            }
            let Some(delay) = delay.filter(|delay| !self.settings.would_overstay(started.elapsed(), *delay)) else {
                return self.hand_over(job, attempt, &failure, None, link).await;
            };
            self.note(job, attempt, &failure, Some(delay));
            link.stop.run_until_cancelled(tokio::time::sleep(delay)).await?;
            let Some(Err(again)) = self.attempt(std::slice::from_ref(job), link).await?.pop() else { break };
            failure = again;
        }
        self.done.increment(1);
        Some(())
    }

    /// Puts a copy in the retry queue for `delay`, or parks it. It does not give up: the original is all there is.
    async fn hand_over(
        &self,
        job: &Job,
        attempt: u32,
        failure: &Failure,
        delay: Option<Duration>,
        link: &Link,
    ) -> Option<()> {
        let copy = job.received.forward(&self.queues.holding(delay), &self.queues.subscriber, attempt, &failure.reason);
        let mut backoff = Backoff::reconnect();
        let deliver = async {
            loop {
                let trouble = match self.publisher.send_patiently(copy.clone()).await {
                    Ok(Routed::Queued) => return,
                    Ok(Routed::Nowhere) => self.queues.declare_holding(&link.connection, delay).await.err(),
                    Err(error) => Some(error),
                };
                if let Some(error) = trouble.filter(|_| backoff.is_fresh()) {
                    tracing::warn!(subscriber = self.queues.subscriber, %error, "a failed message is held until it can be put aside");
                }
                backoff.wait().await;
            }
        };
        // A copy that is on its way gets a moment to be confirmed, or the original would be delivered again beside it.
        let give_up = async { (link.stop.cancelled().await, tokio::time::sleep(Duration::from_secs(2)).await) };
        tokio::select! {
            () = deliver => self.note(job, attempt, failure, delay),
            _ = give_up => return None,
        }
        Some(())
    }

    fn note(&self, job: &Job, attempt: u32, Failure { reason, .. }: &Failure, delay: Option<Duration>) {
        let (subscriber, id, reason) = (&self.queues.subscriber, &job.message.id, format!("{reason:.1000}"));
        if let Some(delay) = delay {
            self.retried.increment(1);
            tracing::info!(subscriber, id, attempt, reason, ?delay, "a message will be retried");
        } else {
            self.parked.increment(1);
            tracing::warn!(subscriber, id, attempt, reason, "a message is parked");
        }
    }
}
