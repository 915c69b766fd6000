//! What an action is given, whichever role it came through.

use std::sync::OnceLock;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Failure;
use crate::model::{self, Invalid};

/// The headers of W3C Trace Context, which every action passes on.
const TRACE: [&str; 2] = ["traceparent", "tracestate"];

/// A JSON payload with what is known about it.
#[derive(Debug, Default)]
pub struct Message {
    /// The payload as it arrived.
    pub body: Bytes,
    /// The same for every attempt.
    pub id: String,
    /// Its routing key, or the name of the activity that made it.
    pub routing_key: String,
    /// The headers that its publisher set.
    pub headers: Map<String, Value>,
    /// More variables for templates.
    pub variables: minijinja::Value,
    context: OnceLock<Result<minijinja::Value, Invalid>>,
}

impl Message {
    /// A message with no headers.
    pub fn new(id: String, routing_key: String, body: Bytes) -> Self {
        Self { body, id, routing_key, ..Self::default() }
    }

    /// The payload as a `T`. If it is not one, no retry will help.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(self.parse()?)
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        let json = self.body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&self.body);
        model::parse(json).map_err(|cause| Invalid(format!("the payload is not the JSON expected: {cause}")))
    }

    /// The variables of templates. The payload is parsed for the first that needs it.
    pub(super) fn context(&self) -> Result<&minijinja::Value, Invalid> {
        let context = self.context.get_or_init(|| {
            Ok(minijinja::context! {
                payload => self.parse::<minijinja::Value>()?,
                routing_key => &self.routing_key,
                message_id => &self.id,
                headers => minijinja::value::Serde(&self.headers),
                ..self.variables.clone()
            })
        });
        context.as_ref().map_err(Clone::clone)
    }

    /// The trace headers that it has. One that could not be valid is left out, so that it cannot fail an action.
    pub(super) fn trace(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let headers = TRACE.into_iter().filter_map(|name| Some((name, self.headers.get(name)?.as_str()?)));
        headers.filter(|(_, value)| value.len() <= 512 && value.bytes().all(|byte| matches!(byte, b' '..=b'~')))
    }
}
