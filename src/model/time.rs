//! Instants, to the microsecond.

use std::{
    fmt,
    str::FromStr,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Invalid;

/// An instant, written in RFC 3339 and kept to the microsecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(i64);

impl Time {
    /// Before every time that can be written.
    pub const MIN: Self = Self(i64::MIN);
    /// After every time that can be written.
    pub const MAX: Self = Self(i64::MAX);

    /// The present, and later than every earlier call in this process.
    pub fn now() -> Self {
        static LAST: AtomicI64 = AtomicI64::new(0);
        LAST.fetch_max(Timestamp::now().as_microsecond(), Relaxed);
        Self(LAST.fetch_add(1, Relaxed))
    }

    /// From microseconds since 1970.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// The same for a number from outside, which may be a time that cannot be written.
    pub fn checked(micros: i64) -> Result<Self, Invalid> {
        let time = Timestamp::from_microsecond(micros);
        time.map(|_| Self(micros)).map_err(|_| Invalid(format!("{micros} microseconds since 1970 is not a time")))
    }

    /// Refuses a range whose ends were given the wrong way round.
    pub fn in_order(since: Option<Self>, until: Option<Self>) -> Result<(), Invalid> {
        let reversed = since.zip(until).filter(|(since, until)| since > until);
        reversed.map_or(Ok(()), |(since, until)| Err(Invalid(format!("since ({since}) is later than until ({until})"))))
    }

    /// Microseconds since 1970.
    pub const fn micros(self) -> i64 {
        self.0
    }
}

impl FromStr for Time {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = text.parse::<Timestamp>();
        parsed.map(|time| Self(time.as_microsecond())).map_err(|_| Invalid(format!("{text:.64} is not {EXPECTED}")))
    }
}

const EXPECTED: &str = "an RFC 3339 time with a zone, such as 2010-07-22T18:12:30Z";

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nearest = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_microsecond(self.0).unwrap_or(nearest).fmt(formatter)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Time;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(EXPECTED)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}
