//! Errors as `application/problem+json`, with the one table of their stable codes.

use std::{
    fmt::Display,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    control, feed,
    model::{Invalid, Time, to_json},
};

pub const MEDIA_TYPE: &str = "application/problem+json";

/// What went wrong, for programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    Unauthorized,
    TokenExpired,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    TooManySubscriptions,
    Duplicate,
    TooLarge,
    Overloaded,
    Backlogged,
    Unavailable,
}

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Self::InvalidRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized | Self::TokenExpired => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::TooManySubscriptions | Self::Duplicate => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Overloaded | Self::Backlogged | Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn because(self, detail: impl Display) -> Problem {
        // An error may quote the input, which can be megabytes long.
        let (status, detail) = (self.status(), format!("{:.1000}", detail.to_string()));
        Problem { title: title(status), status: status.as_u16(), code: self, detail, line: None }
    }
}

fn title(status: StatusCode) -> &'static str {
    status.canonical_reason().unwrap_or_default()
}

/// An error.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Problem {
    title: &'static str,
    status: u16,
    code: Code,
    /// What went wrong, for people.
    detail: String,
    /// The line of a batch that is at fault, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
}

impl Problem {
    pub fn at_line(self, line: u64) -> Self {
        Self { detail: format!("line {line}: {}", self.detail), line: Some(line), ..self }
    }

    /// For a store that failed. The cause names servers and files, so it goes to the log, at most once a second.
    pub fn unavailable(cause: impl Display) -> Self {
        static LOGGED: AtomicI64 = AtomicI64::new(0);
        let second = Time::now().micros() / 1_000_000;
        if LOGGED.swap(second, Relaxed) != second {
            tracing::warn!(cause = format!("{cause:#}"), "requests are failing");
        }
        Code::Unavailable.because("the store did not answer; the server's log has the cause")
    }

    /// It as a response, which also carries it for a layer that would answer otherwise.
    pub fn answer(mut self, status: StatusCode) -> Response {
        (self.status, self.title) = (status.as_u16(), title(status));
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], to_json(&self)).into_response();
        response.headers_mut().extend(match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response.extensions_mut().insert(self);
        response
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.code.status();
        self.answer(status)
    }
}

impl From<Invalid> for Problem {
    fn from(cause: Invalid) -> Self {
        Code::InvalidRequest.because(cause)
    }
}

impl From<feed::Error> for Problem {
    fn from(error: feed::Error) -> Self {
        match error {
            feed::Error::Refused { .. } => Code::TooManySubscriptions.because(error),
            feed::Error::Backlogged(_) => Code::Backlogged.because(error),
            feed::Error::Contended => Code::Overloaded.because(error),
            feed::Error::Unavailable(cause) => Self::unavailable(cause),
        }
    }
}

impl From<control::Error> for Problem {
    fn from(error: control::Error) -> Self {
        match error {
            control::Error::Invalid(cause) => cause.into(),
            control::Error::Unavailable(cause) => Self::unavailable(cause),
        }
    }
}
