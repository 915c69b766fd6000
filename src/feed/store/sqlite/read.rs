//! The queries of the embedded store.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row};

use crate::{
    feed::store::{Bookmark, Extent, JOURNAL_READ, List, Part, Record, Stored, Subject, Tail},
    model::{Key, Subscription, Time},
};

pub fn records(db: &Connection, subjects: &[Subject]) -> Result<Vec<Option<Stored>>> {
    let mut records = db.prepare_cached("SELECT written, body FROM records WHERE id = ?")?;
    let mut subscriptions = db.prepare_cached("SELECT * FROM subscriptions WHERE timeline = ? AND source = ?")?;
    let find = |subject: &Subject| match subject {
        Subject::Subscription(timeline, source) => {
            subscriptions.query_and_then([&**timeline, &**source], subscription)?.next().transpose()
        }
        _ => records.query_and_then([subject.id()], record)?.next().transpose(),
    };
    subjects.iter().map(find).collect()
}

pub fn parts(db: &Connection, lists: &[List]) -> Result<Vec<Vec<Part>>> {
    let mut lengths = db.prepare_cached("SELECT part, length FROM lengths WHERE prefix = ? ORDER BY part")?;
    let part =
        |row: &Row| -> Result<Part> { Ok(Part { name: key(row, 0).ok(), length: row.get::<_, i64>(1)?.try_into()? }) };
    lists.iter().map(|list| lengths.query_and_then([list.prefix()], part)?.collect()).collect()
}

pub fn dump(db: &Connection, mut each: impl FnMut(Arc<Record>) -> Result<()>) -> Result<()> {
    let mut records = db.prepare("SELECT written, body FROM records")?;
    let mut subscriptions = db.prepare("SELECT * FROM subscriptions")?;
    let mut all = records.query_and_then([], record)?.chain(subscriptions.query_and_then([], subscription)?);
    all.try_for_each(|stored| each(stored?.record))
}

/// Where the journal ends, and the store's clock there.
pub fn journal_end(db: &Connection) -> Result<(Bookmark, Time)> {
    let mut last = db.prepare_cached("SELECT epoch, number, clock FROM journal ORDER BY number DESC LIMIT 1")?;
    Ok(last.query_row([], |row| {
        Ok((Bookmark { epoch: row.get(0)?, number: row.get(1)? }, Time::from_micros(row.get(2)?)))
    })?)
}

pub fn journal(db: &Connection, after: Option<Bookmark>) -> Result<Tail> {
    let (end, _) = journal_end(db)?;
    let mut following = db.prepare_cached("SELECT number, notices FROM journal WHERE number > ? ORDER BY number")?;
    let rows = following.query_map([after.unwrap_or(end).number], |row| Ok((row.get(0)?, row.get(1)?)))?;
    // A process that is far behind a bulk import catches up in steps, not with all of it in memory.
    let (mut commits, mut bytes) = (Vec::<(i64, String)>::new(), 0);
    for row in rows.take(JOURNAL_READ) {
        let commit: (i64, String) = row?;
        bytes += commit.1.len();
        commits.push(commit);
        if bytes > 1 << 20 {
            break;
        }
    }
    Tail::new(after, end, commits, Time::MAX)
}

pub fn extent(db: &Connection) -> Result<Extent> {
    let (end, _) = journal_end(db)?;
    let oldest: i64 = db.prepare_cached("SELECT min(number) FROM journal")?.query_row([], |row| row.get(0))?;
    let mut pin = db.prepare_cached("SELECT epoch, number FROM pin")?;
    let pin = pin.query_row([], |row| Ok(Bookmark { epoch: row.get(0)?, number: row.get(1)? })).optional()?;
    Ok(Extent { pin, start: Bookmark { number: oldest - 1, ..end }, end })
}

pub fn journal_predates(db: &Connection, cutoff: i64) -> Result<bool> {
    let mut oldest = db.prepare_cached(
        "SELECT clock < ? AND number < (SELECT max(number) FROM journal) AND NOT EXISTS (SELECT 1 FROM pin WHERE pin.number < journal.number)
         FROM journal ORDER BY number LIMIT 1",
    )?;
    Ok(oldest.query_row([cutoff], |row| row.get(0))?)
}

fn record(row: &Row) -> Result<Stored> {
    Ok(Stored { written: Time::from_micros(row.get(0)?), record: serde_json::from_str(row.get_ref(1)?.as_str()?)? })
}

fn subscription(row: &Row) -> Result<Stored> {
    let (time, since) = (time(row, 2)?, time(row, 3)?);
    let backlink = row.get::<_, Option<String>>(4)?.map(Key::new).transpose()?;
    let record =
        Record::Subscription(Subscription { time, since, backlink, ..Subscription::new(key(row, 0)?, key(row, 1)?) });
    Ok(Stored { record: Arc::new(record), written: Time::from_micros(row.get(5)?) })
}

pub fn key(row: &Row, column: usize) -> Result<Key> {
    Ok(Key::new(row.get_ref(column)?.as_str()?)?)
}

pub fn time(row: &Row, column: usize) -> Result<Option<Time>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(Time::from_micros))
}
