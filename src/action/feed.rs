//! The `feed` action: messages become operations.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tokio_util::sync::CancellationToken;

use super::{
    Failure, Message, Verdict,
    template::{Expression, Template},
};
use crate::{
    feed::{Feed, Origin},
    model::{Invalid, Operation, to_json},
    runtime::Backoff,
};

/// How a message becomes operations.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Json")]
pub enum Mapping {
    /// `feed = true`: it is one already.
    Itself,
    Rules(Vec<Rule>),
}

#[derive(Debug, Clone)]
pub struct Rule {
    when: Option<Expression>,
    verb: String,
    body: Template,
}

impl TryFrom<Json> for Mapping {
    type Error = Invalid;

    fn try_from(json: Json) -> Result<Self, Invalid> {
        match json {
            Json::Bool(true) => Ok(Self::Itself),
            Json::Array(rules) => rules.into_iter().map(Rule::new).collect::<Result<_, _>>().map(Self::Rules),
            rule => Ok(Self::Rules(vec![Rule::new(rule)?])),
        }
    }
}

impl Rule {
    fn new(json: Json) -> Result<Self, Invalid> {
        let shape = || {
            Invalid(
                "`feed` is true, or tables that each have one operation, such as `event`, and may have `when`".into(),
            )
        };
        let Json::Object(mut fields) = json else { return Err(shape()) };
        let when = fields
            .remove("when")
            .map(|when| when.as_str().map_or_else(|| when.to_string(), String::from).try_into())
            .transpose()?;
        let Ok([(verb, body)]) = <[_; 1]>::try_from(Vec::from_iter(fields)) else { return Err(shape()) };
        if let Json::Object(given) = &body {
            // The model knows its own fields, so it is asked about each, with no value yet.
            for field in given.keys() {
                match Operation::parse(to_json(&serde_json::json!({ &verb: { field: null } })).as_bytes()) {
                    Err(Invalid(cause)) if cause.contains("unknown ") => {
                        return Err(Invalid(cause[cause.find("unknown ").unwrap_or(0)..].into()));
                    }
                    _ => {}
                }
            }
            if verb == "event" && !given.contains_key("key") {
                return Err(Invalid("an event needs a `key` here, because a message may be delivered twice".into()));
            }
        }
        Ok(Self { when, verb, body: body.try_into()? })
    }

    fn apply(&self, message: &Message) -> Result<Option<Operation>, Invalid> {
        if !self.when.as_ref().map_or(Ok(true), |when| when.holds(message))? {
            return Ok(None);
        }
        let mut body = self.body.render(message.context()?)?;
        let names = body
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(field, _)| !["data", "location"].contains(&field.as_str()));
        names.for_each(|(_, value)| spell_ids(value));
        Operation::parse(to_json(&Map::from_iter([(self.verb.clone(), body)])).as_bytes()).map(Some)
    }
}

/// Where a key belongs, the id 42 means "42".
fn spell_ids(value: &mut Json) {
    match value {
        Json::Number(id) if !id.is_f64() => *value = id.to_string().into(),
        Json::Array(items) => items.iter_mut().for_each(spell_ids),
        Json::Object(fields) => fields.values_mut().for_each(spell_ids),
        _ => {}
    }
}

impl Mapping {
    fn operations(&self, message: &Message) -> Result<Vec<Operation>, Failure> {
        let Self::Rules(rules) = self else { return Ok(vec![message.payload::<Operation>()?.with_stable_key()]) };
        let operations = rules.iter().filter_map(|rule| rule.apply(message).transpose());
        Ok(operations.map(|operation| operation.map(Operation::with_stable_key)).collect::<Result<_, _>>()?)
    }

    /// Applies all of `messages` in order, in one commit. While the store is down it waits, unless it is stopped.
    pub(super) async fn perform(
        &self,
        feed: &Feed,
        messages: &[Arc<Message>],
        stop: &CancellationToken,
    ) -> Option<Vec<Verdict>> {
        let mut backoff = Backoff::reconnect();
        loop {
            let mut operations = Vec::new();
            let mut take = |message: &Message, own: Vec<_>| {
                let (count, origin) = (own.len(), Origin { relayed: message.relayed, trace: message.span.parent() });
                operations.extend(own.into_iter().map(|operation| (operation, origin.clone())));
                count
            };
            let counts: Vec<_> =
                messages.iter().map(|message| self.operations(message).map(|own| take(message, own))).collect();
            match feed.apply_each(operations).await {
                Ok(outcomes) => {
                    let mut outcomes = outcomes.into_iter();
                    let mut refusal = |count| outcomes.by_ref().take(count).filter_map(Result::err).last();
                    return Some(
                        counts
                            .into_iter()
                            .map(|count| refusal(count?).map_or(Ok(()), |cause| Err(cause.into())))
                            .collect(),
                    );
                }
                Err(error) if backoff.is_fresh() => tracing::warn!(%error, "messages are waiting for the feed store"),
                Err(_) => {}
            }
            stop.run_until_cancelled(backoff.wait()).await?;
        }
    }
}
