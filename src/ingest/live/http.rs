//! What the streams over HTTP share: the meaning of each status, and bodies as lines.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt};
use reqwest::{Client, RequestBuilder, Response, StatusCode, header::HeaderMap, redirect};
use tokio_util::{
    codec::{AnyDelimiterCodec, Decoder, FramedRead},
    io::StreamReader,
};
use url::Url;

use super::link::{Failure, Lines};
use crate::{
    model::{Time, limits::BODY_BYTES},
    runtime::{setting::Secret, web},
};

/// The longest wait that a server's header is believed.
const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

pub fn client() -> Result<Client> {
    let agent = concat!("platform/", env!("CARGO_PKG_VERSION"));
    Ok(Client::builder().user_agent(agent).redirect(redirect::Policy::none()).build()?)
}

/// `path` under `base`, which may have a path of its own.
pub fn under(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// A credential that the settings' check has made sure of.
pub fn secret(secret: Option<&Secret>) -> &str {
    secret.map_or("", |secret| secret.expose().trim())
}

pub async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let mut response = request.send().await.map_err(broken)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    Err(refusal(response.status(), response.headers(), &body))
}

pub fn broken(error: reqwest::Error) -> Failure {
    let kind = if error.is_builder() { Failure::Final } else { Failure::Network };
    kind(error.without_url().into())
}

pub fn refusal(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Failure {
    let said = format!("{status} {:.300}", String::from_utf8_lossy(body).trim());
    let seconds = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    match status.as_u16() {
        401 | 403 => Failure::Final(anyhow!("the credential was refused: {said}")),
        420 | 429 => {
            let now = Time::now().micros().unsigned_abs() / 1_000_000;
            let spent = seconds("x-rate-limit-remaining") == Some(0);
            let reset = seconds("x-rate-limit-reset").filter(|_| spent).map(|reset| reset.saturating_sub(now));
            let asked = reset.map(Duration::from_secs).max(web::retry_after(headers)).unwrap_or_default();
            Failure::Limited(anyhow!("the server answered {said}"), asked.min(LONGEST_WAIT))
        }
        408 | 500.. => Failure::Server(anyhow!("the server answered {said}")),
        _ => Failure::Final(anyhow!("the request was refused: {said}")),
    }
}

pub fn lines(response: Response) -> Lines {
    let body = StreamReader::new(response.bytes_stream().map_err(|error| std::io::Error::other(error.without_url())));
    FramedRead::new(body, WholeLines(AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), BODY_BYTES)))
        .boxed()
}

/// Half a line at the end of a connection is no record. It belongs to the gap that follows.
struct WholeLines(AnyDelimiterCodec);

impl Decoder for WholeLines {
    type Item = bytes::Bytes;
    type Error = anyhow::Error;

    fn decode(&mut self, buffer: &mut bytes::BytesMut) -> Result<Option<Self::Item>> {
        Ok(self.0.decode(buffer)?)
    }
}
