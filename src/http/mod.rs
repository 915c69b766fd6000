//! The feed server's HTTP API.
//!
//! Every route but the health checks, the pages and their sign-in passes the gate, so a new route needs a full-access
//! token unless the gate says otherwise.

mod chronologic;
mod extract;
mod gate;
mod openapi;
mod operations;
mod pages;
mod problem;
mod reply;
mod routes;
mod session;
mod shortcut;
mod timings;
mod token;

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, middleware, routing::get};
pub use operations::serve_operations;
use problem::Code;
use serde::Deserialize;
pub use token::{Scope, Tokens};
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    amqp::{Broker, Queues},
    control::Control,
    feed::Feed,
    model::{limits::BODY_BYTES, to_json},
    nearby::Posts,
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
    live_streams: u32,
    origins: Vec<gate::Origin>,
    public_nearby: bool,
    #[serde(deserialize_with = "crate::runtime::setting::optional")]
    tiles: Option<String>,
    tiles_credit: String,
}

/// What the routes work on.
pub struct Services {
    /// The feeds.
    pub feed: Feed,
    /// The activities.
    pub control: Control,
    /// The posts.
    pub posts: Posts,
    /// The broker, if there is one, and each subscriber's queues.
    pub subscribers: Option<(Broker, Vec<Queues>)>,
    /// The names of the sources in the settings.
    pub sources: Vec<String>,
    /// What checks tokens.
    pub tokens: Tokens,
    /// What `/readyz` reports.
    pub health: Health,
}

struct App {
    settings: Settings,
    posts: Posts,
    subscribers: Option<(Broker, Vec<Queues>)>,
    sources: Vec<String>,
    stop: CancellationToken,
    streams: Arc<Semaphore>,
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
    let Services { feed, control, posts, subscribers, sources, tokens, health } = services;
    let app = Arc::new(App {
        settings: settings.clone(),
        posts,
        subscribers,
        sources,
        stop: stop.clone(),
        streams: Arc::new(Semaphore::new(settings.live_streams as usize)),
        feed,
        control,
        tokens,
        reads: Semaphore::new(REQUESTS),
        writes: Semaphore::new(REQUESTS),
        queue: Arc::new(Semaphore::new(BODY_BYTES.max(usize::from(settings.queue_mb) << 20))),
        timings: timings::Timings::default(),
    });
    listener::serve(socket, shortcut::before(router(&app, health), app), stop).await;
}

fn router(app: &Shared, health: Health) -> Router {
    let (routes, description) = routes::all().split_for_parts();
    let description: Arc<str> = to_json(&openapi::describe(description)).into();
    routes
        .route("/openapi.json", get(async move || reply::json(description.to_string())))
        .merge(chronologic::routes())
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("this route does not take that method"))
        .route_layer(middleware::from_fn_with_state(app.clone(), gate::gate))
        .merge(session::routes())
        .fallback(async || Code::NotFound.because("there is no such route; write a slash in a key as %2F"))
        .with_state(app.clone())
        .merge(listener::health_routes(health))
        .merge(pages::routes(&app.settings))
}
