//! Merge on read: the newest positions across many lists, opening as few of them as it can.
//!
//! Each list is a lane with a head, an upper bound on its newest time. Lanes are opened best head first, and only while
//! one could still beat the best entry in hand. This module does no I/O: it says which lanes it lacks.

use std::{collections::BinaryHeap, sync::Arc};

use super::list::{Entry, List, Position, Scan};
use crate::model::Time;

/// Consecutive entries of a list, newest first.
#[derive(Clone)]
pub struct Run {
    /// The list's fingerprint.
    pub list: u64,
    pub positions: Arc<[Position]>,
    /// The list has nothing newer.
    pub is_top: bool,
    /// None of the entries that follow these is later than this. `Time::MIN` says that there are none.
    pub rest: Time,
}

impl Run {
    /// What a scan found.
    pub fn new(Scan { list, before, limit }: &Scan, entries: Vec<Entry>) -> Self {
        Self {
            list: list.fingerprint(),
            is_top: before.is_none(),
            rest: entries.get(limit - 1).map_or(Time::MIN, |last| last.position.time),
            positions: entries.into_iter().map(|entry| entry.position).collect(),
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
    /// The head is unknown, or is a bound that many lists share.
    pub is_vague: bool,
    pub run: Option<Run>,
}

impl Lane {
    pub fn unknown(list: List, since: Time) -> Self {
        Self { list, since, head: Time::MAX, is_vague: true, run: None }
    }

    pub fn set_run(&mut self, run: Run) {
        (self.head, self.is_vague, self.run) = (run.head(), false, Some(run));
    }

    /// Whether it may have something to show, and none of that is at hand.
    pub fn is_unread(&self) -> bool {
        self.run.is_none() && self.head > Time::MIN && self.head >= self.since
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

impl Gap {
    pub fn unread(lane: usize) -> Self {
        Self { lane, drained: false }
    }
}

/// The routes of the newest `wanted` positions older than `before`, or the lanes that are needed to tell.
pub fn merge(lanes: &(impl Lanes + ?Sized), before: Option<&Position>, wanted: usize) -> Result<Vec<Route>, Vec<Gap>> {
    let heads: Vec<_> = lanes.heads().zip(0..).collect();
    let mut closed = Closed { unsorted: heads.len(), heads, stride: wanted + 1 };
    // Each open lane's next position, then the lane and that position's place in its run. Its time goes first, which
    // settles nearly every comparison in place.
    let mut open = BinaryHeap::<(Time, &Position, u32, u32)>::with_capacity(wanted + 1);
    let (mut routes, mut gaps) = (Vec::<Route>::with_capacity(wanted), Vec::new());
    let mut found = 0;
    loop {
        let best = open.peek().map(|(_, position, ..)| *position);
        let last = routes.last().map(|route| &route.position);
        // Once the page is full, only more routes of its last event matter.
        let bar = if found < wanted { best } else { last };
        let (lane, index, drained) = match closed.best(lanes) {
            Some((head, lane)) if head > Time::MIN && bar.map_or(found < wanted, |bar| head >= bar.time) => {
                closed.heads.pop();
                let (run, since) = lanes.open(lane);
                if head < since {
                    continue;
                }
                let Some(run) = run else {
                    // A known head stands for an entry, which keeps this from asking for every lane that is missing.
                    found += usize::from(head < before.map_or(Time::MAX, |before| before.time));
                    gaps.push(Gap::unread(lane));
                    continue;
                };
                (lane, before.map_or(0, |before| run.positions.partition_point(|position| position >= before)), false)
            }
            _ if best.is_some() && (found < wanted || best == last) => {
                found += usize::from(best != last);
                let (_, position, lane, index) = open.pop().expect("there is a best position");
                let (lane, index) = (lane as usize, index as usize);
                let run = lanes.open(lane).0.expect("an open lane has a run");
                routes.push(Route { position: position.clone(), list: run.list });
                (lane, index + 1, true)
            }
            _ => {
                // A run may end above a stretch in which its list is known to have nothing.
                let end = last.filter(|_| found >= wanted).map_or(Time::MIN, |last| last.time);
                gaps.retain(|gap: &Gap| lanes.open(gap.lane).0.is_none_or(|run| run.rest >= end));
                return if gaps.is_empty() { Ok(routes) } else { Err(gaps) };
            }
        };
        let (Some(run), since) = lanes.open(lane) else { continue };
        match run.positions.get(index) {
            Some(next) if next.time >= since => open.push((next.time, next, lane as u32, index as u32)),
            None if run.rest > Time::MIN && run.rest >= since && (found < wanted || !drained) => {
                gaps.push(Gap { lane, drained })
            }
            _ => {}
        }
    }
}

/// The lanes that are not open yet. Only the best few are put in order, since a page seldom needs more.
struct Closed {
    /// Each head with its lane. The best are last.
    heads: Vec<(Time, usize)>,
    /// Those before this are in no order.
    unsorted: usize,
    stride: usize,
}

impl Closed {
    fn best(&mut self, lanes: &(impl Lanes + ?Sized)) -> Option<(Time, usize)> {
        if self.heads.len() == self.unsorted && self.unsorted > 0 {
            self.unsorted = self.unsorted.saturating_sub(self.stride);
            self.stride *= 2;
            self.heads.select_nth_unstable_by_key(self.unsorted, |(head, _)| *head);
            let best = &mut self.heads[self.unsorted..];
            best.sort_unstable_by_key(|(head, _)| *head);
            warm(best.iter().filter_map(|(_, lane)| lanes.open(*lane).0).map(|run| run.head().micros() as u8));
        }
        self.heads.last().copied()
    }
}

/// Reads memory that is about to be needed. A page's time is mostly the processor's cache misses, and in a tight loop
/// of independent reads they overlap.
pub fn warm(reads: impl Iterator<Item = u8>) {
    std::hint::black_box(reads.fold(0, u8::wrapping_add));
}

/// A byte from each of the first few cache lines of `text`, for [`warm`].
pub fn lines(text: &str) -> impl Iterator<Item = u8> {
    let bytes = &text.as_bytes()[..text.len().min(512)];
    bytes.chunks(64).map(|line| line[0]).chain(bytes.last().copied())
}
