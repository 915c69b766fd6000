//! The order of posts in a cell of the index.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use smol_str::SmolStr;

use crate::model::{Key, Time};

const SIGN: u64 = 1 << 63;

/// A time and then a key. Its text sorts as it does, so that a cursor among equal times is one seek in any index.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// When the post was made.
    pub time: Time,
    /// Its key. An empty one is below every post of that time.
    pub key: SmolStr,
}

impl Rank {
    /// That of the post with this key.
    pub fn new(time: Time, key: &str) -> Self {
        Self { time, key: key.into() }
    }

    /// Its key, if that is one that a post can have.
    pub(super) fn post(&self) -> Option<Key> {
        self.key.clone().try_into().ok()
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}{}", self.time.micros().cast_unsigned() ^ SIGN, self.key)
    }
}

impl FromStr for Rank {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (time, key) = text.split_at_checked(16).context("a rank is too short")?;
        Ok(Self::new(Time::from_micros((u64::from_str_radix(time, 16)? ^ SIGN).cast_signed()), key))
    }
}
