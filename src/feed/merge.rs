//! Merge on read: the newest positions across many lists, opening as few of them as it can.
//!
//! Each list is a lane with a head, an upper bound on its newest time. Lanes are opened best head first, and only while
//! one could still beat the best entry in hand. This module does no I/O: it says which lanes it lacks.

use std::{collections::BinaryHeap, sync::Arc};

use super::list::{Entry, List, Position};
use crate::model::Time;

/// Consecutive entries of a list, newest first.
#[derive(Clone)]
pub struct Run {
    /// The list's fingerprint.
    pub list: u64,
    pub positions: Arc<[Position]>,
    /// The list has nothing older.
    pub complete: bool,
}

impl Run {
    /// From a scan that asked for `limit` entries.
    pub fn new(list: &List, entries: Vec<Entry>, limit: usize) -> Self {
        let complete = entries.len() < limit;
        Self {
            list: list.fingerprint(),
            positions: entries.into_iter().map(|entry| entry.position).collect(),
            complete,
        }
    }

    /// The newest time, or `Time::MIN` for an empty run.
    pub fn head(&self) -> Time {
        self.positions.first().map_or(Time::MIN, |newest| newest.time)
    }
}

/// The lists of one merge.
pub trait Lanes {
    /// Each lane's head: `Time::MAX` if it is unknown, `Time::MIN` if the lane is empty.
    fn heads(&self) -> impl Iterator<Item = Time>;
    /// A lane's entries, if they are at hand, and the time before which they do not count.
    fn open(&self, lane: usize) -> (Option<&Run>, Time);
}

/// A lane that owns what it knows, so that it can wait for the store.
pub struct Lane {
    pub list: List,
    pub since: Time,
    pub head: Time,
    pub run: Option<Run>,
}

impl Lane {
    pub fn unknown(list: List, since: Time) -> Self {
        Self { list, since, head: Time::MAX, run: None }
    }
}

impl Lanes for [Lane] {
    fn heads(&self) -> impl Iterator<Item = Time> {
        self.iter().map(|lane| lane.head)
    }

    fn open(&self, lane: usize) -> (Option<&Run>, Time) {
        (self[lane].run.as_ref(), self[lane].since)
    }
}

/// One way in which an event reaches a page. The routes of one event come together.
pub struct Route {
    pub position: Position,
    /// The list's fingerprint.
    pub list: u64,
}

/// A lane that must be read from the store.
pub struct Gap {
    pub lane: usize,
    /// All of its run was used, so it may fill the rest of the page alone.
    pub drained: bool,
}

/// The routes of the newest `wanted` positions older than `before`, or the lanes that are needed to tell.
pub fn merge(lanes: &(impl Lanes + ?Sized), before: Option<&Position>, wanted: usize) -> Result<Vec<Route>, Vec<Gap>> {
    let mut closed: BinaryHeap<_> = lanes.heads().zip(0..).map(|(head, lane)| Head(head, lane)).collect();
    // Each open lane's next position, then the lane and that position's place in its run.
    let mut open = BinaryHeap::<(&Position, usize, usize)>::with_capacity(wanted + 1);
    let (mut routes, mut gaps) = (Vec::<Route>::with_capacity(wanted), Vec::new());
    let mut found = 0;
    loop {
        let best = open.peek().map(|(position, ..)| *position);
        let last = routes.last().map(|route| &route.position);
        // Once the page is full, only more routes of its last event matter.
        let bar = if found < wanted { best } else { last };
        let (lane, index, drained) = match closed.peek() {
            Some(&Head(head, lane)) if head > Time::MIN && bar.map_or(found < wanted, |bar| head >= bar.time) => {
                closed.pop();
                let Some(run) = lanes.open(lane).0 else {
                    // A known head stands for an entry, which keeps this from asking for every lane that is missing.
                    found += usize::from(head < before.map_or(Time::MAX, |before| before.time));
                    gaps.push(Gap { lane, drained: false });
                    continue;
                };
                (lane, before.map_or(0, |before| run.positions.partition_point(|position| position >= before)), false)
            }
            _ if best.is_some() && (found < wanted || best == last) => {
                found += usize::from(best != last);
                let (position, lane, index) = open.pop().expect("there is a best position");
                let run = lanes.open(lane).0.expect("an open lane has a run");
                routes.push(Route { position: position.clone(), list: run.list });
                (lane, index + 1, true)
            }
            _ => return if gaps.is_empty() { Ok(routes) } else { Err(gaps) },
        };
        let (Some(run), since) = lanes.open(lane) else { continue };
        match run.positions.get(index) {
            Some(next) if next.time >= since => open.push((next, lane, index)),
            None if !run.complete && (found < wanted || !drained) => gaps.push(Gap { lane, drained }),
            _ => {}
        }
    }
}

/// A closed lane, ordered by its head alone: breaking ties would slow the building of the heap.
struct Head(Time, usize);

impl Ord for Head {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Head {}
