//! What every role needs in order to run as a service: telemetry, health, shutdown, back-off and connections.

mod backoff;
mod health;
pub mod listener;
pub mod redis;
pub mod setting;
pub mod shutdown;
pub mod sqlite;
mod storage;
pub mod telemetry;

pub use backoff::Backoff;
pub use health::{Check, Health};
pub use storage::{Environment, Storage};
