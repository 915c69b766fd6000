//! Printing data, without a panic when the reader has gone.

use std::{fmt::Display, io::Write};

use anyhow::Result;

/// How to print.
#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, as the API would
    #[arg(long)]
    pub json: bool,
}

pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Users' text, with anything that a terminal would obey written out.
pub fn plain(text: &str) -> String {
    text.chars().map(|next| if next.is_control() { next.escape_default().to_string() } else { next.into() }).collect()
}
