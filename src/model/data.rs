//! The user's own JSON on an event or object.

use std::{str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Invalid,
    limits::{DATA_BYTES, DATA_DEPTH},
};

/// A JSON object, kept as text so that key order and numbers of any size come back as they were sent.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "Box<RawValue>")]
#[schema(value_type = Object)]
pub struct Data(Arc<RawValue>);

impl Data {
    /// From anything that serializes as a JSON object.
    pub fn new(value: &impl Serialize) -> Result<Self, Invalid> {
        serde_json::value::to_raw_value(value).map_err(|error| Invalid(error.to_string()))?.try_into()
    }

    /// The JSON text, on one line.
    pub fn json(&self) -> &str {
        self.0.get()
    }
}

impl TryFrom<Box<RawValue>> for Data {
    type Error = Invalid;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Invalid> {
        if !raw.get().starts_with('{') {
            return Err(Invalid("data must be a JSON object".into()));
        }
        let (compact, depth) = scan(raw.get());
        let length = compact.as_deref().unwrap_or(raw.get()).len();
        if length > DATA_BYTES {
            return Err(Invalid(format!("data of {length} bytes is over the limit of {} kB", DATA_BYTES / 1024)));
        }
        if depth > DATA_DEPTH {
            return Err(Invalid(format!("data is nested deeper than the limit of {DATA_DEPTH} levels")));
        }
        compact.map_or_else(|| Ok(Self(raw.into())), |compact| compact.parse())
    }
}

/// Gives valid JSON without the white space between its values, if it has any, and its depth. That space would break
/// a JSON line.
fn scan(json: &str) -> (Option<String>, usize) {
    let (mut compact, mut copied, mut at) = (None::<String>, 0, 0);
    let (mut depth, mut deepest) = (0, 0);
    while let Some(byte) = json.as_bytes().get(at) {
        at += 1;
        match byte {
            b'"' => at += string_length(&json.as_bytes()[at..]),
            b'{' | b'[' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b'}' | b']' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                compact.get_or_insert_default().push_str(&json[std::mem::replace(&mut copied, at)..at - 1]);
            }
            _ => {}
        }
    }
    (compact.map(|compact| compact + &json[copied..]), deepest)
}

/// How far it is to just past the first quote that is not escaped.
fn string_length(rest: &[u8]) -> usize {
    let backslashes = |end: usize| rest[..end].iter().rev().take_while(|byte| **byte == b'\\').count();
    memchr::memchr_iter(b'"', rest).find(|&quote| backslashes(quote) % 2 == 0).map_or(rest.len(), |quote| quote + 1)
}

impl FromStr for Data {
    type Err = Invalid;

    fn from_str(json: &str) -> Result<Self, Invalid> {
        super::parse(json.as_bytes())
    }
}

impl Default for Data {
    fn default() -> Self {
        "{}".parse().expect("an empty object is data")
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_white_space_between_values_is_dropped() {
        let data: Data =
            "{\r\n  \"z\": 123456789012345678901234567890.10,\n  \"a\": \"x \\\" [ y\\\\\" }".parse().unwrap();
        assert_eq!(data.json(), r#"{"z":123456789012345678901234567890.10,"a":"x \" [ y\\"}"#);
    }

    #[test]
    fn depth_is_limited_to_64_levels() {
        let nested = |levels| format!("{}1{}", "{\"a\":".repeat(levels), "}".repeat(levels)).parse::<Data>();
        assert!(nested(64).is_ok());
        assert!(nested(65).unwrap_err().0.contains("64 levels"));
    }
}
