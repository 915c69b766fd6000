//! What every API request passes first: its token is checked, it is admitted or shed, and it is timed.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::Method,
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    Shared,
    problem::{Code, Problem},
};

/// The only routes that a scoped token may try. Their handlers check what it names.
const SCOPED: [&str; 2] = ["/v1/timelines/{name}", "/v1/events/{key}/subevents"];

pub async fn gate(State(app): State<Shared>, route: MatchedPath, mut request: Request, next: Next) -> Response {
    let (started, reads) = (Instant::now(), matches!(*request.method(), Method::GET | Method::HEAD));
    let response = match admit(&app, route.as_str(), reads, &mut request) {
        Ok(_place) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    let series = (route.as_str(), reads, response.status());
    app.timings.record(series, started.elapsed());
    response
}

fn admit<'a>(
    app: &'a Shared,
    route: &str,
    reads: bool,
    request: &mut Request,
) -> Result<tokio::sync::SemaphorePermit<'a>, Problem> {
    let grant = app.tokens.check(request.headers())?;
    if grant.scope.is_some() && !(reads && SCOPED.contains(&route)) {
        return Err(Code::Forbidden.because("a scoped token only reads its timelines and their sub-events"));
    }
    request.extensions_mut().insert(grant);
    let places = if reads { &app.reads } else { &app.writes };
    places.try_acquire().map_err(|_| Code::Overloaded.because("too many requests are waiting for the store"))
}
