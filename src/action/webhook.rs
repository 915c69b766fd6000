//! The `webhook` action: a POST that is signed as Standard Webhooks specifies.

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use reqwest::{Client, Response, StatusCode, header, redirect};
use serde::Deserialize;

use super::{
    Failure, Message, Verdict,
    template::{Headers, Url},
};
use crate::{
    model::Key,
    runtime::{
        setting::{self, Secret},
        trace::{self, Span},
        web,
    },
};

const SECRET_BYTES: usize = 24;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `url`, and `secret` or `secret_variable`")]
pub struct Settings {
    url: Url,
    #[serde(default, deserialize_with = "setting::optional")]
    secret: Option<Secret>,
    secret_variable: Option<String>,
    #[serde(default)]
    headers: Headers,
}

pub struct Webhook {
    settings: Settings,
    key: hmac::Key,
    client: Client,
}

impl Settings {
    pub(super) fn key(&self) -> Result<hmac::Key> {
        let secret = match (&self.secret, &self.secret_variable) {
            (Some(secret), None) => secret.expose().to_owned(),
            (None, Some(name)) => {
                ensure!(
                    name.starts_with("PLATFORM_"),
                    "`secret_variable` must start with PLATFORM_, which keeps it from commands"
                );
                setting::variable(name).with_context(|| format!("{name} is not set"))?
            }
            _ => return Err(anyhow!("a webhook needs one of `secret` and `secret_variable`")),
        };
        let bytes = BASE64_STANDARD
            .decode(secret.trim().trim_start_matches("whsec_"))
            .ok()
            .filter(|bytes| bytes.len() >= SECRET_BYTES);
        let bytes = bytes
            .context("a webhook's secret is whsec_ and 24 or more bytes in base64; try `openssl rand -base64 32`")?;
        Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
    }
}

impl Webhook {
    pub fn new(settings: &Settings) -> Result<Self> {
        let client = Client::builder().redirect(redirect::Policy::none()).user_agent("platform").build()?;
        Ok(Self { key: settings.key()?, settings: settings.clone(), client })
    }

    pub async fn perform(&self, message: &Message) -> Verdict {
        // The signed text is split at dots, so an id with anything unusual in it is replaced by its digest.
        let plain = !message.id.is_empty()
            && message.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let id = if plain { message.id.clone() } else { Key::derive(message.id.as_bytes()).to_string() };
        let timestamp = Timestamp::now().as_second();
        let signature = hmac::sign(&self.key, &[format!("{id}.{timestamp}.").as_bytes(), &message.body].concat());
        let request = (self.client.post(self.settings.url.0.of(message)?).body(message.body.clone()))
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .header("routing-key", utf8_percent_encode(&message.routing_key, CONTROLS).to_string())
            .headers(self.settings.headers.fill(|value| value.of(message))?);

        let mut span = Span::start(
            "webhook",
            trace::Kind::Client,
            message.span.parent().as_deref(),
            ("http.request.method", "POST"),
        );
        let request = message.trace(&span).fold(request, |request, (name, value)| request.header(name, value));
        let request = request.build().map_err(|error| Failure::permanent(anyhow!(error.without_url())))?;
        let verdict = async { judge(self.client.execute(request).await.map_err(reqwest::Error::without_url)?).await };
        verdict.await.inspect_err(|failure| span.fail(&failure.reason))
    }
}

async fn judge(mut response: Response) -> Verdict {
    let status = response.status();
    // Reading a short body to its end lets the connection be used again.
    for _ in 0..4 {
        let Ok(Some(_)) = response.chunk().await else { break };
    }
    let reason = format!("the webhook answered {status}");
    match status {
        _ if status.is_success() => Ok(()),
        StatusCode::GONE => Err(Failure::permanent(reason)),
        _ => Err(Failure { reason, retry_after: Some(web::retry_after(response.headers()).unwrap_or_default()) }),
    }
}
