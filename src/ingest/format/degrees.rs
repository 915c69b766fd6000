//! Degrees, which some formats write as strings.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

#[derive(Clone, Copy)]
pub struct Degrees(pub f64);

impl<'de> Deserialize<'de> for Degrees {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Number).map(Self)
    }
}

struct Number;

impl Visitor<'_> for Number {
    type Value = f64;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a number of degrees")
    }

    fn visit_f64<E: Error>(self, degrees: f64) -> Result<f64, E> {
        Ok(degrees)
    }

    fn visit_i64<E: Error>(self, degrees: i64) -> Result<f64, E> {
        Ok(degrees as f64)
    }

    fn visit_u64<E: Error>(self, degrees: u64) -> Result<f64, E> {
        Ok(degrees as f64)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<f64, E> {
        let degrees = text.trim().parse().ok().filter(|degrees: &f64| degrees.is_finite());
        degrees.ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}
