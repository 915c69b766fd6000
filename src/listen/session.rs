//! Consumes one queue for the life of one channel.
//!
//! Everything in progress belongs to the session and is dropped with it, so no result outlives its delivery tag.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures::StreamExt;
use lapin::{Channel, Consumer, ErrorKind, message::Delivery};
use tokio::{task::JoinSet, time::Instant};

use super::{
    acks::Acks,
    subscriber::{Job, Link, Subscriber},
};
use crate::{
    action::{Failure, Message},
    amqp::{RELAYED, Received},
    runtime::{
        Check,
        trace::{self, Span},
    },
};

/// How long a finished delivery may wait for others to share its acknowledgement.
const LINGER: Duration = Duration::from_millis(2);

/// A subscriber's index, and the key whose jobs run in order.
type Lane = (usize, String);

pub struct Session<'a> {
    subscribers: &'a [Arc<Subscriber>],
    link: Arc<Link>,
    acks: Acks,
    /// For each lane that is running, the jobs that wait behind.
    lanes: HashMap<Lane, VecDeque<Job>>,
    /// Each gives its lane, and its jobs if they are finished.
    running: JoinSet<(Option<Lane>, Option<Vec<Job>>)>,
}

impl<'a> Session<'a> {
    pub fn new(subscribers: &'a [Arc<Subscriber>], link: Link) -> Self {
        Self {
            subscribers,
            link: Arc::new(link),
            acks: Acks::default(),
            lanes: HashMap::default(),
            running: JoinSet::new(),
        }
    }

    /// Returns after a stop, once the attempts in hand are finished and acknowledged.
    pub async fn run(
        mut self,
        channel: &Channel,
        mut deliveries: Consumer,
        prefetch: u16,
        check: &Check,
    ) -> Result<()> {
        let stop = self.link.stop.clone();
        let (mut stopping, mut stopped) = (false, std::pin::pin!(stop.cancelled()));
        let (mut lingering, mut linger) = (false, std::pin::pin!(tokio::time::sleep(LINGER)));
        // The consumer is not cancelled on a stop: the broker would start another while these still run, out of order.
        while !(stopping && self.running.is_empty()) {
            let mut due = false;
            tokio::select! {
                biased;
                () = &mut stopped, if !stopping => stopping = true,
                Some(ended) = self.running.join_next() => self.ended(ended?),
                delivery = deliveries.next(), if !stopping => {
                    let delivery = delivery.context("the broker cancelled the consumer; its queue may have been deleted")?;
                    self.receive(delivery.map_err(explain)?);
                }
                () = &mut linger, if lingering => due = true,
            }
            if due || self.acks.finished() > usize::from(prefetch / 4) {
                check.within(Duration::from_secs(600), self.acks.flush(channel)).await?;
                lingering = false;
            } else if !lingering && self.acks.finished() > 0 {
                linger.as_mut().reset(Instant::now() + LINGER);
                lingering = true;
            }
        }
        self.acks.flush(channel).await?;
        Ok(self.link.connection.close(200, "".into()).await?)
    }

    fn receive(&mut self, delivery: Delivery) {
        let (tag, received) = (delivery.delivery_tag, Arc::new(Received::from(delivery)));
        let mut message = Message::new(received.id().into(), received.routing_key.clone(), received.body.clone());
        message.headers = received.headers();
        message.relayed =
            message.headers.get(RELAYED).is_some_and(|exchange| exchange == self.subscribers[0].home.as_str());
        let parent = message.headers.get(trace::HEADER).and_then(|parent| parent.as_str());
        message.span = Span::start(
            "process",
            trace::Kind::Consumer,
            parent,
            ("messaging.destination.name", &received.routing_key),
        );
        let message = Arc::new(message);
        let job = || Job { tag, received: received.clone(), message: message.clone(), doomed: None };

        let (mut takers, mut jobs) = (0, 0);
        for (index, subscriber) in
            self.subscribers.iter().enumerate().filter(|(_, subscriber)| subscriber.takes(&received))
        {
            takers += 1;
            let mut job = job();
            let Some(key) = subscriber.admit(&mut job) else { continue };
            jobs += 1;
            let lane = key.map(|key| (index, key));
            match lane.as_ref().and_then(|lane| self.lanes.get_mut(lane)) {
                Some(waiting) => waiting.push_back(job),
                None => {
                    self.lanes.extend(lane.clone().map(|lane| (lane, VecDeque::new())));
                    self.start(index, lane, vec![job]);
                }
            }
        }
        // In a queue of our own, only a binding that the settings no longer have brings such a message.
        if takers == 0 && self.subscribers[0].queues.adopted {
            jobs += 1;
            self.start(
                0,
                None,
                vec![Job { doomed: Some(Failure::permanent("no subscriber of this queue takes it")), ..job() }],
            );
        } else if takers == 0 {
            metrics::counter!("platform_listen_unmatched_total").increment(1);
        }
        self.acks.open(tag, jobs);
    }

    fn start(&mut self, index: usize, lane: Option<Lane>, jobs: Vec<Job>) {
        let (subscriber, link) = (self.subscribers[index].clone(), self.link.clone());
        self.running.spawn(async move { (lane, subscriber.run(&jobs, &link).await.map(|()| jobs)) });
    }

    fn ended(&mut self, (lane, jobs): (Option<Lane>, Option<Vec<Job>>)) {
        let Some(jobs) = jobs else { return };
        jobs.iter().for_each(|job| self.acks.finish(job.tag));
        let Some((lane, waiting)) = lane.and_then(|lane| self.lanes.get_mut(&lane).map(|waiting| (lane, waiting)))
        else {
            return;
        };
        let next: Vec<_> = waiting.drain(..waiting.len().min(self.subscribers[lane.0].action.appetite())).collect();
        if next.is_empty() {
            self.lanes.remove(&lane);
        } else {
            self.start(lane.0, Some(lane), next);
        }
    }
}

fn explain(error: lapin::Error) -> anyhow::Error {
    if matches!(error.kind(), ErrorKind::ParsingError(_)) {
        return anyhow::anyhow!(
            "a message has a property or a header's name that is not UTF-8, and blocks the queue; take it off with another client"
        );
    }
    error.into()
}
