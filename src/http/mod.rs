//! The feed server's HTTP API.
//!
//! Every route but the two health checks passes the gate, so a new route needs a full-access token unless it says
//! otherwise.

mod extract;
mod gate;
mod openapi;
mod operations;
mod problem;
mod reply;
mod routes;
mod timings;
mod token;

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, middleware, routing::get};
pub use operations::serve_operations;
use problem::Code;
use serde::Deserialize;
pub use token::Tokens;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    control::Control,
    feed::Feed,
    model::{limits::BODY_BYTES, to_json},
    runtime::{Health, listener},
};

/// Reads in hand at once, and again writes. More get 503.
const REQUESTS: usize = 1024;

/// The `[http]` settings. `config/platform.toml` explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where to listen.
    pub listen: SocketAddr,
    queue_mb: u16,
}

/// What the routes work on.
pub struct Services {
    /// The feeds.
    pub feed: Feed,
    /// The activities.
    pub control: Control,
    /// What checks tokens.
    pub tokens: Tokens,
    /// What `/readyz` reports.
    pub health: Health,
}

struct App {
    feed: Feed,
    control: Control,
    tokens: Tokens,
    reads: Semaphore,
    writes: Semaphore,
    /// Bytes of bodies in hand.
    queue: Arc<Semaphore>,
    timings: timings::Timings,
}

type Shared = Arc<App>;

/// Serves until `stop`, then finishes the requests in hand.
pub async fn serve(socket: TcpListener, settings: &Settings, services: Services, stop: CancellationToken) {
    listener::serve(socket, router(settings, services), stop).await;
}

fn router(settings: &Settings, Services { feed, control, tokens, health }: Services) -> Router {
    let app = Arc::new(App {
        feed,
        control,
        tokens,
        reads: Semaphore::new(REQUESTS),
        writes: Semaphore::new(REQUESTS),
        queue: Arc::new(Semaphore::new(BODY_BYTES.max(usize::from(settings.queue_mb) << 20))),
        timings: timings::Timings::default(),
    });
    let (routes, description) = routes::all().split_for_parts();
    let description: Arc<str> = to_json(&openapi::describe(description)).into();
    routes
        .route("/openapi.json", get(async move || reply::json(description.to_string())))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("this route does not take that method"))
        .route_layer(middleware::from_fn_with_state(app.clone(), gate::gate))
        .fallback(async || Code::NotFound.because("there is no such route; write a slash in a key as %2F"))
        .with_state(app)
        .merge(listener::health_routes(health))
}
