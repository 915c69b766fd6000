//! The verbs that change a feed.

use super::{
    Error, Feed, Outcome,
    record::{Job, Origin, Record},
    rules::{Outcomes, Step},
};
use crate::model::{Delete, Event, Invalid, Key, Object, Operation, Subscription, Unsubscribe};

/// What a list of operations did.
#[derive(Debug)]
pub struct Applied {
    /// One for each operation.
    pub outcomes: Vec<Outcome>,
    /// Whether every cascade is done. One that is not goes on by itself, also after a crash.
    pub settled: bool,
}

impl Feed {
    /// Applies `operations` in order, or none of them if one is refused.
    pub async fn apply(&self, operations: Vec<Operation>) -> Result<Applied, Error> {
        let origin = Origin { relayed: false, trace: crate::runtime::trace::current() };
        let (outcomes, jobs) = self
            .submit(operations.into_iter().map(|operation| Step::of(operation, origin.clone())).collect(), true)
            .await?;
        let numbered = outcomes.into_iter().enumerate();
        let outcomes = numbered.map(|(index, outcome)| outcome.map_err(|cause| Error::Refused { index, cause }));
        let outcomes = outcomes.collect::<Result<_, _>>()?;
        let settled = jobs.is_empty()
            || matches!(tokio::time::timeout(self.0.cascade_wait, self.0.cascades.start(jobs)).await, Ok(Ok(Ok(()))));
        Ok(Applied { outcomes, settled })
    }

    /// Applies `operations` in order, skipping any that is refused, and waits for their cascades.
    pub async fn apply_each(
        &self,
        operations: Vec<(Operation, Origin)>,
    ) -> Result<Vec<Result<Outcome, Invalid>>, Error> {
        let (outcomes, jobs) = self
            .submit(operations.into_iter().map(|(operation, origin)| Step::of(operation, origin)).collect(), false)
            .await?;
        if !jobs.is_empty() {
            self.0.cascades.start(jobs).await.map_err(anyhow::Error::from)??;
        }
        Ok(outcomes)
    }

    async fn submit(&self, steps: std::sync::Arc<[Step]>, whole: bool) -> Result<(Outcomes, Vec<Job>), Error> {
        self.0.outbox.admit(&*self.0.loader.store, &steps).await?;
        let mut outcomes = self.0.writer.submit(steps, whole).await?;
        let jobs = outcomes.iter_mut().flatten().filter_map(|outcome| outcome.job.take()).collect();
        Ok((outcomes, jobs))
    }

    /// Creates or replaces an event, and returns it with its key and time.
    pub async fn publish(&self, event: Event) -> Result<Event, Error> {
        match self.apply(vec![event.into()]).await?.outcomes[0].record.as_deref() {
            Some(Record::Event(event)) => Ok(Event::clone(event)),
            _ => unreachable!("writing an event leaves an event"),
        }
    }

    /// Creates or replaces an object.
    pub async fn put_object(&self, object: Object) -> Result<(), Error> {
        self.apply(vec![Operation::Object(object)]).await.map(drop)
    }

    /// Creates or changes a subscription.
    pub async fn subscribe(&self, subscription: Subscription) -> Result<(), Error> {
        self.apply(vec![Operation::Subscribe(subscription)]).await.map(drop)
    }

    /// Ends a subscription, if there is one.
    pub async fn unsubscribe(&self, timeline: Key, source: Key) -> Result<(), Error> {
        self.apply(vec![Operation::Unsubscribe(Unsubscribe { timeline, source })]).await.map(drop)
    }

    /// Deletes an event, and says whether its cascade is done.
    pub async fn delete_event(&self, key: Key, cascade: bool) -> Result<bool, Error> {
        Ok(self.apply(vec![Operation::DeleteEvent(Delete { key, cascade })]).await?.settled)
    }

    /// Deletes an object, and says whether its cascade is done.
    pub async fn delete_object(&self, key: Key, cascade: bool) -> Result<bool, Error> {
        Ok(self.apply(vec![Operation::DeleteObject(Delete { key, cascade })]).await?.settled)
    }
}
