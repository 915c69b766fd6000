//! A queue of lines on disk, in files that are deleted whole once they are stored.
//!
//! Taking the newest file ends it, so a lone line is stored at once, and a slow store gets large batches.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

const SEGMENT_BYTES: u64 = 4 << 20;

pub struct Spool {
    folder: PathBuf,
    capacity: u64,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Segment>,
    /// The last of those that wait, while it takes more.
    open: Option<File>,
    next: u64,
    bytes: u64,
    closed: bool,
}

pub struct Segment {
    pub path: PathBuf,
    bytes: u64,
}

impl Spool {
    /// Takes up whatever an earlier run left.
    pub fn open(folder: PathBuf, capacity: u64) -> Result<Self> {
        let mut found = Vec::new();
        let listed = fs::create_dir_all(&folder).and_then(|()| folder.read_dir());
        for entry in listed.with_context(|| format!("cannot open the spool {}", folder.display()))? {
            let (path, bytes) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?.len())))?;
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok());
            found.extend(number.map(|number| (number, Segment { path, bytes })));
        }
        found.sort_by_key(|(number, _)| *number);
        let state = State {
            next: found.last().map_or(0, |(number, _)| number + 1),
            bytes: found.iter().map(|(_, segment)| segment.bytes).sum(),
            waiting: found.into_iter().map(|(_, segment)| segment).collect(),
            ..State::default()
        };
        Ok(Self { folder, capacity, state: Mutex::new(state), changed: Notify::new() })
    }

    /// The line outlives the process once this returns. It is not synced, since reading must not wait.
    pub fn push(&self, line: &[u8]) -> Result<()> {
        let (mut state, line) = (self.state.lock(), [line, b"\n"].concat());
        let failed = || format!("cannot write to the spool {}", self.folder.display());
        let mut file = match state.open.take() {
            Some(file) => file,
            None => {
                let path = self.folder.join(format!("{:012}.jsonl", state.next));
                let file = File::create(&path).with_context(failed)?;
                state.next += 1;
                state.waiting.push_back(Segment { path, bytes: 0 });
                file
            }
        };
        file.write_all(&line).with_context(failed)?;
        state.bytes += line.len() as u64;
        let last = state.waiting.back_mut().expect("the open file is waiting");
        last.bytes += line.len() as u64;
        state.open = (last.bytes < SEGMENT_BYTES.min(self.capacity / 4)).then_some(file);
        self.changed.notify_waiters();
        Ok(())
    }

    /// The oldest segment, or `None` once the spool is closed and empty.
    pub async fn take(&self) -> Option<Segment> {
        self.until(|state| state.closed || !state.waiting.is_empty()).await;
        let mut state = self.state.lock();
        if state.waiting.len() == 1 {
            state.open = None;
        }
        state.waiting.pop_front()
    }

    pub fn remove(&self, segment: &Segment) -> Result<()> {
        fs::remove_file(&segment.path)?;
        self.state.lock().bytes -= segment.bytes;
        self.changed.notify_waiters();
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().bytes >= self.capacity
    }

    pub async fn half_empty(&self) {
        self.until(|state| state.bytes <= self.capacity / 2).await;
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_waiters();
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}
