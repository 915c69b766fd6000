//! What every role needs in order to run as a service: telemetry, health, shutdown, back-off and connections.

mod backoff;
pub mod child;
mod health;
pub mod listener;
pub mod redis;
pub mod setting;
pub mod shutdown;
pub mod sqlite;
mod storage;
mod systemd;
pub mod telemetry;
pub mod trace;
pub mod web;

pub use backoff::Backoff;
pub use health::{Check, Health, Temporary};
pub use storage::{Environment, Storage};

/// What a caught panic said.
pub fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
