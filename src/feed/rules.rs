//! The rules of writing, as a pure function from stored state and steps to changes.
//!
//! A store locks and reads what a [`Batch`] names, calls [`Batch::decide`], and writes the result.

use std::sync::Arc;

use foldhash::{HashMap, HashSet, fast::RandomState};
use itertools::Itertools;

use super::{
    list::{Family, List},
    record::{Change, Job, Notice, Origin, Record, Stored, Subject, lists},
};
use crate::model::{Delete, Event, Invalid, Key, Mark, Operation, Position, Subscription, Time, limits::SUBSCRIPTIONS};

/// How far ahead the clock of whoever dates an event may be.
const SKEW_MICROS: i64 = 60_000_000;

/// One thing to do to one subject.
#[derive(Debug)]
pub(super) struct Step {
    pub subject: Subject,
    pub verb: Verb,
    pub origin: Origin,
    /// Its subject's key was made up for it.
    is_generated: bool,
}

#[derive(Debug)]
pub(super) enum Verb {
    Put(Arc<Record>),
    Delete {
        cascade: bool,
    },
    /// Deletes a job's own target, in case a crash came between storing the job and deleting it.
    Expire(Time),
    /// Takes a job's target away from an event or subscription, which goes too unless it has another place.
    Detach(Arc<Job>),
}

impl Step {
    pub fn new(subject: Subject, verb: Verb) -> Self {
        Self { subject, verb, origin: Origin::default(), is_generated: false }
    }

    pub fn of(operation: Operation, origin: Origin) -> Self {
        let is_generated = matches!(&operation, Operation::Event(event) if event.key.is_none());
        let put = |record: Record| (record.subject(), Verb::Put(Arc::new(record)));
        let (subject, verb) = match operation {
            Operation::Event(mut event) => {
                event.key.get_or_insert_with(Key::generate);
                put(Record::Event(event))
            }
            Operation::Object(object) => put(Record::Object(object)),
            Operation::Subscribe(wanted) => put(Record::Subscription(wanted)),
            Operation::Mark(mark) => put(Record::Mark(mark)),
            Operation::Unsubscribe(ended) => {
                (Subject::Subscription(ended.timeline, ended.source), Verb::Delete { cascade: false })
            }
            Operation::DeleteEvent(Delete { key, cascade }) => (Subject::Event(key), Verb::Delete { cascade }),
            Operation::DeleteObject(Delete { key, cascade }) => (Subject::Object(key), Verb::Delete { cascade }),
            Operation::EraseTimeline(erased) => (Subject::Timeline(erased.timeline), Verb::Delete { cascade: true }),
        };
        Self { subject, verb, origin, is_generated }
    }
}

/// The steps of one caller.
#[derive(Clone)]
pub(super) struct Request {
    pub steps: Arc<[Step]>,
    /// A refused step undoes the others, and its outcome is the last.
    pub whole: bool,
}

/// What one operation did.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// How the subject changed.
    pub effect: Effect,
    /// Its state afterwards.
    pub record: Option<Arc<Record>>,
    pub(super) job: Option<Job>,
}

/// How an operation changed its subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It did not exist.
    Created,
    /// It was different.
    Replaced,
    /// It is gone.
    Deleted,
    /// It was already so.
    Unchanged,
}

pub(super) type Outcomes = Vec<Result<Outcome, Invalid>>;

/// The requests that share one commit.
pub struct Batch {
    requests: Vec<Request>,
    /// The records that the rules need, each once.
    pub subjects: Vec<Subject>,
    /// The lists whose lengths they need, each once.
    pub counted: Vec<List>,
}

/// What a commit writes, and what its callers are told.
pub struct Decision {
    /// At most one for each subject.
    pub changes: Vec<Change>,
    /// For the journal.
    pub notices: Vec<Notice>,
    pub(super) outcomes: Vec<Outcomes>,
}

impl Batch {
    pub(super) fn new(requests: Vec<Request>) -> Self {
        let steps = || requests.iter().flat_map(|request| request.steps.iter());
        let counted = steps().filter_map(|step| match (&step.subject, &step.verb) {
            (Subject::Subscription(timeline, _), Verb::Put(_)) => Some(Family::Subscriptions.of(timeline)),
            (Subject::Event(_), Verb::Put(_)) => None,
            (Subject::Event(key), _) => Some(Family::Subevents.of(key)),
            _ => None,
        });
        let subjects = steps().map(|step| &step.subject).unique_with_hasher(RandomState::default());
        Self { subjects: subjects.cloned().collect(), counted: counted.unique().collect(), requests }
    }

    /// The lists that the events which it writes belong in, as is known before anything is read.
    pub fn destinations(&self) -> impl Iterator<Item = List> {
        let events = self.steps().filter_map(|step| match &step.verb {
            Verb::Put(record) if let Record::Event(event) = &**record => Some(event),
            _ => None,
        });
        events.flat_map(|event| lists(event))
    }

    /// The subjects whose keys were generated, and which therefore have no record.
    pub fn generated(&self) -> impl Iterator<Item = &Subject> {
        self.steps().filter(|step| step.is_generated).map(|step| &step.subject)
    }

    /// Whether they have no subject in common, and neither adds to a list whose length the other needs.
    pub(super) fn is_apart_from(&self, other: &Self) -> bool {
        let subjects: HashSet<_> = self.subjects.iter().collect();
        !(other.subjects.iter().any(|subject| subjects.contains(subject))
            || self.counts_on(other)
            || other.counts_on(self))
    }

    fn counts_on(&self, other: &Self) -> bool {
        let counted: HashSet<_> = self.counted.iter().collect();
        let mut growing = other.counted.iter().cloned().chain(other.destinations().map(|list| list.part(None)));
        !counted.is_empty() && growing.any(|list| counted.contains(&list))
    }

    /// How many ticks of the store's clock the batch uses: one for each step.
    pub fn ticks(&self) -> i64 {
        self.requests.iter().map(|request| request.steps.len() as i64).sum()
    }

    /// Applies every step, given the `records` of the subjects and the `lengths` of the counted lists.
    pub fn decide(&self, records: Vec<Option<Stored>>, lengths: Vec<u64>, clock: Time) -> Decision {
        let mut ledger = Ledger {
            states: self.subjects.iter().zip(records.iter().cloned()).collect(),
            lengths: self.counted.iter().cloned().zip(lengths).collect(),
            clock,
        };
        let outcomes: Vec<Outcomes> = self.requests.iter().map(|request| ledger.apply(request)).collect();
        let jobs = outcomes.iter().flatten().flatten().filter_map(|outcome| outcome.job.clone()).map(|job| {
            let (subject, written) = (Subject::Job(job.id.clone()), job.older_than);
            Change::new(subject, None, Some(Stored { record: Arc::new(Record::Job(job)), written }))
        });
        let changed = self.subjects.iter().zip(records).filter_map(|(subject, before)| {
            let after = ledger.states.remove(subject).flatten();
            (before != after).then(|| Change::new(subject.clone(), before, after))
        });
        let changes: Vec<Change> = jobs.chain(changed).collect();
        let origins = self.origins();
        let notice =
            |change: &Change| change.notice(ledger.clock, origins.get(&change.subject).cloned().unwrap_or_default());
        Decision { notices: changes.iter().filter_map(notice).collect(), changes, outcomes }
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.requests.iter().flat_map(|request| request.steps.iter())
    }

    /// A subject has its latest trace, and counts as relayed only if every step on it does.
    fn origins(&self) -> HashMap<&Subject, Origin> {
        let mut origins = HashMap::default();
        if !self.steps().all(|step| step.origin.is_plain()) {
            for Step { subject, origin, .. } in self.steps() {
                let relayed = origin.relayed && origins.get(subject).is_none_or(|earlier: &Origin| earlier.relayed);
                origins.insert(subject, Origin { relayed, ..origin.clone() });
            }
        }
        origins
    }
}

/// The state as it stands between two steps.
struct Ledger<'a> {
    states: HashMap<&'a Subject, Option<Stored>>,
    lengths: HashMap<List, u64>,
    clock: Time,
}

impl<'a> Ledger<'a> {
    fn apply(&mut self, request: &'a Request) -> Outcomes {
        let mut outcomes = Vec::with_capacity(request.steps.len());
        let mut trail = Vec::with_capacity(request.steps.len());
        for step in request.steps.iter() {
            self.clock = Time::from_micros(self.clock.micros() + 1);
            let before = self.states[&step.subject].clone();
            match self.step(step, before.as_ref()) {
                Ok((after, cascade)) => {
                    let record = after.as_ref().map(|stored| stored.record.clone());
                    self.set(&step.subject, after);
                    let job = cascade.and_then(|older_than| self.job(&step.subject, older_than));
                    outcomes.push(Ok(Outcome { effect: effect(before.as_ref(), record.as_ref()), record, job }));
                    trail.push((&step.subject, before));
                }
                Err(refusal) if request.whole => {
                    trail.into_iter().rev().for_each(|(subject, before)| self.set(subject, before));
                    outcomes.iter_mut().flatten().for_each(|undone: &mut Outcome| undone.job = None);
                    outcomes.push(Err(refusal));
                    break;
                }
                Err(refusal) => outcomes.push(Err(refusal)),
            }
        }
        outcomes
    }

    /// The subject's next state and, if a cascade follows, the time that limits it.
    fn step(&self, step: &Step, before: Option<&Stored>) -> Result<(Option<Stored>, Option<Time>), Invalid> {
        let unchanged = || (before.cloned(), None);
        Ok(match (&step.verb, before) {
            (Verb::Put(record), _) => (Some(self.put(record, before)?), None),
            (Verb::Delete { cascade }, _) => (None, cascade.then_some(self.clock)),
            (Verb::Expire(older_than), Some(stored)) if stored.written < *older_than => (None, None),
            (Verb::Detach(job), Some(stored)) if stored.written < job.older_than => match detach(stored, &job.target) {
                Some(kept) => (Some(kept), None),
                None => (None, matches!(step.subject, Subject::Event(_)).then_some(job.older_than)),
            },
            (Verb::Expire(_) | Verb::Detach(_), _) => unchanged(),
        })
    }

    /// Even a write that changes nothing moves `written`, or a cascade in progress would take it for the old one.
    fn put(&self, record: &Arc<Record>, before: Option<&Stored>) -> Result<Stored, Invalid> {
        let time = |given: Option<Time>| given.or_else(|| before?.record.time()).or_else(|| Some(Time::now()));
        let record = match &**record {
            Record::Event(event) if event.time.is_none() => {
                Arc::new(Record::Event(Box::new(Event { time: time(None), ..Event::clone(event) })))
            }
            Record::Subscription(wanted) => {
                let from_now = wanted.since.is_none() && !wanted.backfill;
                let since = if from_now { Some(Time::now()) } else { wanted.since };
                let record = Record::Subscription(Subscription {
                    since,
                    backfill: true,
                    time: time(wanted.time),
                    ..wanted.clone()
                });
                match before {
                    Some(Stored { record: kept, .. }) if from_now => match &**kept {
                        Record::Subscription(link) if wanted.backlink.is_some() => {
                            Arc::new(Record::Subscription(Subscription {
                                backlink: wanted.backlink.clone(),
                                ..link.clone()
                            }))
                        }
                        _ => kept.clone(),
                    },
                    None if self.lengths[&Family::Subscriptions.of(&wanted.timeline)] >= SUBSCRIPTIONS => {
                        let timeline = &wanted.timeline;
                        return Err(Invalid(format!(
                            "timeline {timeline} is at the limit of {SUBSCRIPTIONS} subscriptions"
                        )));
                    }
                    _ => Arc::new(record),
                }
            }
            Record::Mark(wanted) => {
                let old =
                    before.and_then(|stored| if let Record::Mark(old) = &*stored.record { Some(old) } else { None });
                let read = old.and_then(|old| old.read.clone()).max(wanted.read.clone()).map(no_later_than_now);
                let seen = old
                    .and_then(|old| old.seen.clone())
                    .max(wanted.seen.clone())
                    .map(no_later_than_now)
                    .max(read.clone());
                Arc::new(Record::Mark(Mark { timeline: wanted.timeline.clone(), seen, read }))
            }
            _ => record.clone(),
        };
        Ok(Stored { record, written: self.clock })
    }

    /// The job for a cascade, unless it is known to have nothing to do.
    fn job(&self, target: &Subject, older_than: Time) -> Option<Job> {
        let childless = matches!(target, Subject::Event(key) if self.lengths[&Family::Subevents.of(key)] == 0);
        (!childless).then(|| Job { id: Key::generate(), target: target.clone(), older_than })
    }

    fn set(&mut self, subject: &'a Subject, after: Option<Stored>) {
        self.count(after.as_ref(), 1);
        let before = self.states.insert(subject, after).flatten();
        self.count(before.as_ref(), -1);
    }

    fn count(&mut self, stored: Option<&Stored>, change: i64) {
        let (family, names) = match stored.map(|stored| &*stored.record) {
            Some(Record::Event(event)) => (Family::Subevents, &*event.parents),
            Some(Record::Subscription(link)) => (Family::Subscriptions, std::slice::from_ref(&link.timeline)),
            _ => return,
        };
        for name in names.iter().sorted_unstable().dedup() {
            if let Some(length) = self.lengths.get_mut(&family.of(name)) {
                *length = length.saturating_add_signed(change);
            }
        }
    }
}

/// A mark on an event that is dated far ahead would cover everything that arrives until then.
fn no_later_than_now(mark: Position) -> Position {
    let now = Time::now();
    if mark.time.micros() > now.micros() + SKEW_MICROS { Position { time: now, ..mark } } else { mark }
}

/// What is left of an event without `target`. It keeps `written`, so that a cascade from another parent still applies.
fn detach(stored: &Stored, target: &Subject) -> Option<Stored> {
    let kept = |event| Stored { record: Arc::new(Record::Event(Box::new(event))), written: stored.written };
    match (&*stored.record, target) {
        (Record::Event(event), Subject::Object(key)) if event.objects.objects().contains(key) => None,
        (Record::Event(event), Subject::Event(key)) if event.parents.contains(key) => {
            Some(Event { parents: event.parents.without(key), ..Event::clone(event) })
                .filter(|event| !event.parents.is_empty())
                .map(kept)
        }
        (Record::Event(event), Subject::Timeline(name))
            if event.timelines.contains(name) || event.subscribers.contains(name) =>
        {
            let event = Event {
                timelines: event.timelines.without(name),
                subscribers: event.subscribers.without(name),
                ..Event::clone(event)
            };
            [&event.timelines, &event.subscribers, &event.parents]
                .iter()
                .any(|places| !places.is_empty())
                .then(|| kept(event))
        }
        (Record::Subscription(_), Subject::Timeline(_)) => None,
        _ => Some(stored.clone()),
    }
}

fn effect(before: Option<&Stored>, after: Option<&Arc<Record>>) -> Effect {
    match (before.map(|stored| &stored.record), after) {
        (None, Some(_)) => Effect::Created,
        (Some(_), None) => Effect::Deleted,
        (before, after) if before == after => Effect::Unchanged,
        _ => Effect::Replaced,
    }
}
