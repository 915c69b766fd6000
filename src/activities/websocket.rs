//! The `websocket` kind: every message that a server sends goes to the action.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::{SinkExt, StreamExt};
use reqwest::header::HeaderMap;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout};
use tokio_tungstenite::{
    connect_async_with_config,
    tungstenite::{Message, client::IntoClientRequest, protocol::WebSocketConfig},
};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::model::limits::BODY_BYTES;

pub struct Socket {
    pub url: String,
    pub headers: HeaderMap,
    pub send: Vec<String>,
    pub ping: Duration,
    pub stall: Duration,
}

impl Socket {
    pub async fn perform(self, stop: CancellationToken, context: Context) -> Result<()> {
        let stalled = || anyhow!("the server sent nothing for {:?}", self.stall);
        let mut request = self.url.as_str().into_client_request()?;
        request.headers_mut().extend(self.headers.clone());
        // The default buffer, times thousands of mostly idle sockets, would be most of a runner's memory.
        let limits = WebSocketConfig::default().max_message_size(Some(BODY_BYTES)).read_buffer_size(8 * 1024);
        let connect = timeout(self.stall, connect_async_with_config(request, Some(limits), true));
        let Some(connected) = stop.run_until_cancelled(connect).await else { return Ok(()) };
        let (mut outgoing, incoming) = connected.map_err(|_| stalled())??.0.split();
        for text in &self.send {
            outgoing.send(Message::text(text)).await?;
        }

        let mut incoming = incoming.ready_chunks(100);
        let (mut pings, mut heard) = (interval_at(Instant::now() + self.ping, self.ping), Instant::now());
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let frames = tokio::select! {
                () = stop.cancelled() => return Ok(outgoing.close().await?),
                () = sleep_until(heard + self.stall) => return Err(stalled()),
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
