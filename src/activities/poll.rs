//! The `poll` kind: a URL is fetched at an interval, and each new body goes to the action.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{
    Client, Error, StatusCode,
    header::{ETAG, HeaderMap, IF_NONE_MATCH},
};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::{
    model::{Key, limits::BODY_BYTES},
    runtime::web,
};

/// The longest `Retry-After` that is believed.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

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
        let request = self.client.get(&self.url).headers(self.headers.clone());
        let request = seen.etag.iter().fold(request, |request, etag| request.header(IF_NONE_MATCH, etag));
        let mut response = self.heard(request.send()).await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        // A crash is followed at once by another request, which would keep a quota spent.
        if matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            sleep(web::retry_after(response.headers()).unwrap_or_default().min(LONGEST_WAIT).max(self.interval)).await;
        }
        ensure!(response.status().is_success(), "the server answered {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = self.heard(response.chunk()).await? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= BODY_BYTES, "the body is over the limit of {} MB", BODY_BYTES >> 20);
        }
        let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(String::from);
        Ok(Some((Seen { etag, digest: Some(Key::derive(&body)) }, body)))
    }

    /// Waits for the server. A URL may hold a key, so errors leave it out.
    async fn heard<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let heard = timeout(self.stall, step).await.map_err(|_| web::stalled(self.stall))?;
        Ok(heard.map_err(Error::without_url)?)
    }
}
