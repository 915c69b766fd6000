//! The table that a search reads: where and when each located post is, by cell.
//!
//! It is not an index of SQLite's own, since that would be filled in the order of the posts, which jump from cell to cell.
//! Nor is it kept by triggers, with which a delete holds every row's number in memory.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, Statement};

use crate::{
    model::{Key, Location, Time},
    nearby::{
        cells::{area_of, cells_of},
        store::{Rank, Window},
    },
};

const NEXT_CELL: &str = "SELECT cell FROM spots WHERE cell BETWEEN ? AND ? ORDER BY cell LIMIT 1";

pub struct Spot {
    pub cell: i64,
    pub time: Time,
    pub key: Key,
    pub point: Location,
}

/// In the table's order, so that each page is visited once however large the commit.
pub fn add(db: &Connection, mut spots: Vec<Spot>) -> Result<()> {
    spots.sort_unstable_by(|a, b| (a.cell, a.time, &a.key).cmp(&(b.cell, b.time, &b.key)));
    let mut add = db.prepare_cached("INSERT OR REPLACE INTO spots VALUES (?, ?, ?, ?, ?)")?;
    for Spot { cell, time, key, point } in spots {
        add.execute((cell, time.micros(), &*key, point.lat(), point.lon()))?;
    }
    Ok(())
}

/// Removes the spots of the posts that meet `condition`.
pub fn remove(db: &Connection, condition: &str, values: impl Params) -> Result<()> {
    let mut posts =
        db.prepare_cached(&format!("SELECT cell, time, key FROM records WHERE cell NOT NULL AND ({condition})"))?;
    let mut remove = db.prepare_cached("DELETE FROM spots WHERE (cell, time, key) = (?, ?, ?)")?;
    let mut rows = posts.query(values)?;
    while let Some(row) = rows.next()? {
        remove.execute((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?, row.get_ref(2)?.as_str()?))?;
    }
    Ok(())
}

/// The areas that have a spot.
pub fn areas(db: &Connection) -> Result<Vec<i64>> {
    let (mut next, mut areas) = (db.prepare_cached(NEXT_CELL)?, Vec::new());
    let mut from = 0;
    while let Some(area) = next_cell(&mut next, from, i64::MAX)?.and_then(area_of) {
        areas.push(area);
        from = cells_of(area).1 + 1;
    }
    Ok(areas)
}

/// The cells of `areas` that have one.
pub fn cells(db: &Connection, areas: &[i64]) -> Result<Vec<i64>> {
    let (mut next, mut found) = (db.prepare_cached(NEXT_CELL)?, Vec::new());
    for (mut from, last) in areas.iter().copied().map(cells_of) {
        while let Some(cell) = next_cell(&mut next, from, last)? {
            found.push(cell);
            from = cell + 1;
        }
    }
    Ok(found)
}

fn next_cell(next: &mut Statement, from: i64, last: i64) -> Result<Option<i64>> {
    Ok(next.query_row([from, last], |row| row.get(0)).optional()?)
}

/// Reads each cell only for as long as it beats the worst of the best so far.
pub fn newest(db: &Connection, Window { cells, from, before, limit }: &Window) -> Result<Vec<(Rank, Location)>> {
    let mut entries = db.prepare_cached(
        "SELECT time, key, lat, lon FROM spots WHERE cell = ? AND (time, key) >= (?, ?) AND (time, key) < (?, ?)
         ORDER BY time DESC, key DESC",
    )?;
    let mut best = BinaryHeap::<Reverse<(Rank, u64, u64)>>::with_capacity(limit + 1);
    for cell in cells {
        let mut rows = entries.query((cell, from.time.micros(), &*from.key, before.time.micros(), &*before.key))?;
        while let Some(row) = rows.next()? {
            let rank = Rank::new(Time::from_micros(row.get(0)?), row.get_ref(1)?.as_str()?);
            if best.len() == *limit {
                if best.peek().is_some_and(|Reverse((worst, ..))| *worst > rank) {
                    break;
                }
                best.pop();
            }
            best.push(Reverse((rank, row.get::<_, f64>(2)?.to_bits(), row.get::<_, f64>(3)?.to_bits())));
        }
    }
    let entry = |Reverse((rank, lat, lon))| Ok((rank, Location::new(f64::from_bits(lat), f64::from_bits(lon))?));
    best.into_sorted_vec().into_iter().map(entry).collect()
}
