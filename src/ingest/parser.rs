//! Pieces of text into batches, on several threads.
//!
//! Pieces are dealt in turn to scouts, which parse the whole lines in them. One more thread takes the pieces back in
//! order, and parses what the scouts left: records that span pieces or lines, and any piece with a fault.

use std::{
    io,
    ops::RangeInclusive,
    path::PathBuf,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use tokio::sync::mpsc;

use super::{
    Batch, Hints, Splitter,
    format::Fault,
    split::{CHUNK, Scouted},
};

const PIECE_BYTES: usize = 1 << 20;
/// More would outrun any store.
const SCOUTS: usize = 3;
/// A batch shares one commit. It is closed at so many records or so much text, at this age, or when the input pauses.
/// The records double from one batch to the next, so that the store starts early and then commits seldom.
const RECORDS: RangeInclusive<usize> = 4_096..=32_768;
const TEXT_BYTES: usize = 8 << 20;
const AGE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(25);

/// What the parser takes.
pub enum Piece {
    /// A text of this name begins.
    Begin(String),
    /// More of it, or nothing at its end.
    Bytes {
        buffer: Box<[u8]>,
        length: usize,
    },
    Fault(Fault),
    /// All that this path stands for has been read.
    Done(PathBuf),
}

/// The way in. The threads end when it is dropped.
pub struct Parser {
    scouts: Vec<SyncSender<Piece>>,
    /// Has one for each piece that is dealt, so that a scout who is late is not taken for a pause in the input.
    tickets: Sender<()>,
    spare: Receiver<Box<[u8]>>,
}

impl Parser {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        hints: Hints,
        batches: mpsc::Sender<Batch>,
    ) -> io::Result<Self> {
        let (mut scouts, mut reports, (used, spare)) = (Vec::new(), Vec::new(), channel());
        for _ in 0..thread::available_parallelism()?.get().min(SCOUTS) {
            let ((deal, dealt), (report, reported), hints) = (sync_channel(1), sync_channel(1), hints.clone());
            thread::Builder::new().name("scout".into()).spawn_scoped(scope, move || scout(dealt, &hints, &report))?;
            scouts.push(deal);
            reports.push(reported);
        }
        let gatherer = Gatherer::new(hints, batches, used);
        let (tickets, due) = channel();
        thread::Builder::new().name("parser".into()).spawn_scoped(scope, move || gatherer.run(&due, &reports))?;
        Ok(Self { scouts, tickets, spare })
    }

    /// Room for the next [`Piece::Bytes`].
    pub fn buffer(&self) -> Box<[u8]> {
        self.spare.try_recv().unwrap_or_else(|_| vec![0; PIECE_BYTES].into())
    }

    /// Fails if nobody takes the batches any more.
    pub fn send(&mut self, piece: Piece) -> io::Result<()> {
        let sent = self.scouts[0].send(piece).ok().and_then(|()| self.tickets.send(()).ok());
        self.scouts.rotate_left(1);
        sent.ok_or(io::ErrorKind::ConnectionAborted.into())
    }
}

type Report = (Piece, Option<Scouted>);

fn scout(pieces: Receiver<Piece>, hints: &Hints, reports: &SyncSender<Report>) -> Option<()> {
    // The store's one writer sets the pace, so it goes first when cores are short. On Linux this concerns one thread.
    let _only_slower_without = rustix::process::nice(10);
    pieces.into_iter().try_for_each(|piece| {
        let Piece::Bytes { buffer, length } = &piece else { return reports.send((piece, None)).ok() };
        let scouted = Scouted::find(&buffer[..*length], hints);
        reports.send((piece, scouted)).ok()
    })
}

struct Gatherer {
    splitter: Splitter,
    hints: Hints,
    /// That of the text in hand.
    folder: String,
    /// Whether the path in hand has had a post or a marker.
    found: bool,
    batch: Batch,
    /// The records that fill it.
    full: usize,
    text_bytes: usize,
    opened: Instant,
    batches: mpsc::Sender<Batch>,
    used: Sender<Box<[u8]>>,
}

impl Gatherer {
    fn new(hints: Hints, batches: mpsc::Sender<Batch>, used: Sender<Box<[u8]>>) -> Self {
        let (splitter, folder, batch, opened) = (Splitter::new(""), String::new(), Batch::default(), Instant::now());
        Self {
            splitter,
            hints,
            folder,
            found: false,
            batch,
            full: *RECORDS.start(),
            text_bytes: 0,
            opened,
            batches,
            used,
        }
    }

    fn run(mut self, tickets: &Receiver<()>, scouts: &[Receiver<Report>]) -> Option<()> {
        for scout in scouts.iter().cycle() {
            let Some(report) = self.wait(tickets, PAUSE).and_then(|()| self.wait(scout, AGE)) else { break };
            self.take(report)?;
        }
        self.close_batch()
    }

    /// What `channel` has next. The batch is closed if that takes longer than `patience`.
    fn wait<T>(&mut self, channel: &Receiver<T>, patience: Duration) -> Option<T> {
        match channel.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => self.close_batch().and_then(|()| channel.recv().ok()),
            next => next.ok(),
        }
    }

    fn take(&mut self, (piece, scouted): Report) -> Option<()> {
        match piece {
            Piece::Begin(name) => {
                // An archive's owner wrote the posts beside its `account.js`, and no others.
                let beside = name.rsplit_once('/').map_or("", |(folder, _)| folder);
                if beside != self.folder {
                    (self.hints.owner, self.folder) = (None, beside.into());
                }
                self.splitter = Splitter::new(&name);
            }
            Piece::Bytes { buffer, length } => {
                let chunks = self.splitter.read(&buffer[..length], scouted, &mut self.hints);
                let _the_reader_may_be_done = self.used.send(buffer);
                for mut chunk in chunks {
                    // What a stream said of its own state, long ago.
                    chunk.remarks.clear();
                    self.found |= !(chunk.posts.is_empty() && chunk.markers.is_empty());
                    self.add(chunk)?;
                }
            }
            Piece::Fault(fault) => self.add(Batch { unreadable: vec![fault], ..Batch::default() })?,
            Piece::Done(_) if std::mem::take(&mut self.found) => {}
            Piece::Done(path) => self.batch.remarks.push(format!("{} holds no posts", path.display())),
        }
        Some(())
    }

    fn add(&mut self, chunk: Batch) -> Option<()> {
        self.text_bytes += chunk.text_bytes();
        self.batch.append(chunk);
        let is_full = self.batch.len() >= self.full || self.text_bytes >= TEXT_BYTES;
        if is_full || self.opened.elapsed() >= AGE { self.close_batch() } else { Some(()) }
    }

    fn close_batch(&mut self) -> Option<()> {
        if self.batch.len() > 0 || !self.batch.remarks.is_empty() {
            self.full = (2 * self.full).min(*RECORDS.end());
            // While batches fill, each takes one allocation of a steady size, which the allocator can reuse.
            let room = (self.full + CHUNK).min(2 * self.batch.posts.len());
            let next = Batch { posts: Vec::with_capacity(room), ..Batch::default() };
            self.batches.blocking_send(std::mem::replace(&mut self.batch, next)).ok()?;
        }
        (self.text_bytes, self.opened) = (0, Instant::now());
        Some(())
    }
}
