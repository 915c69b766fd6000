//! What a live source remembers between runs, and the budget that it keeps there.

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Ending, jetstream::Cursor};
use crate::{control::Hold, ingest::Settings, model::Time, runtime::Backoff};

const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub cursor: Option<Cursor>,
    /// When the connection was last known to be good.
    pub heard: Option<Time>,
    /// Posts that have been paid for, or may have been.
    spent: u64,
    /// The same on one day, counted in UTC from 1970.
    spent_on: (i64, u64),
}

impl Progress {
    /// Takes up what was saved. A store that has gone back in time does not give back what is known to be spent.
    pub fn resumed(self, saved: Option<Self>) -> Self {
        let Some(saved) = saved else { return self };
        Self { spent: saved.spent.max(self.spent), spent_on: saved.spent_on.max(self.spent_on), ..saved }
    }
}

/// Posts are written down as spent before they are read, a few at a time. So a crash can waste a few, and never
/// overspend.
pub struct Budget {
    total: u64,
    daily: u64,
    /// Written down, and not yet read.
    reserved: u64,
}

impl Budget {
    pub fn new(settings: &Settings) -> Self {
        let [total, daily] =
            [settings.max_posts, settings.max_posts_per_day].map(|limit| limit.map_or(u64::MAX, u64::from));
        Self { total, daily, reserved: 0 }
    }

    /// Makes sure that one more post may be read, or says why none may.
    pub async fn reserve(&mut self, progress: &Mutex<Progress>, hold: &Hold) -> Result<(), Ending> {
        let limit = self.total.min(self.daily);
        if self.reserved > 0 || limit == u64::MAX {
            return Ok(());
        }
        let (mut progress, today) = (progress.lock().await, Time::now().micros() / DAY_MICROS);
        let spent_today = if progress.spent_on.0 < today { 0 } else { progress.spent_on.1 };
        let left = self.total.saturating_sub(progress.spent).min(self.daily.saturating_sub(spent_today));
        let block = (limit / 100).clamp(1, 100).min(left);
        progress.spent += block;
        progress.spent_on = (today, spent_today + block);
        self.reserved = block;
        let mut backoff = Backoff::reconnect();
        while block > 0 && hold.save(&*progress).await.is_err() {
            hold.stop().run_until_cancelled(backoff.wait()).await.ok_or(Ending::Stopped)?;
        }
        if block > 0 { Ok(()) } else { Err(Ending::Spent) }
    }

    pub fn spend(&mut self) {
        self.reserved = self.reserved.saturating_sub(1);
    }

    /// Gives back what was not read.
    pub fn refund(self, progress: &mut Progress) {
        progress.spent -= self.reserved;
        progress.spent_on.1 -= self.reserved;
    }
}
