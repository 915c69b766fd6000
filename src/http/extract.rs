//! The parts of a request, with failures as problems.

use std::time::Duration;

use axum::{
    body::HttpBody,
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use futures::TryStreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::IntoParams;

use super::{
    Shared,
    problem::{Code, Problem},
};
use crate::{
    feed::{Filter, Paging},
    model::{self, Key, Position, limits::BODY_BYTES},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The keys in the path, percent-decoded.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Shared> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, app).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Code::InvalidRequest.because(rejection))
    }
}

/// The query. Its types refuse unknown fields: a misspelt `cascade=false` must not delete more than was meant.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Shared> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Code::InvalidRequest.because(rejection.body_text()))
    }
}

/// The query of a route that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// How many items, at most.
    #[param(minimum = 1, maximum = 1000, default = 20)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    #[param(format = "cursor")]
    pub cursor: Option<String>,
}

impl PageQuery {
    pub fn paging(&self) -> Result<Paging, Problem> {
        Ok(Paging::new(self.limit, self.cursor.as_deref())?)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// How many events, at most.
    #[param(minimum = 1, maximum = 1000, default = 20)]
    limit: Option<usize>,
    /// The `next` of the page before.
    #[param(format = "cursor")]
    cursor: Option<String>,
    /// Only events of this kind. A page may then be short, or empty, before the end.
    pub kind: Option<Key>,
    /// Only events that are newer than this `newest` of an earlier page.
    since: Option<Position>,
    /// On a timeline: also give its marks, and count the unseen and unread events.
    #[serde(default)]
    pub marks: bool,
    /// On sub-events, with a scoped token: the timeline on which the parent was seen. A token that names timelines by a
    /// prefix needs it when the parent's source has over 10,000 subscribers.
    pub timeline: Option<Key>,
}

impl EventsQuery {
    pub fn paging(&self) -> Result<Paging, Problem> {
        Ok(Paging::new(self.limit, self.cursor.as_deref())?
            .only(Filter { kind: self.kind.clone(), since: self.since.clone() }))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CascadeQuery {
    /// Whether what depends on it is deleted too.
    #[param(default = true)]
    pub cascade: Option<bool>,
}

/// A request's body, which counts against the write queue's memory for as long as this is held.
pub struct Body {
    pub bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl Body {
    /// Parses a JSON object, whatever the `Content-Type` says.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let json = self.bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&self.bytes);
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(Code::InvalidRequest.because("the body must be a JSON object"));
        }
        Ok(model::parse(json)?)
    }

    async fn read(body: axum::body::Body, app: &Shared) -> Result<Self, Problem> {
        let too_large = || Code::TooLarge.because(format!("the body is over the limit of {} MB", BODY_BYTES >> 20));
        if body.size_hint().lower() > BODY_BYTES as u64 {
            return Err(too_large());
        }
        let (mut chunks, mut body) = (body.into_data_stream(), Self { bytes: Vec::new(), room: None });
        // Room is taken as bytes arrive, so a client cannot hold it by only announcing them.
        while let Some(chunk) = chunks.try_next().await.map_err(|error| Code::InvalidRequest.because(error))? {
            if body.bytes.len() + chunk.len() > BODY_BYTES {
                return Err(too_large());
            }
            let room = app.queue.clone().try_acquire_many_owned(chunk.len() as u32);
            let mut room = room.map_err(|_| Code::Overloaded.because("the queue of writes is full"))?;
            body.room.take().into_iter().for_each(|held| room.merge(held));
            body.room = Some(room);
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

impl FromRequest<Shared> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Shared) -> Result<Self, Problem> {
        let read = tokio::time::timeout(BODY_TIMEOUT, Self::read(request.into_body(), app)).await;
        read.map_err(|_| Code::RequestTimeout.because(format!("the body took over {BODY_TIMEOUT:?} to arrive")))?
    }
}
