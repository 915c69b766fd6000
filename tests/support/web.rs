//! A web server that stands for a user's own, and records what it is sent.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Uri},
    response::Response,
};
use event_platform::runtime::listener;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Debug, Clone)]
pub struct Call {
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
}

pub struct Web {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    _serving: DropGuard,
}

impl Web {
    /// `answer` is given every call so far, the last being the one to answer.
    pub async fn new(answer: impl Fn(&[Call]) -> Response + Clone + Send + Sync + 'static) -> Self {
        let (socket, stop) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
        let (url, calls) = (format!("http://{}", socket.local_addr().unwrap()), Arc::<Mutex<Vec<Call>>>::default());
        let recorded = calls.clone();
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let mut calls = recorded.lock();
            calls.push(Call { uri: uri.to_string(), headers, body, at: Instant::now() });
            answer(&calls)
        };
        tokio::spawn(listener::serve(socket, listener::routed(Router::new().fallback(handler)), stop.clone()));
        Self { url, calls, _serving: stop.drop_guard() }
    }

    pub fn count(&self) -> usize {
        self.calls.lock().len()
    }

    /// Waits for at least `count` calls.
    pub async fn calls(&self, count: usize) -> Vec<Call> {
        super::eventually(&format!("there were {count} calls"), async || self.count() >= count).await;
        self.calls.lock().clone()
    }
}
