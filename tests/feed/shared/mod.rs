//! What every feed store promises.

mod cascades;
mod durability;
mod property;
mod timelines;
mod transfer;

use super::STORE;
