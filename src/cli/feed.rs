//! `platform feed`

use std::{io::BufWriter, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    input,
    output::{self, Format},
};
use crate::{
    config::Settings,
    feed::{Feed, Imported, Page, Paging},
    model::{Key, to_json},
    runtime::Health,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Apply files of operations, one JSON line each. A bad line is reported, and the rest go on
    Import {
        /// Files, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Print the operations that would make the same feeds again
    Export {
        #[command(flatten)]
        format: Format,
    },
    /// Print a page of a timeline
    Read {
        timeline: Key,
        /// How many events, at most [default: 20]
        #[arg(long)]
        limit: Option<usize>,
        /// Where the page before ended
        #[arg(long, allow_hyphen_values = true)]
        cursor: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    let feed = settings.open_feed(&Health::default()).await?;
    match command {
        Command::Import { files, format } => import(&feed, &files, &format).await,
        Command::Export { .. } => {
            feed.export(BufWriter::with_capacity(1 << 16, std::io::stdout())).await.map(drop).map_err(output::excuse)
        }
        Command::Read { timeline, limit, cursor, format } => {
            let page = feed.timeline(&timeline, Paging::new(limit, cursor.as_deref())?).await?;
            if format.json { output::line(page.json) } else { print(&page) }
        }
    }
}

async fn import(feed: &Feed, files: &[PathBuf], format: &Format) -> Result<()> {
    let (progress, mut account) = (input::progress(files)?, Imported::default());
    for file in files {
        let refused = |line, cause: &_| {
            progress.suspend(|| eprintln!("{}:{line}: {:.1000}", file.display(), output::plain(&format!("{cause}"))));
        };
        let imported = feed.import(input::open(file, &progress)?, &mut account, refused).await;
        imported.with_context(|| format!("{} was not imported to its end; it is safe to run again", file.display()))?;
    }
    progress.finish_and_clear();
    let Imported { changed, unchanged, refused } = account;
    output::line(if format.json {
        to_json(&account)
    } else {
        format!("{changed} changed, {unchanged} unchanged, {refused} refused")
    })?;
    ensure!(refused == 0, "some lines were refused; all the others are imported");
    Ok(())
}

fn print(page: &Page) -> Result<()> {
    #[derive(Deserialize)]
    struct Rows {
        events: Vec<Row>,
    }

    #[derive(Deserialize)]
    struct Row {
        time: String,
        key: String,
        kind: String,
        data: Box<RawValue>,
    }

    for Row { time, key, kind, data } in serde_json::from_str::<Rows>(&page.json)?.events {
        output::line(output::plain(&format!("{time:27}  {key}  {kind}  {data}")))?;
    }
    page.next.iter().for_each(|next| eprintln!("more: --cursor {next}"));
    Ok(())
}
