//! Mastodon's server-sent events, each turned into the line that its WebSocket API would send.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use reqwest::Client;
use serde_json::{Value, json};
use url::Url;

use super::{
    http,
    link::{Failure, Lines, Protocol},
};
use crate::ingest::Settings;

pub struct Mastodon {
    client: Client,
    settings: Settings,
}

impl Mastodon {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { client: http::client()?, settings: settings.clone() })
    }

    /// A server may stream from another host. It is reached by the server's own scheme, so the token stays as safe.
    async fn streaming_host(&self, token: &str) -> Result<Url, Failure> {
        let server = self.settings.url();
        let instance = http::send(self.client.get(http::under(&server, "api/v2/instance")).bearer_auth(token)).await?;
        let instance: Value = instance.json().await.map_err(http::broken)?;
        let named = instance["configuration"]["urls"]["streaming"].as_str().and_then(|url| url.split_once("://"));
        Ok(named.and_then(|(_, rest)| format!("{}://{rest}", server.scheme()).parse().ok()).unwrap_or(server))
    }
}

#[async_trait]
impl Protocol for Mastodon {
    async fn connect(&self) -> Result<Lines, Failure> {
        let Settings { token, stream, tag, .. } = &self.settings;
        let (token, tag) = (http::secret(token.as_ref()), tag.as_deref().map(|tag| tag.trim_start_matches('#')));
        let stream = stream.as_deref().unwrap_or(if tag.is_some() { "hashtag" } else { "public" });
        let url = http::under(&self.streaming_host(token).await?, &format!("api/v1/streaming/{stream}"));
        let response = http::send(self.client.get(url).query(&[("tag", tag)]).bearer_auth(token)).await?;
        let mut event = String::new();
        // Mastodon puts each event's data on one line.
        let frame = move |line: Bytes| match String::from_utf8_lossy(&line).split_once(':') {
            Some(("event", name)) => {
                event = name.trim().into();
                Bytes::new()
            }
            Some(("data", payload)) => json!({"event": event, "payload": payload.trim()}).to_string().into(),
            _ => Bytes::new(),
        };
        Ok(http::lines(response).map_ok(frame).boxed())
    }
}
