//! Printing data, without a panic when the reader has gone.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;

/// How to print.
#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, as the API would
    #[arg(long)]
    pub json: bool,
}

pub fn line(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| excuse(error.into()))
}

/// Standard output was closed, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ReaderGone;

/// For an error from writing to standard output.
pub fn excuse(error: anyhow::Error) -> anyhow::Error {
    let gone = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if gone { ReaderGone.into() } else { error }
}

/// Users' text, with anything that a terminal would obey written out.
pub fn plain(text: &str) -> String {
    text.chars().map(|next| if next.is_control() { next.escape_default().to_string() } else { next.into() }).collect()
}

/// Rows under a heading, in columns.
pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> =
        [heading.map(String::from)].into_iter().chain(rows.map(|row| row.map(|cell| plain(&cell)))).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let padded =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().try_for_each(|row| line(padded(row).trim_end()))
}
