//! An activity's name with its arguments, in a canonical form.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::{self, Invalid, to_json};

/// Bytes in an instance's name and arguments, as JSON.
const ID_BYTES: usize = 8 * 1024;

/// One running of an activity. Two with the same name and arguments are the same instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Instance {
    /// The activity.
    pub name: String,
    /// Its positional arguments.
    #[serde(default)]
    pub args: Vec<Value>,
    /// Its keyword arguments.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub kwargs: Map<String, Value>,
}

impl Instance {
    /// An instance with these positional arguments.
    pub fn new(name: impl Into<String>, args: impl IntoIterator<Item = Value>) -> Self {
        Self { name: name.into(), args: args.into_iter().collect(), kwargs: Map::new() }
    }

    /// From words on a command line: `ARG` or `KEY=VALUE`.
    pub fn typed(name: &str, words: &[String]) -> Result<Self, Invalid> {
        let mut instance = Self::new(name, []);
        for word in words {
            match word.split_once('=').filter(|(key, _)| is_identifier(key)) {
                Some((key, _)) if instance.kwargs.contains_key(key) => {
                    return Err(Invalid(format!("{key} is given twice")));
                }
                Some((key, value)) => drop(instance.kwargs.insert(key.into(), typed(value))),
                None => instance.args.push(typed(word)),
            }
        }
        Ok(instance)
    }

    /// What it is stored under: `[name, args, kwargs]`, with keys in order and whole numbers without a point.
    pub fn id(&self) -> Result<String, Invalid> {
        let mut id = serde_json::json!([self.name, self.args, self.kwargs]);
        id.sort_all_objects();
        drop_points(&mut id);
        let id = to_json(&id);
        if id.len() > ID_BYTES {
            return Err(Invalid(format!("the arguments are over the limit of {} kB", ID_BYTES / 1024)));
        }
        // Nesting that is too deep to read back would store an instance that could never run.
        Self::from_id(&id).map(|_| id)
    }

    /// The reverse of [`Instance::id`].
    pub fn from_id(id: &str) -> Result<Self, Invalid> {
        model::parse(id.as_bytes())
    }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_numeric())
        && text.chars().all(|next| next.is_alphanumeric() || "_-".contains(next))
}

/// A word is JSON if it is quoted or bracketed, or if JSON would write it the same way. So `42` is a number, but
/// `007` and the version `1.10` are text.
fn typed(word: &str) -> Value {
    let json = serde_json::from_str::<Value>(word).ok();
    json.filter(|json| word.starts_with(['"', '[', '{']) || to_json(json) == word).unwrap_or_else(|| word.into())
}

fn drop_points(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_points),
        Value::Object(fields) => fields.values_mut().for_each(drop_points),
        _ => {}
    }
}

/// As it would be typed, though without the shell's quoting.
impl fmt::Display for Instance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |value: &Value| match value.as_str() {
            Some(text) if typed(text) == *value && !text.is_empty() && !text.contains([' ', '=']) => text.to_owned(),
            _ => value.to_string(),
        };
        formatter.write_str(&self.name)?;
        self.args.iter().try_for_each(|value| write!(formatter, " {}", word(value)))?;
        self.kwargs.iter().try_for_each(|(key, value)| write!(formatter, " {key}={}", word(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_words_and_json_name_the_same_instance() {
        let words =
            ["42", "007", "1.10", "\"42\"", "https://a/?b=c", "z=true", "a={\"y\": 1.0, \"x\": 2}"].map(String::from);
        let json = br#"{"name": "n", "kwargs": {"a": {"x": 2, "y": 1}, "z": true}, "args": [42.0, "007", "1.10", "42", "https://a/?b=c"]}"#;
        assert_eq!(Instance::typed("n", &words).unwrap().id(), model::parse::<Instance>(json).unwrap().id());
    }
}
