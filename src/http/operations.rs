//! Health and metrics for a role that has no API.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap, routing::get};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{
    Tokens,
    problem::{Code, Problem},
    token,
};
use crate::runtime::{Health, listener, telemetry};

/// Serves `/healthz`, `/readyz` and `/metrics` for as long as the future is polled.
pub async fn serve_operations(socket: TcpListener, tokens: Tokens, health: Health) {
    let routes = listener::health_routes(health).route("/metrics", get(metrics).with_state(Arc::new(tokens)));
    listener::serve(socket, listener::routed(routes), CancellationToken::new()).await;
}

async fn metrics(State(tokens): State<Arc<Tokens>>, headers: HeaderMap) -> Result<String, Problem> {
    match tokens.check(token::bearer(&headers).ok_or_else(token::missing)?)?.scope {
        Some(_) => Err(Code::Forbidden.because("a scoped token does not read metrics")),
        None => Ok(telemetry::render_metrics()),
    }
}
