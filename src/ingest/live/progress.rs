//! What a live source remembers between runs, and the budget that it keeps there.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::jetstream::Cursor;
use crate::{control::Hold, ingest::Settings, model::Time};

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

    /// Whether one more post may be read.
    pub async fn reserve(&mut self, progress: &Mutex<Progress>, hold: &Hold) -> Result<bool> {
        let limit = self.total.min(self.daily);
        if self.reserved > 0 || limit == u64::MAX {
            return Ok(true);
        }
        let (mut progress, today) = (progress.lock().await, Time::now().micros() / DAY_MICROS);
        let spent_today = if progress.spent_on.0 < today { 0 } else { progress.spent_on.1 };
        let left = self.total.saturating_sub(progress.spent).min(self.daily.saturating_sub(spent_today));
        let block = (limit / 100).clamp(1, 100).min(left);
        progress.spent += block;
        progress.spent_on = (today, spent_today + block);
        hold.save(&*progress).await?;
        self.reserved = block;
        Ok(block > 0)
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
