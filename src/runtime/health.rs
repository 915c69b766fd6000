//! Readiness: the process is ready while none of its checks is failing.
//!
//! A check logs when its state changes and is silent otherwise, so a loop may report every attempt.

use std::{collections::BTreeMap, fmt::Display, ops::Deref, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const STARTING: &str = "starting";

/// The failing checks of a process, each with its cause.
#[derive(Clone, Default)]
pub struct Health {
    failing: Arc<Mutex<BTreeMap<String, String>>>,
    /// When the loop of each check that is in the middle of a turn must have ended it.
    turns: Arc<Mutex<BTreeMap<String, Instant>>>,
}

impl Health {
    /// Not ready until [`Health::started`], for a process that serves its health before its role has added any check.
    pub fn starting() -> Self {
        let health = Self::default();
        health.check(STARTING);
        health
    }

    /// The role has added its checks.
    pub fn started(&self) {
        self.failing.lock().remove(STARTING);
    }

    /// Whether the role has added its checks.
    pub fn has_started(&self) -> bool {
        !self.failing.lock().contains_key(STARTING)
    }

    /// A check whose loop is stuck.
    pub fn overdue(&self) -> Option<String> {
        self.turns.lock().iter().find(|(_, due)| **due < Instant::now()).map(|(name, _)| name.clone())
    }

    /// Adds a check that passes until it fails, for work that may end before the process does.
    pub fn passing(&self, name: impl Into<String>) -> Temporary {
        Temporary(Check { health: self.clone(), name: name.into() })
    }

    /// Adds a check, which fails until it first passes.
    pub fn check(&self, name: impl Into<String>) -> Check {
        let name = name.into();
        self.failing.lock().insert(name.clone(), STARTING.into());
        Check { health: self.clone(), name }
    }

    /// The names of the checks that are failing. Their causes are in the log, which needs no token to be kept private.
    pub fn failing(&self) -> Vec<String> {
        self.failing.lock().keys().cloned().collect()
    }
}

/// One thing that readiness depends on.
#[derive(Clone)]
pub struct Check {
    health: Health,
    name: String,
}

impl Check {
    /// It works.
    pub fn pass(&self) {
        if self.health.failing.lock().remove(&self.name).is_some_and(|cause| cause != STARTING) {
            tracing::info!(check = self.name, "working again");
        }
    }

    /// It does not work.
    pub fn fail(&self, cause: impl Display) {
        let cause = format!("{cause:#}");
        let before = self.health.failing.lock().insert(self.name.clone(), cause.clone());
        if before.is_none_or(|before| before == STARTING) {
            tracing::error!(check = self.name, cause, "not working; trying again until it does");
        }
    }

    /// Runs one turn of the check's loop. If that takes over `limit`, the process counts as stuck.
    pub async fn within<T>(&self, limit: Duration, turn: impl Future<Output = T>) -> T {
        struct Turn<'a>(&'a Check);

        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                self.0.health.turns.lock().remove(&self.0.name);
            }
        }

        self.health.turns.lock().insert(self.name.clone(), Instant::now() + limit);
        let _turn = Turn(self);
        turn.await
    }

    /// Passes or fails with `result`, and gives its value.
    pub fn report<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.inspect(|_| self.pass()).map_err(|cause| self.fail(cause)).ok()
    }
}

/// A check that no longer counts once this is dropped.
pub struct Temporary(Check);

impl Deref for Temporary {
    type Target = Check;

    fn deref(&self) -> &Check {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.0.health.failing.lock().remove(&self.0.name);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_loop_is_overdue_only_while_its_turn_outlasts_the_limit() {
        let (health, seconds) = (Health::default(), Duration::from_secs);
        let turn = async {
            sleep(seconds(9)).await;
            assert_eq!(health.overdue(), None);
            sleep(seconds(2)).await;
            assert_eq!(health.overdue().as_deref(), Some("journal"));
        };
        health.check("journal").within(seconds(10), turn).await;
        assert_eq!(health.overdue(), None);
    }
}
