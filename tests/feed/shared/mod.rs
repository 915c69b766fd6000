//! What every feed store promises.

mod cascades;
mod chronologic;
mod durability;
mod live;
mod notifications;
mod property;
mod timelines;
mod transfer;

use super::STORE;
