//! `platform token`

use std::time::Duration;

use anyhow::Result;

use super::output::{self, Format};
use crate::{config::Settings, runtime::setting::Period};

const SCOPED_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Arguments {
    /// Only read this timeline, or those that match a prefix and *. Without it, the token has full access
    #[arg(long, value_name = "PATTERN")]
    read: Vec<String>,
    /// How long it lasts, such as 15m or 7d [default: 1h with --read, or else for ever]
    #[arg(long, value_name = "DURATION")]
    expires: Option<Period>,
    #[command(flatten)]
    format: Format,
}

pub fn run(Arguments { read, expires, format }: Arguments, settings: &Settings) -> Result<()> {
    let lifetime = expires.map(|period| period.0).or((!read.is_empty()).then_some(SCOPED_LIFETIME));
    let token = settings.tokens()?.mint(read, lifetime)?;
    if format.json { output::line(serde_json::json!({ "token": token })) } else { output::line(token) }
}
