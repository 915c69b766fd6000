//! Files, folders and standard input: one thread unpacks and parses while the last batch is being stored.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use itertools::Itertools;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Batch, Hints, Ingest, Report, Splitter, format::Fault, sink::Sink, unpack};

/// Chunks that may wait for the store, and that share a commit.
const CHUNKS: usize = 64;
const READ_BYTES: usize = 1 << 20;
/// After a stop, how long a pipe that has gone quiet is waited for.
const LAST_CALL: Duration = Duration::from_millis(250);

/// Some files to read, each of which is known to be there.
pub struct Files {
    /// Each path as it was named, and the files that it stands for.
    named: Vec<(PathBuf, Vec<PathBuf>)>,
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
        let (chunks, mut parsed) = mpsc::channel(CHUNKS);
        let mut reader = Reader {
            chunks,
            hints,
            stop: stop.clone(),
            buffer: vec![0; READ_BYTES],
            found: false,
            folder: String::new(),
        };
        let progress = progress.clone();
        let reader = tokio::task::spawn_blocking(move || reader.all(&files, &progress));
        loop {
            let mut chunks = Vec::new();
            let received = match stop.run_until_cancelled(parsed.recv_many(&mut chunks, CHUNKS)).await {
                Some(received) => received,
                None => timeout(LAST_CALL, parsed.recv_many(&mut chunks, CHUNKS)).await.unwrap_or(0),
            };
            if received == 0 {
                break;
            }
            let batch: Batch = chunks.into_iter().collect();
            batch.unreadable.iter().for_each(|Fault { place, cause }| remark(&format!("{place}: {cause}")));
            batch.remarks.iter().for_each(|text| remark(text));
            sink.take(batch).await.context("the files were not read to their end; it is safe to run again")?;
        }
        ensure!(!stop.is_cancelled(), "stopped before the end; what was read is stored, and it is safe to run again");
        Ok(reader.await??)
    }
}

struct Reader {
    chunks: mpsc::Sender<Batch>,
    hints: Hints,
    stop: CancellationToken,
    buffer: Vec<u8>,
    /// Whether the path that is being read has had a post or a delete.
    found: bool,
    /// That of the last text.
    folder: String,
}

impl Reader {
    fn all(&mut self, files: &Files, progress: &ProgressBar) -> io::Result<()> {
        for (named, files) in &files.named {
            self.found = false;
            if named == Path::new("-") {
                unpack::visit(self, "-", true, &mut progress.wrap_read(io::stdin()))?;
            }
            for path in files {
                let name = path.display().to_string();
                match File::open(path) {
                    Ok(file) => unpack::visit_file(self, &name, path == named, &mut progress.wrap_read(file))?,
                    Err(error) => unpack::Visitor::fault(self, &name, error)?,
                }
            }
            if !self.found {
                self.send(Batch { remarks: vec![format!("{} holds no posts", named.display())], ..Batch::default() })?;
            }
        }
        Ok(())
    }

    fn send(&mut self, chunk: Batch) -> io::Result<()> {
        self.found |= !(chunk.posts.is_empty() && chunk.markers.is_empty());
        self.chunks.blocking_send(chunk).map_err(|_| io::ErrorKind::ConnectionAborted.into())
    }
}

impl unpack::Visitor for Reader {
    fn text(&mut self, name: &str, text: &mut dyn Read) -> io::Result<()> {
        // An archive's owner wrote the posts beside its `account.js`, and no others.
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        if folder != self.folder {
            (self.hints.owner, self.folder) = (None, folder.into());
        }
        let mut splitter = Splitter::new(name);
        loop {
            if self.stop.is_cancelled() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let read = text.read(&mut self.buffer);
            let length = *read.as_ref().unwrap_or(&0);
            splitter.push(&self.buffer[..length], length == 0);
            while let Some(mut chunk) = splitter.chunk(&mut self.hints) {
                // What a stream said of its own state, long ago.
                chunk.remarks.clear();
                self.send(chunk)?;
            }
            if length == 0 {
                return read.map(drop);
            }
        }
    }

    fn fault(&mut self, name: &str, error: io::Error) -> io::Result<()> {
        if self.stop.is_cancelled() || self.chunks.is_closed() {
            return Err(error);
        }
        self.send(Batch {
            unreadable: vec![Fault { place: name.into(), cause: error.to_string() }],
            ..Batch::default()
        })
    }
}
