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

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    let posts = settings.open_posts().await?;
    match command {
        Command::Export { format, which: Which { source, since, until }, .. } => {
            let output = BufWriter::with_capacity(1 << 16, std::io::stdout());
            posts.export(Selection { source, since, until }, format, output).await.map_err(output::excuse)
        }
        Command::Delete { which: Which { source, since, until }, format } => {
            ensure!(source.is_some() || since.or(until).is_some(), "name the posts with --source, --since or --until");
            let deleted = posts.delete(Selection { source, since, until }).await?;
            output::line(if format.json { format!(r#"{{"deleted":{deleted}}}"#) } else { format!("{deleted} deleted") })
        }
    }
}
