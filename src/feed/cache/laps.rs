//! Tells a cache that is short of room from one that is only full, by how soon eviction comes round again.

use std::time::{Duration, Instant};

/// If eviction goes through every item in less than this, it is dropping some that are in use.
const SHORTEST_LAP: Duration = Duration::from_secs(60);
/// How long that is remembered.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Laps {
    /// When the lap in hand began, and the items that are left of it.
    lap: Option<(Instant, usize)>,
    last_short: Option<Instant>,
}

impl Laps {
    /// Notes that eviction has looked at one item, of `items`.
    pub fn step(&mut self, items: usize) {
        let (began, left) = self.lap.get_or_insert_with(|| (Instant::now(), items));
        *left = left.saturating_sub(1);
        if *left == 0 {
            self.last_short = (began.elapsed() < SHORTEST_LAP).then(Instant::now).or(self.last_short);
            self.lap = None;
        }
    }

    pub fn is_short_of_room(&self) -> bool {
        self.last_short.is_some_and(|when| when.elapsed() < MEMORY)
    }
}
