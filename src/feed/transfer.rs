//! Import and export: a feed as JSON lines of operations, in constant memory.

use std::io::{self, Read, Write};

use anyhow::Result;
use futures::TryStreamExt;
use serde::Serialize;
use tokio::{runtime::Handle, sync::mpsc};

use super::{Effect, Feed, record::Record};
use crate::model::{Invalid, Lines, Operation, limits::BODY_BYTES};

/// The account of an import. Its parts add up to the lines that were not blank.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Imported {
    /// Operations that changed something.
    pub changed: u64,
    /// Operations whose result was already so.
    pub unchanged: u64,
    /// Lines that could not be read or applied.
    pub refused: u64,
}

/// A line's number and what it holds.
type Parsed = (u64, Result<Operation, Invalid>);

impl Feed {
    /// Applies the operations in `input`, adding to `account`. A bad line goes to `refused` with its number, and the
    /// rest go on.
    pub async fn import(
        &self,
        input: impl Read + Send + 'static,
        account: &mut Imported,
        mut refused: impl FnMut(u64, &Invalid),
    ) -> Result<()> {
        let ((sender, mut batches), bulk) = (mpsc::channel(1), self.0.loader.store.bulk());
        let parser = tokio::task::spawn_blocking(move || parse(input, bulk, &sender));
        while let Some(batch) = batches.recv().await {
            let (mut lines, mut operations) = (Vec::new(), Vec::new());
            for (number, parsed) in batch {
                lines.push((number, parsed.map(|operation| operations.push((operation, super::Origin::default())))));
            }
            let mut outcomes = self.apply_each(operations).await?.into_iter();
            for (number, parsed) in lines {
                match parsed.and_then(|()| outcomes.next().expect("each operation has an outcome")) {
                    Ok(outcome) if outcome.effect == Effect::Unchanged => account.unchanged += 1,
                    Ok(_) => account.changed += 1,
                    Err(cause) => {
                        account.refused += 1;
                        refused(number, &cause);
                    }
                }
            }
        }
        Ok(parser.await??)
    }

    /// Writes the operations that would make this feed again, and returns how many there were.
    pub async fn export(&self, mut output: impl Write) -> Result<u64> {
        self.0.cascades.finish().await?;
        let (mut records, mut count) = (self.0.loader.store.dump(), 0);
        while let Some(record) = records.try_next().await? {
            if !matches!(*record, Record::Job(_)) {
                serde_json::to_writer(&mut output, &record).map_err(io::Error::from)?;
                output.write_all(b"\n")?;
                count += 1;
            }
        }
        output.flush()?;
        Ok(count)
    }
}

/// Parses the next batch while the last is being committed, and no sooner. What was read before a failure is still applied.
fn parse(input: impl Read, bulk: usize, batches: &mpsc::Sender<Vec<Parsed>>) -> io::Result<()> {
    let mut lines = Lines::new(input);
    while let Ok(place) = Handle::current().block_on(batches.reserve()) {
        let (mut batch, mut bytes, mut ended) = (Vec::new(), 0, None);
        while ended.is_none() && batch.len() < bulk && bytes < BODY_BYTES {
            match lines.next() {
                Some(Ok(line)) => {
                    // A line that is over the limit ends the batch, so that it is reported before its end is found.
                    bytes += line.text.as_ref().map_or(BODY_BYTES, Vec::len);
                    let operation = line.text.and_then(|text| Operation::parse(&text));
                    batch.push((line.number, operation.map(Operation::with_stable_key)));
                }
                Some(Err(error)) => ended = Some(Err(error)),
                None => ended = Some(Ok(())),
            }
        }
        place.send(batch);
        if let Some(ended) = ended {
            return ended;
        }
    }
    Ok(())
}
