//! Lists as rows of one table, and back.
//!
//! A post is usually in its author's own, out and dependents lists. It has one row for all three, filed under the name
//! and the set of those families, so one of these lists is the merge of the sets that hold its family.

use anyhow::Result;
use rusqlite::{Connection, Statement, params};
use smallvec::SmallVec;

use super::read;
use crate::{
    feed::{
        record::difference,
        store::{Change, Entry, Family, List, Position, Scan, Stored},
    },
    model::Time,
};

/// The set of all three families.
const ALL: u8 = 0b111;

/// What a row is filed under. It is seldom on the heap, so that going through many reads memory in order.
type Id = SmallVec<u8, 24>;
type Row = (Id, Entry);

/// A family's part in a set, if it shares rows. Pages read `Out` most, which is why its sets are neighbours.
fn bit(family: Family) -> Option<u8> {
    match family {
        Family::Dependents => Some(0b001),
        Family::Own => Some(0b010),
        Family::Out => Some(0b100),
        _ => None,
    }
}

/// A `set` takes the place of the family, with which the id of a list that shares rows ends.
fn id(list: &List, set: Option<u8>) -> Id {
    let id = list.id();
    id[..id.len() - usize::from(set.is_some())].iter().copied().chain(set).collect()
}

/// What a commit does to the table, in the table's order, so that each page is visited once however large the commit.
pub struct Edits {
    removed: Vec<Row>,
    added: Vec<Row>,
}

impl Edits {
    pub fn of(changes: &[Change]) -> Self {
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for change in changes.iter().filter(|change| !(change.removed.is_empty() && change.added.is_empty())) {
            // Leaving one list moves the row that the others share.
            let (gone, new) = difference(rows(change.before.as_ref()), rows(change.after.as_ref()));
            removed.extend(gone);
            added.extend(new);
        }
        removed.sort_unstable();
        added.sort_unstable();
        Self { removed, added }
    }

    pub fn write(self, db: &Connection) -> Result<()> {
        let mut remove = db.prepare_cached("DELETE FROM lists WHERE list = ? AND time = ? AND key = ?")?;
        for (id, Entry { position, .. }) in self.removed {
            remove.execute((&id[..], position.time.micros(), &*position.key))?;
        }
        // Several rows in one statement would have SQLite copy each page that it changes to a temporary file.
        let mut add = db.prepare_cached("INSERT OR REPLACE INTO lists VALUES (?, ?, ?, ?)")?;
        for (id, Entry { position, since }) in self.added {
            add.execute((&id[..], position.time.micros(), &*position.key, since.map(Time::micros)))?;
        }
        Ok(())
    }
}

/// The rows that stand for a record, sorted.
fn rows(stored: Option<&Stored>) -> Vec<Row> {
    let mut entries = stored.map(|stored| stored.record.entries()).unwrap_or_default();
    entries.sort_by(|(a, _), (b, _)| (bit(a.family).is_some(), &a.name).cmp(&(bit(b.family).is_some(), &b.name)));
    let shares = |a: &List, b: &List| bit(a.family).and(bit(b.family)).is_some() && a.name == b.name;
    let row = |lists: &[(List, Entry)]| {
        let (set, (list, entry)) = (lists.iter().map(|(list, _)| bit(list.family)).sum(), &lists[0]);
        (id(list, set), entry.clone())
    };
    let mut rows = Vec::from_iter(entries.chunk_by(|(a, _), (b, _)| shares(a, b)).map(row));
    rows.sort_unstable();
    rows
}

pub fn scan(db: &Connection, scans: &[Scan]) -> Result<Vec<Vec<Entry>>> {
    let mut older = db.prepare_cached(
        "SELECT list, time, key, since FROM lists WHERE (list, time, key) < (?, ?, ?)
         ORDER BY list DESC, time DESC, key DESC",
    )?;
    scans.iter().map(|scan| newest(&mut older, scan)).collect()
}

fn newest(older: &mut Statement, Scan { list, before, limit }: &Scan) -> Result<Vec<Entry>> {
    let (time, key) = before.as_ref().map_or((Time::MAX, ""), |before| (before.time, &before.key));
    let ids: SmallVec<Id, 4> = match bit(list.family) {
        Some(bit) => (1..=ALL).rev().filter(|set| set & bit != 0).map(|set| id(list, Some(set))).collect(),
        None => [id(list, None)].into(),
    };
    let (mut found, mut ids) = (Vec::new(), &ids[..]);
    while let Some(id) = ids.split_off_first() {
        let mut rows = older.query(params![&id[..], time.micros(), key])?;
        for _ in 0..*limit {
            let row = rows.next()?;
            let filed = row.map(|row| anyhow::Ok(row.get_ref(0)?.as_blob()?)).transpose()?.unwrap_or_default();
            match row {
                Some(row) if filed == &id[..] => found.push(entry(row)?),
                // Running off the end of one set shows that the sets on the way to this row are empty.
                _ => {
                    ids = &ids[ids.partition_point(|id| &id[..] > filed)..];
                    break;
                }
            }
        }
    }
    found.sort_by(|a, b| b.cmp(a));
    found.truncate(*limit);
    Ok(found)
}

fn entry(row: &rusqlite::Row) -> Result<Entry> {
    let position = Position { time: Time::from_micros(row.get(1)?), key: read::key(row, 2)? };
    Ok(Entry { position, since: read::time(row, 3)? })
}
