//! `platform ingest`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::{
    Platform, input,
    output::{self, Format},
    role::{self, Opened},
};
use crate::{
    config::Settings,
    ingest::{Ending, Files, Hints, Ingest, Report},
    model::to_json,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, folders, - for standard input, `demo`, or live sources in the settings [default: all of those]
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The source that files' posts are stored under. If the settings have it, its `store` and `action` apply
    #[arg(long, default_value = "files", value_name = "NAME")]
    source: String,
    /// Batch compliance files are about users, and not posts
    #[arg(long)]
    user_compliance: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    role: role::Monitoring,
}

pub async fn run(arguments: Arguments, settings: &Settings, platform: &Platform) -> Result<()> {
    let is_live = |path: &PathBuf| path.to_str().is_some_and(|name| settings.source.is_live(name));
    let configured =
        settings.source.0.keys().map(PathBuf::from).filter(|name| arguments.sources.is_empty() && is_live(name));
    let (live, paths): (Vec<_>, Vec<_>) = arguments.sources.iter().cloned().chain(configured).partition(is_live);
    let live = live.iter().map(|name| name.display().to_string()).unique().collect_vec();
    ensure!(
        !(live.is_empty() && paths.is_empty()),
        "there is nothing to ingest: name a file, a folder, - or `demo`, or add a [source.NAME] table to the settings"
    );
    if let Some(path) = paths.iter().find(|path| *path != Path::new("-") && !path.exists()) {
        bail!(
            "{} is not a file, a folder, `demo`, or one of the sources {:?}",
            path.display(),
            settings.source.0.keys()
        );
    }
    let (files, report) = (Files::find(&paths)?, Report::default());
    let names = live.iter().cloned().chain((!paths.is_empty()).then(|| arguments.source.clone())).collect_vec();
    let ended = role::run(&arguments.role, settings, platform, async |opened, stop| {
        let ingest = opened.ingest(&names).await?;
        opened.health.started();
        if !paths.is_empty() {
            let (progress, hints) =
                (input::bar(files.bytes)?, Hints { user_compliance: arguments.user_compliance, owner: None });
            let remark = |text: &str| progress.suspend(|| eprintln!("{}", output::plain(text)));
            let read = ingest.read((&arguments.source, hints), files, &progress, (&report, remark), &stop).await;
            progress.finish_and_clear();
            read?;
        }
        stream(&ingest, &live, &report, &stop).await
    })
    .await;
    let account = report.account();
    if ended.is_ok() || account.read > 0 {
        output::line(if arguments.format.json { to_json(&account) } else { account.to_string() })?;
    }
    ended?;
    ensure!(account.unreadable == 0 || !live.is_empty(), "some records could not be read; all the others are ingested");
    Ok(())
}

/// Runs the sources with `autostart`.
pub async fn autostart(opened: &Opened<'_>, names: &[String], stop: CancellationToken) -> Result<()> {
    stream(&opened.ingest(names).await?, names, &Report::default(), &stop).await
}

/// A source that fails stops the others, so that the process ends and its failure is seen.
async fn stream(ingest: &Ingest, names: &[String], report: &Report, stop: &CancellationToken) -> Result<()> {
    let stop = stop.child_token();
    let run = async |name: &String| {
        if ingest.stream(name, report, &stop).await.inspect_err(|_| stop.cancel())? == Ending::Spent {
            tracing::info!(source = name, "its budget is spent, so it has stopped");
        }
        Ok(())
    };
    join_all(names.iter().map(run)).await.into_iter().collect()
}
