//! Files into chunks of records, on two threads: one reads and unpacks, and the other parses.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
};

use indicatif::ProgressBar;
use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;

use super::{Batch, Hints, Splitter, format::Fault, unpack};

const PIECE_BYTES: usize = 1 << 20;
/// Pieces that may wait to be parsed.
const PIECES: usize = 4;

/// A path as it was named, and the files that it stands for.
pub type Named = (PathBuf, Vec<PathBuf>);

/// What goes from one thread to the other.
enum Piece {
    /// A text of this name begins.
    Begin(String),
    /// More of it, or nothing at its end.
    Bytes(Vec<u8>),
    Fault(Fault),
    /// All that this path stands for has been read.
    Done(PathBuf),
}

/// Reads until the end, a `stop`, or nobody takes the `chunks`.
pub fn read(
    paths: &[Named],
    hints: Hints,
    chunks: &Sender<Batch>,
    progress: &ProgressBar,
    stop: CancellationToken,
) -> io::Result<()> {
    let (pieces, received) = sync_channel(PIECES);
    thread::scope(|scope| {
        thread::Builder::new().name("parser".into()).spawn_scoped(scope, || parse(received, hints, chunks))?;
        Unpacker { pieces, stop, buffer: vec![0; PIECE_BYTES] }.all(paths, progress)
    })
}

fn parse(pieces: Receiver<Piece>, mut hints: Hints, chunks: &Sender<Batch>) -> Option<()> {
    let (mut splitter, mut folder, mut found) = (Splitter::new(""), String::new(), false);
    let send = |chunk| chunks.blocking_send(chunk).ok();
    for piece in pieces {
        match piece {
            Piece::Begin(name) => {
                // An archive's owner wrote the posts beside its `account.js`, and no others.
                let beside = name.rsplit_once('/').map_or("", |(folder, _)| folder);
                if beside != folder {
                    (hints.owner, folder) = (None, beside.into());
                }
                splitter = Splitter::new(&name);
            }
            Piece::Bytes(bytes) => {
                splitter.push(&bytes, bytes.is_empty());
                while let Some(mut chunk) = splitter.chunk(&mut hints) {
                    // What a stream said of its own state, long ago.
                    chunk.remarks.clear();
                    found |= !(chunk.posts.is_empty() && chunk.markers.is_empty());
                    send(chunk)?;
                }
            }
            Piece::Fault(fault) => send(Batch { unreadable: vec![fault], ..Batch::default() })?,
            Piece::Done(_) if std::mem::take(&mut found) => {}
            Piece::Done(path) => {
                send(Batch { remarks: vec![format!("{} holds no posts", path.display())], ..Batch::default() })?;
            }
        }
    }
    Some(())
}

struct Unpacker {
    pieces: SyncSender<Piece>,
    stop: CancellationToken,
    buffer: Vec<u8>,
}

impl Unpacker {
    fn all(mut self, paths: &[Named], progress: &ProgressBar) -> io::Result<()> {
        for (named, files) in paths {
            if named == Path::new("-") {
                unpack::visit(&mut self, "-", true, &mut progress.wrap_read(io::stdin()))?;
            }
            for path in files {
                let name = path.display().to_string();
                match File::open(path) {
                    Ok(file) => unpack::visit_file(&mut self, &name, path == named, &mut progress.wrap_read(file))?,
                    Err(error) => unpack::Visitor::fault(&mut self, &name, error)?,
                }
            }
            self.send(Piece::Done(named.clone()))?;
        }
        Ok(())
    }

    fn send(&self, piece: Piece) -> io::Result<()> {
        self.pieces.send(piece).map_err(|_| io::ErrorKind::ConnectionAborted.into())
    }
}

impl unpack::Visitor for Unpacker {
    fn text(&mut self, name: &str, text: &mut dyn Read) -> io::Result<()> {
        self.send(Piece::Begin(name.into()))?;
        while !self.stop.is_cancelled() {
            let read = text.read(&mut self.buffer);
            let length = *read.as_ref().unwrap_or(&0);
            self.send(Piece::Bytes(self.buffer[..length].into()))?;
            if length == 0 {
                return read.map(drop);
            }
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    fn fault(&mut self, name: &str, error: io::Error) -> io::Result<()> {
        if self.stop.is_cancelled() {
            return Err(error);
        }
        self.send(Piece::Fault(Fault { place: name.into(), cause: error.to_string() }))
    }
}
