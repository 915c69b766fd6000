//! Keeps a first page from showing an event while an earlier one is still being written.
//!
//! Its reader would take the later one's position for `since` or for a mark, and never see the other. So a page that
//! starts past the horizon waits until that has moved on, and is then made again with nothing newer.

use std::{
    sync::atomic::{
        AtomicI64,
        Ordering::{Acquire, Release},
    },
    time::Duration,
};

use tokio::{sync::Notify, time::timeout};

use crate::model::{Key, Position, Time};

/// A page waits no longer than this, and not at all for an event that is dated further from the present.
const PATIENCE: Duration = Duration::from_millis(250);

/// The time before which every write that began has ended, and the cache has heard of it.
#[derive(Default)]
pub struct Horizon {
    micros: AtomicI64,
    moved: Notify,
    /// A page is waiting for the next read of the journal.
    pub wanted: Notify,
}

impl Horizon {
    pub fn time(&self) -> Time {
        Time::from_micros(self.micros.load(Acquire))
    }

    pub fn move_to(&self, time: Time) {
        self.micros.store(time.micros(), Release);
        self.moved.notify_waiters();
    }

    /// If a page that was begun at the horizon `then` could lack something below its `newest` event, this waits, and
    /// gives the cursor with which to make it again.
    pub async fn redo(&self, then: Time, newest: Option<Time>) -> Option<Position> {
        let is_recent = |time: &Time| u128::from(Time::now().micros().abs_diff(time.micros())) < PATIENCE.as_micros();
        let time = Time::from_micros(newest.filter(|time| *time >= then).filter(is_recent)?.micros() + 1);
        let _a_slow_write_is_not_waited_for = Box::pin(timeout(PATIENCE, self.passed(time))).await;
        Some(Position { time, key: Key::fixed("\0") })
    }

    async fn passed(&self, time: Time) {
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
