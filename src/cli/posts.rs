//! `platform posts`

use std::io::BufWriter;

use anyhow::{Result, ensure};

use super::output::{self, Format};
use crate::{
    config::Settings,
    model::Time,
    nearby::{Form, Selection},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the stored posts
    Export {
        #[arg(long, value_enum, default_value = "jsonl")]
        format: Form,
        /// The same as --format jsonl
        #[arg(long, conflicts_with = "format")]
        json: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Delete stored posts. They can be ingested again
    Delete {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// Only those that this source brought
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only those from this time on, such as 2020-01-31T00:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Only those from before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
}

impl Which {
    fn selection(self) -> Result<Selection> {
        let Self { source, since, until } = self;
        Time::in_order(since, until)?;
        Ok(Selection { source, since, until })
    }
}

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    let posts = settings.open_posts().await?;
    match command {
        Command::Export { format, which, .. } => {
            let output = BufWriter::with_capacity(1 << 16, std::io::stdout());
            posts.export(which.selection()?, format, output).await.map_err(output::excuse)
        }
        Command::Delete { which, format } => {
            let is_named = which.source.is_some() || which.since.or(which.until).is_some();
            ensure!(is_named, "name the posts with --source, --since or --until");
            let deleted = posts.delete(which.selection()?).await?;
            output::line(if format.json { format!(r#"{{"deleted":{deleted}}}"#) } else { format!("{deleted} deleted") })
        }
    }
}
