//! The `poll` kind: a URL is fetched at an interval, and each new body goes to the action.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{
    Client, Error, StatusCode,
    header::{ETAG, HeaderMap, IF_NONE_MATCH},
};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::model::{Key, limits::BODY_BYTES};

pub struct Poll {
    pub client: Client,
    pub url: String,
    pub headers: HeaderMap,
    pub interval: Duration,
    pub stall: Duration,
}

/// The checkpoint, so that a restart does not send the same body on again.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    etag: Option<String>,
    digest: Option<Key>,
}

impl Poll {
    pub async fn perform(self, stop: CancellationToken, context: Context) -> Result<()> {
        let mut seen: Seen = context.checkpoint()?.unwrap_or_default();
        let mut turns = tokio::time::interval(self.interval);
        turns.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while stop.run_until_cancelled(turns.tick()).await.is_some()
            && let Some(fetched) = stop.run_until_cancelled(self.fetch(&seen)).await
        {
            let Some((latest, body)) = fetched?.filter(|(latest, _)| *latest != seen) else { continue };
            if latest.digest != seen.digest {
                context.emit_all(vec![body.into()]).await?;
            }
            context.save(&latest).await?;
            seen = latest;
        }
        Ok(())
    }

    async fn fetch(&self, seen: &Seen) -> Result<Option<(Seen, Vec<u8>)>> {
        let request = self.client.get(&self.url).headers(self.headers.clone()).timeout(self.stall);
        let request = seen.etag.iter().fold(request, |request, etag| request.header(IF_NONE_MATCH, etag));
        // A URL may hold a key, so errors leave it out.
        let mut response = request.send().await.map_err(Error::without_url)?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        ensure!(response.status().is_success(), "the server answered {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= BODY_BYTES, "the body is over the limit of {} MB", BODY_BYTES >> 20);
        }
        let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(String::from);
        Ok(Some((Seen { etag, digest: Some(Key::derive(&body)) }, body)))
    }
}
