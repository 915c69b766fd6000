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
        let mut scanner = Scanner::default();
        let length = raw.get().chars().filter(|&next| scanner.keeps(next)).map(char::len_utf8).sum::<usize>();
        if length > DATA_BYTES {
            return Err(Invalid(format!("data of {length} bytes is over the limit of {} kB", DATA_BYTES / 1024)));
        }
        if scanner.deepest > DATA_DEPTH {
            return Err(Invalid(format!("data is nested deeper than the limit of {DATA_DEPTH} levels")));
        }
        if length == raw.get().len() {
            return Ok(Self(raw.into()));
        }
        raw.get().chars().filter(|&next| scanner.keeps(next)).collect::<String>().parse()
    }
}

/// Walks valid JSON to find its depth and the white space between its values, which would break a JSON line.
#[derive(Default)]
struct Scanner {
    in_string: bool,
    escaped: bool,
    depth: usize,
    deepest: usize,
}

impl Scanner {
    fn keeps(&mut self, next: char) -> bool {
        match next {
            _ if self.escaped => self.escaped = false,
            '\\' => self.escaped = true,
            '"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            '{' | '[' => {
                self.depth += 1;
                self.deepest = self.deepest.max(self.depth);
            }
            '}' | ']' => self.depth -= 1,
            ' ' | '\t' | '\r' | '\n' => return false,
            _ => {}
        }
        true
    }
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
