//! Stands for a social service, which cannot be reached from a test. The test takes each call and answers it.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::derive_accept_key, protocol::Role},
};

pub struct Upstream {
    socket: TcpListener,
    /// Its host and port.
    pub address: String,
}

pub struct Call {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
    socket: TcpStream,
}

impl Upstream {
    pub async fn new() -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { address: socket.local_addr().unwrap().to_string(), socket }
    }

    /// The next call, whose request line must begin with `start`.
    pub async fn expect(&self, start: &str) -> Call {
        let accepted = tokio::time::timeout(std::time::Duration::from_secs(120), self.socket.accept()).await;
        let (mut socket, mut head) = (BufReader::new(accepted.expect(start).unwrap().0), String::new());
        while socket.read_line(&mut head).await.unwrap() > 2 {}
        assert!(head.starts_with(start), "wanted {start}, got {head}");
        let mut body = vec![0; header(&head, "content-length").map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut body).await.unwrap();
        socket.get_ref().set_nodelay(true).unwrap();
        Call { head, body: String::from_utf8(body).unwrap(), socket: socket.into_inner() }
    }

    pub async fn is_left_alone_for(&self, milliseconds: u64) -> bool {
        tokio::time::timeout(std::time::Duration::from_millis(milliseconds), self.socket.accept()).await.is_err()
    }
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.head, name)
    }

    pub async fn answer(mut self, status: u16, body: impl ToString) {
        let body = body.to_string();
        self.send(format!(
            "HTTP/1.1 {status} Status\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await;
    }

    /// Begins a body that lasts until this is dropped.
    pub async fn stream(mut self) -> Self {
        self.send("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").await;
        self
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Waits until the other side hangs up.
    pub async fn closed(mut self) {
        while self.socket.read(&mut [0; 64]).await.is_ok_and(|length| length > 0) {}
    }

    pub async fn websocket(mut self) -> WebSocketStream<TcpStream> {
        let accept = derive_accept_key(self.header("sec-websocket-key").unwrap().as_bytes());
        self.send(format!(
            "HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: {accept}\r\n\r\n"
        ))
        .await;
        WebSocketStream::from_raw_socket(self.socket, Role::Server, None).await
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines()
        .filter_map(|line| line.split_once(": "))
        .find(|(field, _)| field.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

/// An invented tweet of API v1.1, by user 7, one second after another.
pub fn tweet(id: u64, lat: f64, lon: f64) -> Value {
    let time = jiff::Timestamp::from_second(1_600_000_000 + (id % 1_000_000) as i64).unwrap();
    json!({
        "created_at": time.strftime("%a %b %d %H:%M:%S +0000 %Y").to_string(), "id": id, "id_str": id.to_string(),
        "text": format!("tweet {id} 🌮"), "user": {"id": 7, "screen_name": "seven", "name": "Seven"},
        "coordinates": {"type": "Point", "coordinates": [lon, lat]},
    })
}

/// An invented commit of Jetstream v1, by `did:plc:a`. With no `record` it is a delete.
pub fn commit(time_us: i64, rkey: &str, record: Option<Value>) -> Value {
    let operation = if record.is_some() { "create" } else { "delete" };
    let commit = json!({"operation": operation, "collection": "app.bsky.feed.post", "rkey": rkey, "rev": "3m22222222222", "record": record});
    json!({"did": "did:plc:a", "time_us": time_us, "kind": "commit", "commit": commit})
}

/// A Bluesky record with a location in Austin.
pub fn located(text: &str) -> Option<Value> {
    Some(
        json!({"text": text, "embed": {"$type": "community.lexicon.location.geo", "latitude": "30.27", "longitude": "-97.74"}}),
    )
}
