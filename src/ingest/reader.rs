//! Reads and unpacks files, and hands their text to the parser in pieces.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
};

use indicatif::ProgressBar;
use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;

use super::{
    Batch, Hints,
    format::Fault,
    parser::{Parser, Piece},
    unpack,
};

/// A path as it was named, and the files that it stands for.
pub type Named = (PathBuf, Vec<PathBuf>);

/// Reads until the end, a `stop`, or nobody takes the `batches`.
pub fn read(
    paths: &[Named],
    hints: Hints,
    batches: Sender<Batch>,
    progress: &ProgressBar,
    stop: CancellationToken,
) -> io::Result<()> {
    thread::scope(|scope| Unpacker { parser: Parser::start(scope, hints, batches)?, stop }.all(paths, progress))
}

struct Unpacker {
    parser: Parser,
    stop: CancellationToken,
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
            self.parser.send(Piece::Done(named.clone()))?;
        }
        Ok(())
    }
}

impl unpack::Visitor for Unpacker {
    fn text(&mut self, name: &str, text: &mut dyn Read) -> io::Result<()> {
        self.parser.send(Piece::Begin(name.into()))?;
        while !self.stop.is_cancelled() {
            let mut buffer = self.parser.buffer();
            let read = text.read(&mut buffer);
            let length = *read.as_ref().unwrap_or(&0);
            self.parser.send(Piece::Bytes { buffer, length })?;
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
        self.parser.send(Piece::Fault(Fault { place: name.into(), cause: error.to_string() }))
    }
}
