//! `platform feed-server`

use std::{io::IsTerminal, net::SocketAddr};

use anyhow::{Context, Result};

use super::{Platform, role};
use crate::{
    config::Settings,
    http::{self, Services},
    runtime::{Health, shutdown, telemetry},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen [default: 127.0.0.1:4567]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub async fn run(arguments: Arguments, settings: &Settings, platform: &Platform) -> Result<()> {
    telemetry::start_metrics()?;
    let health = Health::default();
    shutdown::run(&health, settings.drain.0, async |stop| {
        let services = Services {
            tokens: settings.tokens()?,
            feed: settings.open_feed(&health).await?,
            control: settings.open_control(&platform.activities).await?,
            health: health.clone(),
        };
        let socket = role::bind(arguments.listen.unwrap_or(settings.http.listen)).await?;
        let url = format!("http://{}", socket.local_addr()?);
        tracing::info!(url, store = %settings.feed.home(&settings.storage()?)?, "serving feeds");
        if std::io::stderr().is_terminal() {
            suggest(&url)?;
        }
        http::serve(socket, &settings.http, services, stop).await;
        Ok(())
    })
    .await
}

fn suggest(url: &str) -> Result<()> {
    let program = std::env::args().next().context("the program has no name")?;
    eprintln!(
        r#"
Try this in another terminal:

  auth="Authorization: Bearer $({program} token)"
  curl -H "$auth" {url}/v1/events -d '{{"timelines": ["me"], "data": {{"text": "Hello"}}}}'
  curl -H "$auth" {url}/v1/timelines/me
"#
    );
    Ok(())
}
