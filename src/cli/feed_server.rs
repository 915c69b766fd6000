//! `platform feed-server`

use std::{io::IsTerminal, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use super::{
    Platform,
    role::{self, Opened},
};
use crate::{
    config::Settings,
    http::{self, Scope, Services, Tokens},
};

/// How long the link that is printed signs a browser in.
const LINK_LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen [default: 127.0.0.1:4567]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub role: role::Monitoring,
}

pub async fn run(arguments: Arguments, settings: &Settings, platform: &Platform) -> Result<()> {
    role::run(&arguments.role, settings, platform, async |opened, stop| serve(opened, arguments.listen, stop).await)
        .await
}

pub async fn serve(opened: &Opened<'_>, address: Option<SocketAddr>, stop: CancellationToken) -> Result<()> {
    // Each live stream is an open file, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;
    let settings = opened.settings;
    let services = Services {
        tokens: settings.tokens()?,
        feed: opened.feed().await?,
        posts: opened.posts().await?,
        control: opened.control().await?,
        subscribers: settings.queues()?,
        sources: settings.source.0.keys().cloned().collect(),
        health: opened.health.clone(),
    };
    let socket = role::bind(address.unwrap_or(settings.http.listen)).await?;
    let url = format!("http://{}", socket.local_addr()?);
    opened.health.started();
    tracing::info!(url, store = %settings.feed.home(&settings.storage()?)?, "serving feeds");
    // Only on a terminal, since the link holds a token and a log is kept.
    if std::io::stderr().is_terminal() {
        suggest(&url, &services.tokens)?;
    }
    http::serve(socket, &settings.http, services, stop).await;
    Ok(())
}

fn suggest(url: &str, tokens: &Tokens) -> Result<()> {
    let program = std::env::args().next().context("the program has no name")?;
    let token = tokens.mint(Scope::default(), Some(LINK_LIFETIME))?;
    eprintln!(
        r#"
Open the map and the console:

  {url}/#token={token}

Or try this in another terminal:

  auth="Authorization: Bearer $({program} token)"
  curl -H "$auth" {url}/v1/events -d '{{"timelines": ["me"], "data": {{"text": "Hello"}}}}'
  curl -H "$auth" {url}/v1/timelines/me
"#
    );
    Ok(())
}
