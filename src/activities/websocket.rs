//! The `websocket` kind: every message that a server sends goes to the action.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{SinkExt, StreamExt};
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout};
use tokio_tungstenite::{
    connect_async_with_config,
    tungstenite::{Message, client::IntoClientRequest, handshake::client::Request, protocol::WebSocketConfig},
};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::{model::limits::BODY_BYTES, runtime::web::stalled};

pub struct Socket {
    pub url: String,
    pub headers: HeaderMap,
    pub send: Vec<String>,
    pub ping: Duration,
    pub stall: Duration,
}

impl Socket {
    /// The client would send an empty path as it is, and leave out the URL's login.
    fn request(&self) -> Result<Request> {
        let url = url::Url::parse(&self.url)?;
        let mut request = url.as_str().into_client_request()?;
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
            request.headers_mut().insert(AUTHORIZATION, format!("Basic {login}").parse()?);
        }
        request.headers_mut().extend(self.headers.clone());
        Ok(request)
    }

    pub async fn perform(self, stop: CancellationToken, context: Context) -> Result<()> {
        // The default buffer, times thousands of mostly idle sockets, would be most of a runner's memory.
        let limits = WebSocketConfig::default().max_message_size(Some(BODY_BYTES)).read_buffer_size(8 * 1024);
        let connect = timeout(self.stall, connect_async_with_config(self.request()?, Some(limits), true));
        let Some(connected) = stop.run_until_cancelled(connect).await else { return Ok(()) };
        let (mut outgoing, incoming) = connected.map_err(|_| stalled(self.stall))??.0.split();
        for text in &self.send {
            outgoing.send(Message::text(text)).await?;
        }

        let mut incoming = incoming.ready_chunks(100);
        let (mut pings, mut heard) = (interval_at(Instant::now() + self.ping, self.ping), Instant::now());
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let frames = tokio::select! {
                () = stop.cancelled() => return Ok(outgoing.close().await?),
                () = sleep_until(heard + self.stall) => return Err(stalled(self.stall)),
                _ = pings.tick() => {
                    outgoing.send(Message::Ping(Default::default())).await?;
                    continue;
                }
                frames = incoming.next() => frames.ok_or_else(|| anyhow!("the server closed the connection"))?,
            };
            let messages = frames.iter().flatten().filter(|frame| frame.is_text() || frame.is_binary());
            context.emit_all(messages.map(|frame| frame.clone().into_data()).collect()).await?;
            for frame in frames {
                if let Message::Close(reason) = frame? {
                    bail!(
                        "the server closed the connection{}",
                        reason.map(|reason| format!(": {reason}")).unwrap_or_default()
                    );
                }
            }
            heard = Instant::now();
        }
    }
}
