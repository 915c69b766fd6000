//! What every API request passes first: its token is checked, it is admitted or shed, and it is timed and traced.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::sync::SemaphorePermit;

use super::{
    App, Shared,
    problem::{Code, Problem},
    session,
    token::{self, Grant},
};
use crate::runtime::trace::{self, Span};

pub const TIMELINE: &str = "/v1/timelines/{name}";
const LIVE: &str = "/v1/timelines/{name}/live";
const MARKS: &str = "/v1/timelines/{name}/marks";
/// The only routes that a scoped token may try. Their handlers check what it names.
const SCOPED: [&str; 5] = [TIMELINE, "/v1/events/{key}/subevents", "/v1/timelines/{name}/groups", LIVE, MARKS];
/// The routes that `public_nearby` opens.
const NEARBY: [&str; 2] = ["/v1/nearby", "/v1/nearby/overview"];

/// A site whose pages may call, as a browser names it, or `*`.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(site: String) -> Result<Self, String> {
        if !(site.contains("://") || ["*", "null"].contains(&&*site)) {
            return Err(format!("{site:?} needs its scheme, as in \"https://app.example.com\""));
        }
        Ok(Self(site.trim_end_matches('/').into()))
    }
}

/// The gate as a layer of the router.
pub async fn gate(State(app): State<Shared>, route: MatchedPath, request: Request, next: Next) -> Response {
    let next = |mut request: Request, grant: Option<Arc<Grant>>| {
        if let Some(grant) = grant {
            request.extensions_mut().insert(grant);
        }
        next.run(request)
    };
    pass(&app, route.as_str(), request, next).await
}

/// Hands `request` to `next` if it is admitted, with what its token allows unless the route is public.
pub async fn pass<B, F: Future<Output = Response>>(
    app: &App,
    route: &str,
    request: Request<B>,
    next: impl FnOnce(Request<B>, Option<Arc<Grant>>) -> F,
) -> Response {
    let started = Instant::now();
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    let origin = request.headers().get(header::ORIGIN).filter(|origin| app.welcomes(origin, route)).cloned();
    let parent = request.headers().get(trace::HEADER).and_then(|parent| parent.to_str().ok());
    let span = Span::start("request", trace::Kind::Server, parent, ("http.route", route));
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        preflight()
    } else {
        match authorize(app, route, reads, &request).and_then(|grant| Ok((grant, admit(app, route, reads)?))) {
            Ok((grant, _place)) => span.around(next(request, grant)).await,
            Err(problem) => problem.into_response(),
        }
    };
    if let Some(origin) = origin {
        response.headers_mut().extend([
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
            (header::VARY, HeaderValue::from_static("origin")),
        ]);
    }
    app.timings.record((route, reads, response.status()), started.elapsed());
    response
}

impl App {
    /// Whether a page from `origin` may call `route`.
    fn welcomes(&self, origin: &HeaderValue, route: &str) -> bool {
        (SCOPED.contains(&route) || NEARBY.contains(&route))
            && self.settings.origins.iter().any(|Origin(allowed)| allowed == "*" || origin == allowed)
    }
}

fn preflight() -> Response {
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, last-event-id"),
        (header::ACCESS_CONTROL_MAX_AGE, "7200"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}

fn authorize<B>(app: &App, route: &str, reads: bool, request: &Request<B>) -> Result<Option<Arc<Grant>>, Problem> {
    if app.settings.public_nearby && reads && NEARBY.contains(&route) {
        return Ok(None);
    }
    let query = request.uri().query().filter(|_| route == LIVE).unwrap_or_default();
    let grant = match (token::bearer(request.headers()), query.split('&').find_map(|pair| pair.strip_prefix("token=")))
    {
        (Some(token), _) => app.tokens.check(token)?,
        (None, Some(token)) => {
            Some(app.tokens.check(token)?).filter(|grant| grant.scope.is_some()).ok_or_else(|| {
                Code::Forbidden.because("only a scoped token may be in a URL; `platform token --read NAME` prints one")
            })?
        }
        (None, None) => app.tokens.check(session::token(request.headers(), reads)?.ok_or_else(token::missing)?)?,
    };
    if grant.scope.is_some() && !(SCOPED.contains(&route) && (reads || route == MARKS)) {
        return Err(Code::Forbidden.because("a scoped token only reads its timelines and their sub-events"));
    }
    Ok(Some(grant))
}

fn admit<'a>(app: &'a App, route: &str, reads: bool) -> Result<Option<SemaphorePermit<'a>>, Problem> {
    // Streams have a limit of their own, and thousands that reconnect at once must not crowd out pages.
    if route == LIVE {
        return Ok(None);
    }
    let places = if reads { &app.reads } else { &app.writes };
    places.try_acquire().map(Some).map_err(|_| Code::Overloaded.because("too many requests are waiting for the store"))
}
