//! Text from other programs.

use std::{fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, Serialize, de};

/// A string that may hold half of a surrogate pair, as services leave when they cut a text short.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Text<S = String>(pub S);

impl<'de, S: for<'a> From<&'a str>> Deserialize<'de> for Text<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy<S>(PhantomData<S>);

        impl<S: for<'a> From<&'a str>> de::Visitor<'_> for Lossy<S> {
            type Value = Text<S>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Text<S>, E> {
                Ok(Text(S::from(&String::from_utf8_lossy(bytes))))
            }
        }

        deserializer.deserialize_bytes(Lossy(PhantomData))
    }
}
