//! The answers that several routes share.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::problem::Problem;
use crate::{
    feed::{Effect, Feed, Record},
    model::Operation,
};

pub type Reply = Result<Response, Problem>;

/// JSON that is already text.
pub fn json(text: String) -> Reply {
    let mut response = Response::new(text.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

/// Applies a write and answers with what is now stored: 201 if it is new, or else 200.
pub async fn stored(feed: &Feed, operation: Operation) -> Reply {
    let outcome = feed.apply(vec![operation]).await?.outcomes.remove(0);
    let status = if outcome.effect == Effect::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok(match outcome.record.as_deref() {
        Some(Record::Event(event)) => (status, Json(event)).into_response(),
        Some(Record::Object(object)) => (status, Json(object)).into_response(),
        Some(Record::Subscription(subscription)) => (status, Json(subscription)).into_response(),
        Some(Record::Job(_) | Record::Mark(_)) | None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// 204 when a delete's cascade is done, and 202 while it goes on.
pub fn deleted(settled: bool) -> Reply {
    Ok(if settled { StatusCode::NO_CONTENT } else { StatusCode::ACCEPTED }.into_response())
}
