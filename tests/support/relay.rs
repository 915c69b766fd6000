//! A TCP relay in front of a real server, which a test cuts, silences and restores.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Open,
    Cut,
    /// Connections stay open and nothing arrives.
    Silent,
    /// The next request with this text arrives, and its connection is then cut before the reply.
    Trap(&'static str),
}

/// Lets so many writes of clients through the relays that share it, and none after that.
#[derive(Clone)]
pub struct Fuse(Arc<AtomicI64>);

impl Fuse {
    pub fn new() -> Self {
        Self(Arc::new(AtomicI64::new(i64::MAX)))
    }

    pub fn blow_after(&self, writes: i64) {
        self.0.store(writes, SeqCst);
    }
}

pub struct Relay {
    /// The server's URL, through the relay.
    pub url: String,
    link: watch::Sender<Link>,
    _listener: JoinSet<()>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        Self::fused(url, &Fuse::new()).await
    }

    pub async fn fused(url: &str, fuse: &Fuse) -> Self {
        let parsed = url::Url::parse(url).unwrap();
        let server = format!("{}:{}", parsed.host_str().unwrap(), parsed.port().expect("the URL names its port"));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let link = watch::Sender::new(Link::Open);
        let watched = link.clone();
        let (fuse, mut task) = (fuse.clone(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(connect(client, server.clone(), watched.clone(), fuse.clone()));
            }
        });
        Self { url, link, _listener: task }
    }

    pub fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }

    pub fn silence(&self) {
        self.link.send_replace(Link::Silent);
    }

    pub fn drop_reply_to(&self, text: &'static str) {
        self.link.send_replace(Link::Trap(text));
    }

    pub fn restore(&self) {
        self.link.send_replace(Link::Open);
    }
}

async fn connect(mut client: TcpStream, server: String, link: watch::Sender<Link>, fuse: Fuse) {
    let Ok(mut server) = TcpStream::connect(server).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut watched = link.subscribe();
    tokio::select! {
        biased;
        _ = watched.wait_for(|link| *link == Link::Cut) => {}
        _ = pump(from_client, to_server, link.clone(), Some(fuse)) => {}
        _ = pump(from_server, to_client, link, None) => {}
    }
}

/// Copies one way. The client's way has the fuse.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    link: watch::Sender<Link>,
    fuse: Option<Fuse>,
) -> Option<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
        let state = *link.subscribe().wait_for(|link| matches!(link, Link::Open | Link::Trap(_))).await.ok()?;
        if fuse.as_ref().is_some_and(|fuse| fuse.0.fetch_sub(1, SeqCst) <= 0) {
            return None;
        }
        to.write_all(&buffer[..length]).await.ok()?;
        if matches!(state, Link::Trap(text) if String::from_utf8_lossy(&buffer[..length]).contains(text)) {
            link.send_replace(Link::Open);
            return None;
        }
    }
}
