//! Files, folders and standard input: one batch is parsed while the last is stored and the one before is passed on.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use itertools::Itertools;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Batch, Hints, Ingest, Report, format::Fault, reader, sink::Sink, unpack};

/// After a stop, how long a pipe that has gone quiet is waited for. What was read is parsed well within it.
const LAST_CALL: Duration = Duration::from_secs(1);

/// Some files to read, each of which is known to be there.
pub struct Files {
    named: Vec<reader::Named>,
    /// Their size.
    pub bytes: u64,
}

impl Files {
    /// Looks into folders, and takes `-` for standard input.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self { named: Vec::new(), bytes: 0 };
        for path in paths {
            let mut files = Vec::new();
            if path != Path::new("-") {
                found.bytes += walk(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
            }
            found.named.push((path.clone(), files));
        }
        Ok(found)
    }
}

fn walk(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<u64> {
    let metadata = path.metadata()?;
    if !metadata.is_dir() {
        files.push(path.into());
        return Ok(metadata.len());
    }
    let entries: Vec<_> = path.read_dir()?.map_ok(|entry| entry.path()).try_collect()?;
    // A link to a folder could lead in a circle.
    let wanted = |entry: &PathBuf| {
        !(unpack::is_hidden(entry.strip_prefix(path).unwrap_or(entry)) || entry.is_symlink() && !entry.is_file())
    };
    entries.into_iter().filter(wanted).sorted().map(|entry| walk(&entry, files)).sum()
}

impl Ingest {
    /// Reads `files` as the source `name`, adding to `report`. `remark` is told of each record that cannot be read.
    pub async fn read(
        &self,
        (name, hints): (&str, Hints),
        files: Files,
        progress: &ProgressBar,
        (report, remark): (&Report, impl Fn(&str)),
        stop: &CancellationToken,
    ) -> Result<()> {
        let sink = Sink::new(self, name, &self.sources.0.get(name).cloned().unwrap_or_default(), report, None, stop)?;
        sink.prepare().await?;
        let (batches, mut parsed) = mpsc::channel(1);
        let (progress, halt) = (progress.clone(), stop.clone());
        let reader = tokio::task::spawn_blocking(move || reader::read(&files.named, hints, batches, &progress, halt));
        let mut next_batch = async || {
            let batch = match stop.run_until_cancelled(parsed.recv()).await {
                Some(batch) => batch?,
                None => timeout(LAST_CALL, parsed.recv()).await.ok()??,
            };
            batch.unreadable.iter().for_each(|Fault { place, cause }| remark(&format!("{place}: {cause}")));
            batch.remarks.iter().for_each(|text| remark(text));
            Some(batch)
        };
        take_all(&sink, &mut next_batch)
            .await
            .context("the files were not read to their end; it is safe to run again")?;
        ensure!(!stop.is_cancelled(), "stopped before the end; what was read is stored, and it is safe to run again");
        Ok(reader.await??)
    }
}

/// Stores each batch while the one before is passed on. Neither is cut short when the other fails.
async fn take_all(sink: &Sink<'_>, next_batch: &mut impl AsyncFnMut() -> Option<Batch>) -> Result<()> {
    let failed = CancellationToken::new();
    let mut store_next = async || match failed.run_until_cancelled(next_batch()).await.flatten() {
        Some(batch) => sink.store(batch).await.map(Some),
        None => Ok(None),
    };
    let mut last = store_next().await?;
    while let Some(stored) = last {
        let pass_on = async {
            let passed = sink.pass_on(&stored).await.inspect_err(|_| failed.cancel());
            // Freeing a batch takes milliseconds, for which the next would be kept from the store.
            tokio::task::spawn_blocking(move || drop(stored));
            passed
        };
        let (next, passed) = tokio::join!(biased; store_next(), pass_on);
        // What was stored is counted even if it is never passed on.
        if let (Ok(Some(next)), Err(_)) = (&next, &passed) {
            sink.count(&next.account).await;
        }
        last = passed.and(next)?;
    }
    Ok(())
}
