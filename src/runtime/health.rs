//! Readiness: the process is ready while none of its checks is failing.
//!
//! A check logs when its state changes and is silent otherwise, so a loop may report every attempt.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use parking_lot::Mutex;

const STARTING: &str = "starting";

/// The failing checks of a process, each with its cause.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<String, String>>>);

impl Health {
    /// Not ready until [`Health::started`], for a process that serves its health before its role has added any check.
    pub fn starting() -> Self {
        let health = Self::default();
        health.check(STARTING);
        health
    }

    /// The role has added its checks.
    pub fn started(&self) {
        self.0.lock().remove(STARTING);
    }

    /// Adds a check, which fails until it first passes.
    pub fn check(&self, name: impl Into<String>) -> Check {
        let name = name.into();
        self.0.lock().insert(name.clone(), STARTING.into());
        Check { health: self.clone(), name }
    }

    /// The names of the checks that are failing. Their causes are in the log, which needs no token to be kept private.
    pub fn failing(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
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
        if self.health.0.lock().remove(&self.name).is_some_and(|cause| cause != STARTING) {
            tracing::info!(check = self.name, "working again");
        }
    }

    /// It does not work.
    pub fn fail(&self, cause: impl Display) {
        let cause = format!("{cause:#}");
        let before = self.health.0.lock().insert(self.name.clone(), cause.clone());
        if before.is_none_or(|before| before == STARTING) {
            tracing::error!(check = self.name, cause, "not working; trying again until it does");
        }
    }

    /// Passes or fails with `result`, and gives its value.
    pub fn report<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.inspect(|_| self.pass()).map_err(|cause| self.fail(cause)).ok()
    }
}
