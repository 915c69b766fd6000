//! Keeps a first page from showing an event while an earlier one is still being written.
//!
//! Its reader would take the later one's position for `since` or for a mark, and never see the other. So a page that
//! starts past the horizon waits until that has moved on, and is then made again.

use std::{
    sync::atomic::{
        AtomicI64,
        Ordering::{Acquire, Release},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{sync::Notify, time::timeout};

use super::store::SLOW_WRITE;
use crate::model::{Key, Position, Time};

/// The least of all keys.
const FIRST_KEY: Key = Key::fixed("\0");

/// Every write that dates an event before this time has ended, and the cache has heard of it.
#[derive(Default)]
pub struct Horizon {
    micros: AtomicI64,
    moved: Notify,
    /// A page is waiting for the next read of the journal.
    pub wanted: Notify,
}

/// Something that is made of a list's events, and the time of the newest.
pub type Dated<T> = (T, Option<Time>);

impl Horizon {
    fn time(&self) -> Time {
        Time::from_micros(self.micros.load(Acquire))
    }

    pub fn move_to(&self, time: Time) {
        self.micros.store(time.micros(), Release);
        self.moved.notify_waiters();
    }

    /// What `make` makes of the newest events, or of those below the cursor that it is given, with no hole among them.
    pub async fn settled<T, F>(&self, mut make: impl FnMut(Option<Position>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Dated<T>>>,
    {
        let (began, mut awaited, mut cursor) = (Instant::now(), None, None);
        loop {
            let (horizon, is_last) = (self.time(), cursor.is_some());
            let (made, newest) = make(cursor.take()).await?;
            let unsettled = newest.filter(|newest| *newest >= horizon && !is_last);
            match (unsettled, awaited) {
                // The second try has no cursor either, since only then are its reads shared and cached.
                (Some(newest), None) if is_recent(newest, began.elapsed()) => {
                    let time = *awaited.insert(Time::from_micros(newest.micros() + 1));
                    let _the_journal_may_be_out_of_reach = Box::pin(timeout(SLOW_WRITE, self.reaches(time))).await;
                }
                (Some(_), Some(time)) => cursor = Some(Position { time, key: FIRST_KEY }),
                _ => return Ok(made),
            }
        }
    }

    async fn reaches(&self, time: Time) {
        loop {
            let moved = self.moved.notified();
            if self.time() >= time {
                return;
            }
            self.wanted.notify_one();
            moved.await;
        }
    }
}

/// Whether a write that is not slow could have given an event this time, during a read that `took` so long.
fn is_recent(time: Time, took: Duration) -> bool {
    Duration::from_micros(Time::now().micros().abs_diff(time.micros())) < SLOW_WRITE + took
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cursors with which a page is made, if it always starts `ahead` of the present and the horizon never moves.
    async fn cursors(ahead: i64) -> Vec<Option<Time>> {
        let (newest, mut cursors) = (Time::from_micros(Time::now().micros() + ahead), Vec::new());
        let make = |cursor: Option<Position>| {
            cursors.push(cursor.map(|cursor| Time::from_micros(cursor.time.micros() - newest.micros())));
            std::future::ready(Ok(((), Some(newest))))
        };
        Horizon::default().settled(make).await.unwrap();
        cursors
    }

    #[tokio::test]
    async fn only_a_recent_event_is_waited_for_and_not_for_ever() {
        assert_eq!(cursors(200_000).await, [None, None, Some(Time::from_micros(1))]);
        assert_eq!([cursors(-60_000_000).await, cursors(60_000_000).await], [[None], [None]]);
    }
}
