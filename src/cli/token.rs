//! `platform token`

use std::time::Duration;

use anyhow::Result;

use super::output::{self, Format};
use crate::{config::Settings, http::Scope, runtime::setting::Period};

const SCOPED_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Arguments {
    /// Only read this timeline, or those that match a prefix and *. Without it, the token has full access
    #[arg(long, value_name = "PATTERN")]
    read: Vec<String>,
    /// Also read this timeline, and mark it as seen and read
    #[arg(long, value_name = "PATTERN")]
    mark: Vec<String>,
    /// How long it lasts, such as 15m or 7d [default: 1h with --read, or else for ever]
    #[arg(long, value_name = "DURATION")]
    expires: Option<Period>,
    #[command(flatten)]
    format: Format,
}

pub fn run(Arguments { read, mark, expires, format }: Arguments, settings: &Settings) -> Result<()> {
    let lifetime = expires.map(|period| period.0).or((read.len() + mark.len() > 0).then_some(SCOPED_LIFETIME));
    let token = settings.tokens()?.mint(Scope { read, mark }, lifetime)?;
    if format.json { output::line(serde_json::json!({ "token": token })) } else { output::line(token) }
}
