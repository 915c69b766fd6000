//! Points on the Earth.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use super::Invalid;

/// A point on the Earth, in degrees.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Location {
    #[schema(minimum = -90, maximum = 90)]
    lat: f64,
    #[schema(minimum = -180, maximum = 180)]
    lon: f64,
}

impl Location {
    /// Checks that the point is on the Earth.
    pub fn new(lat: f64, lon: f64) -> Result<Self, Invalid> {
        if lat.abs() <= 90.0 && lon.abs() <= 180.0 {
            return Ok(Self { lat, lon });
        }
        Err(Invalid(format!("lat {lat}, lon {lon} is not a place: lat is within ±90 and lon within ±180")))
    }

    /// A point that a device reported. One that has no fix reports [0, 0], which is no place.
    pub fn observed(lat: f64, lon: f64) -> Option<Self> {
        Self::new(lat, lon).ok().filter(|_| (lat, lon) != (0.0, 0.0))
    }

    /// Degrees north.
    pub fn lat(self) -> f64 {
        self.lat
    }

    /// Degrees east.
    pub fn lon(self) -> f64 {
        self.lon
    }
}

// A derive would also read a list, whose axis order would be a guess.
impl<'de> Deserialize<'de> for Location {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Degrees {
            lat: f64,
            lon: f64,
        }

        struct Fields;

        impl<'de> de::Visitor<'de> for Fields {
            type Value = Location;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object with `lat` and `lon`")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Location, A::Error> {
                let Degrees { lat, lon } = Degrees::deserialize(de::value::MapAccessDeserializer::new(fields))?;
                Location::new(lat, lon).map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_map(Fields)
    }
}
