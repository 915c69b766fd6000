//! The write transaction of the embedded store.

use std::{panic::resume_unwind, thread};

use anyhow::Result;
use foldhash::HashMap;
use rusqlite::{Connection, params};

use super::{lists::Edits, read};
use crate::{
    feed::store::{Batch, Change, Decision, Extent, List, Pin, Record, Subject, total},
    model::{Time, to_json},
};

/// From this many changes, a commit is worth a second thread.
const LARGE: usize = 500;

pub fn commit(db: &Connection, batch: &Batch) -> Result<Decision> {
    let (end, clock) = read::journal_end(db)?;
    let clock = clock.max(Time::now());
    let lengths = read::parts(db, &batch.counted)?.iter().map(|parts| total(parts)).collect();
    let decision = batch.decide(read::records(db, &batch.subjects)?, lengths, clock);
    let Decision { changes, notices, .. } = &decision;
    if !changes.is_empty() {
        let is_large = changes.len() >= LARGE;
        let edits = during(is_large, || records(db, changes), || Edits::of(changes))?;
        let notices = during(is_large, || edits.write(db), || to_json(notices))?;
        lengths_of_lists(db, changes)?;
        db.prepare_cached("INSERT INTO journal VALUES (?, ?, ?, ?)")?.execute(params![
            end.number + 1,
            end.epoch,
            clock.micros() + batch.ticks(),
            notices
        ])?;
    }
    Ok(decision)
}

pub fn pin(db: &Connection, change: Pin) -> Result<Extent> {
    let extent = read::extent(db)?;
    let pin = match change {
        Pin::Look => extent.pin,
        Pin::Ensure => extent.pin.or(Some(extent.start)),
        Pin::Move(bookmark) => Some(bookmark),
        Pin::Remove => None,
    };
    db.prepare_cached("DELETE FROM pin")?.execute([])?;
    pin.iter().try_for_each(|pin| {
        db.prepare_cached("INSERT INTO pin VALUES (?, ?)")?.execute([pin.epoch, pin.number]).map(drop)
    })?;
    Ok(Extent { pin, ..extent })
}

pub fn trim_journal(db: &Connection, cutoff: i64) -> Result<()> {
    let mut trim = db.prepare_cached(
        "DELETE FROM journal WHERE number < (
            SELECT number FROM journal WHERE clock >= ? OR number = (SELECT max(number) FROM journal)
                OR number > (SELECT number FROM pin)
            ORDER BY number LIMIT 1)",
    )?;
    trim.execute([cutoff])?;
    Ok(())
}

/// What `prepare` makes while `write` runs. SQLite has one writer, so whatever else a large commit needs is done beside it.
fn during<T: Send>(
    is_large: bool,
    write: impl FnOnce() -> Result<()>,
    prepare: impl FnOnce() -> T + Send,
) -> Result<T> {
    if !is_large {
        return write().map(|()| prepare());
    }
    thread::scope(|scope| {
        let prepared = scope.spawn(prepare);
        write().map(|()| prepared.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn records(db: &Connection, changes: &[Change]) -> Result<()> {
    let mut put = db.prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?, ?)")?;
    let mut delete = db.prepare_cached("DELETE FROM records WHERE id = ?")?;
    let mut subscribe = db.prepare_cached("INSERT OR REPLACE INTO subscriptions VALUES (?, ?, ?, ?, ?, ?)")?;
    let mut unsubscribe = db.prepare_cached("DELETE FROM subscriptions WHERE timeline = ? AND source = ?")?;
    for Change { subject, after, .. } in changes {
        match (subject, after.as_ref().map(|stored| (&*stored.record, stored.written))) {
            (_, Some((Record::Subscription(link), written))) => subscribe.execute((
                &*link.timeline,
                &*link.source,
                link.time.map(Time::micros),
                link.since.map(Time::micros),
                link.backlink.as_deref(),
                written.micros(),
            )),
            (_, Some((record, written))) => put.execute((subject.id(), written.micros(), to_json(record))),
            (Subject::Subscription(timeline, source), None) => unsubscribe.execute([&**timeline, &**source]),
            (_, None) => delete.execute([subject.id()]),
        }?;
    }
    Ok(())
}

fn lengths_of_lists(db: &Connection, changes: &[Change]) -> Result<()> {
    let mut growth = HashMap::<&List, i64>::default();
    for change in changes {
        let signed =
            change.added.iter().map(|(list, _)| (list, 1)).chain(change.removed.iter().map(|(list, _)| (list, -1)));
        signed
            .filter(|(list, _)| list.family.is_counted())
            .for_each(|(list, by)| *growth.entry(list).or_default() += by);
    }
    let mut grow =
        db.prepare_cached("INSERT INTO lengths VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET length = length + ?3")?;
    let mut prune = db.prepare_cached("DELETE FROM lengths WHERE prefix = ? AND part = ? AND length = 0")?;
    for (list, by) in growth.into_iter().filter(|(_, by)| *by != 0) {
        let (prefix, part) = (list.prefix(), list.part.as_deref().unwrap_or_default());
        grow.execute((&prefix, part, by))?;
        if by < 0 {
            prune.execute((&prefix, part))?;
        }
    }
    Ok(())
}
