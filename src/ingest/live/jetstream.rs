//! Bluesky's Jetstream. The URL's path tells the wire format: v2 is under `/xrpc/`.

use anyhow::anyhow;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_tungstenite::{
    connect_async_with_config,
    tungstenite::{self, Message, protocol::WebSocketConfig},
};
use url::Url;

use super::{
    http,
    link::{Failure, Lines, Protocol},
};
use crate::{
    control::Gap,
    ingest::Settings,
    model::{Time, limits::BODY_BYTES},
};

/// Posts, and the community's records that carry a location.
const COLLECTIONS: [&str; 3] = ["app.bsky.feed.post", "community.lexicon.calendar.event", "app.dropanchor.checkin"];
/// Times are a little out of order, and differ between hosts.
const REWIND_MICROS: i64 = 5_000_000;
/// What every host replays. v1 does not say when a cursor is older than it has.
const REPLAY_MICROS: i64 = 24 * 3_600_000_000;

const PING: std::time::Duration = std::time::Duration::from_secs(30);

/// The last frame that was taken.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cursor {
    /// The host and wire format. A sequence number means nothing anywhere else.
    origin: String,
    seq: Option<i64>,
    time: Time,
}

pub struct Jetstream {
    url: Url,
    origin: String,
    state: Mutex<State>,
}

struct State {
    cursor: Option<Cursor>,
    /// The server no longer has what follows the cursor.
    outdated: bool,
    /// When this process last heard anything. A quiet stream has an old cursor and has missed nothing.
    heard: Time,
}

/// What a frame says of its place, in either format.
#[derive(Deserialize)]
struct Place {
    payload: Option<Box<Place>>,
    seq: Option<i64>,
    time: Option<Time>,
    time_us: Option<i64>,
    name: Option<String>,
}

impl Jetstream {
    pub fn new(settings: &Settings, cursor: Option<Cursor>) -> Self {
        let mut url = settings.url();
        if url.path() == "/" {
            url.set_path("/subscribe");
        }
        let origin = url.origin().ascii_serialization() + url.path();
        let names = if is_v2(&url) { ["collections", "dids"] } else { ["wantedCollections", "wantedDids"] };
        let own = settings.collections.iter().map(String::as_str);
        let collections = own.chain(COLLECTIONS.into_iter().filter(|_| settings.collections.is_empty()));
        url.query_pairs_mut()
            .extend_pairs(collections.map(|collection| (names[0], collection)))
            .extend_pairs(settings.dids.iter().map(|did| (names[1], did)));
        let cursor = cursor.map(|cursor| Cursor { seq: cursor.seq.filter(|_| cursor.origin == origin), ..cursor });
        Self { url, origin, state: Mutex::new(State { cursor, outdated: false, heard: Time::MIN }) }
    }

    pub fn cursor(&self) -> Option<Cursor> {
        self.state.lock().cursor.clone()
    }

    /// Moves the cursor past `lines`, drops those that it had already passed, and says what lies between if the two
    /// do not meet.
    pub fn advance(&self, lines: &mut Vec<Bytes>) -> Option<Gap> {
        let (mut state, mut gap) = (self.state.lock(), None);
        state.heard = Time::now();
        lines.retain(|line| {
            let Ok(frame) = serde_json::from_slice::<Place>(line) else { return !line.is_empty() };
            let Place { seq, time, time_us, name, .. } =
                frame.payload.map_or(Place { payload: None, ..frame }, |inner| *inner);
            state.outdated |= name.as_deref() == Some("OutdatedCursor");
            let Some(to) = time_us.and_then(|micros| Time::checked(micros).ok()).or(time) else { return true };
            let last = state.cursor.as_ref().map(|cursor| (cursor.seq, cursor.time));
            if seq.is_some() && last.is_some_and(|(last, _)| seq == last) {
                return false;
            }
            if std::mem::take(&mut state.outdated) {
                gap = last.map(|(_, from)| Gap { from, to }).filter(|gap| gap.from < gap.to);
            }
            state.cursor = Some(Cursor { origin: self.origin.clone(), seq, time: to });
            true
        });
        gap
    }
}

#[async_trait]
impl Protocol for Jetstream {
    async fn connect(&self) -> Result<Lines, Failure> {
        let mut url = self.url.clone();
        if let Some(Cursor { seq, time, .. }) = self.cursor() {
            url.query_pairs_mut().append_pair("cursor", &seq.unwrap_or(time.micros() - REWIND_MICROS).to_string());
            let mut state = self.state.lock();
            state.outdated |= !is_v2(&url) && Time::now().micros() - time.max(state.heard).micros() > REPLAY_MICROS;
        }
        let limits = WebSocketConfig::default().max_message_size(Some(BODY_BYTES));
        let (socket, _) = connect_async_with_config(url.as_str(), Some(limits), true).await.map_err(|error| {
            let tungstenite::Error::Http(response) = error else { return Failure::Network(error.into()) };
            let (body, mut state) = (response.body().as_deref().unwrap_or_default(), self.state.lock());
            // With a time for a cursor, the server starts at the oldest that it has.
            if response.status() == 400 && state.cursor.as_mut().and_then(|cursor| cursor.seq.take()).is_some() {
                return Failure::Network(anyhow!("the cursor was refused: {:.300}", String::from_utf8_lossy(body)));
            }
            http::refusal(response.status(), response.headers(), body)
        })?;
        // A source that follows a few quiet accounts would otherwise have nothing to resume from.
        let now = Cursor { origin: self.origin.clone(), seq: None, time: Time::now() };
        self.state.lock().cursor.get_or_insert(now);
        let lines = futures::stream::unfold(socket, async |mut socket| {
            let line = match tokio::time::timeout(PING, socket.next()).await {
                Ok(message) => message?,
                // Only the newer servers send pings of their own.
                Err(_) => match socket.send(Message::Ping(Bytes::new())).await {
                    Ok(()) => socket.next().await?,
                    Err(error) => Err(error),
                },
            };
            Some((line, socket))
        });
        let line = |message| match message? {
            Message::Text(text) => Ok(text.into()),
            Message::Close(reason) => Err(anyhow!("the server closed the connection: {reason:?}")),
            _ => Ok(Bytes::new()),
        };
        Ok(lines.map(line).boxed())
    }
}

fn is_v2(url: &Url) -> bool {
    url.path().contains("/xrpc/")
}
