//! What an action is given, whichever role it came through.

use std::sync::OnceLock;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Failure;
use crate::{
    model::{self, Invalid},
    runtime::trace::Span,
};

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
    /// It is one of the relay's own, so the writes that it causes are not relayed.
    pub relayed: bool,
    /// The step of a trace that handling it is.
    pub span: Span,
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

    /// The headers of W3C Trace Context for what follows `span`. One that could not be valid is left out, so that it
    /// cannot fail an action.
    pub(super) fn trace(&self, span: &Span) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let state = self.headers.get("tracestate").and_then(Value::as_str);
        let state = state.filter(|state| state.len() <= 512 && state.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        let parent = span.parent().map(|parent| (crate::runtime::trace::HEADER, parent.to_string()));
        parent.into_iter().chain(state.map(|state| ("tracestate", state.into())))
    }
}
