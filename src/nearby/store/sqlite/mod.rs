//! Posts in one SQLite file.

mod columns;
mod spots;

use std::{iter::from_fn, num::NonZero, path::PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use columns::{Columns, NAMES, VALUES, post};
use futures::stream::BoxStream;
use rusqlite::{Connection, Params};
use tokio::sync::mpsc;

use super::{Rank, Row, Selection, Store, Window};
use crate::{
    model::{Key, Location},
    nearby::{Marker, Post, Serial},
    runtime::sqlite::{Database, Layout},
};

/// The file's name in the data folder.
pub const FILE: &str = "posts.db";
const LAYOUT: Layout = Layout {
    migrations: &[
        include_str!("posts_1.sql"),
        include_str!("posts_2.sql"),
        include_str!("posts_3.sql"),
        include_str!("posts_4.sql"),
    ],
    page_bytes: 8192,
};
/// The posts in a run. Finding an author's posts takes a seek in each.
const RUN: i64 = 1 << 16;
/// Rows that go to the writer's thread together.
const CHUNK: usize = 256;
/// More would be a second copy of a large batch.
const CHUNKS_AHEAD: usize = 16;
const WRITTEN_BY: &str = "
    WITH RECURSIVE runs (run) AS (
        SELECT min(run) FROM records UNION ALL SELECT run + 1 FROM runs WHERE run < (SELECT max(run) FROM records))
    SELECT key FROM records WHERE run IN runs AND author = ?";
const VERSION: &str = "key = ? AND version = ?";
const SELECTED: &str = "coalesce(source = ?, true) AND time >= ? AND time < ?";

/// The embedded store of posts.
pub struct Sqlite {
    database: Database,
    keep: Option<NonZero<u32>>,
}

impl Sqlite {
    /// Opens or creates the file, which holds the last `keep` posts that were stored, or else all.
    pub async fn open(path: PathBuf, keep: Option<NonZero<u32>>) -> Result<Self> {
        Ok(Self { database: Database::open(path, LAYOUT).await?, keep })
    }

    /// Runs one query for each key.
    async fn find<T: Send + 'static>(
        &self,
        query: String,
        keys: Vec<Key>,
        read: fn(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let find = move |db: &Connection| {
            let (mut query, mut found) = (db.prepare_cached(&query)?, Vec::new());
            for key in keys {
                query.query_and_then([&*key], read)?.try_for_each(|item| item.map(|item| found.push(item)))?;
            }
            Ok(found)
        };
        self.database.readers().read(find).await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    async fn insert(&self, rows: Vec<Row<'_>>) -> Result<u64> {
        let (keep, (sender, mut ready)) = (self.keep, mpsc::channel::<Vec<Columns>>(CHUNKS_AHEAD));
        let insert = move |db: &Connection| {
            let run =
                db.query_one("SELECT coalesce(max(rowid), 0) FROM records", [], |row| row.get::<_, i64>(0))? / RUN;
            let insert = format!("INSERT OR IGNORE INTO records ({NAMES}, run) VALUES ({VALUES}, {run})");
            let stored = write(db, &insert, from_fn(|| ready.blocking_recv()).flatten())?;
            if let Some(keep) = keep {
                delete(db, "rowid <= (SELECT max(rowid) FROM records) - ?", [keep.get()])?;
            }
            Ok(stored)
        };
        // The writer's thread inserts the first rows while this one spells out the rest.
        let spell = async move {
            for rows in rows.chunks(CHUNK) {
                sender.send(rows.iter().map(Columns::from).collect()).await.ok()?;
            }
            Some(())
        };
        tokio::join!(biased; self.database.write(insert), spell).0
    }

    async fn amend(&self, gone: Vec<(Key, Serial)>, changed: Vec<Row<'_>>) -> Result<()> {
        let changed = Vec::from_iter(changed.iter().map(Columns::from));
        let amend = move |db: &Connection| {
            gone.iter().try_for_each(|(key, version)| delete(db, VERSION, (&**key, version.0)).map(drop))?;
            let update = format!("UPDATE records SET ({NAMES}) = ({VALUES}) WHERE key = ?1 AND version = ?4");
            changed.into_iter().try_for_each(|row| {
                spots::remove(db, VERSION, row.version())?;
                write(db, &update, [row]).map(drop)
            })
        };
        self.database.write(amend).await
    }

    async fn delete(&self, selection: Selection) -> Result<u64> {
        let (since, until) = selection.micros();
        self.database.write(move |db| delete(db, SELECTED, (selection.source.as_deref(), since, until))).await
    }

    async fn posts(&self, keys: Vec<Key>) -> Result<Vec<Post>> {
        self.find(format!("SELECT {NAMES} FROM records WHERE key = ?"), keys, post).await
    }

    async fn written_by(&self, authors: Vec<Key>) -> Result<Vec<Key>> {
        self.find(WRITTEN_BY.into(), authors, |row| Ok(row.get_ref(0)?.as_str()?.parse()?)).await
    }

    async fn areas(&self) -> Result<Vec<i64>> {
        self.database.readers().read(spots::areas).await
    }

    async fn cells(&self, areas: Vec<i64>) -> Result<Vec<i64>> {
        self.database.readers().read(move |db| spots::cells(db, &areas)).await
    }

    async fn newest(&self, window: Window) -> Result<Vec<(Rank, Location)>> {
        self.database.readers().read(move |db| spots::newest(db, &window)).await
    }

    async fn mark(&self, markers: Vec<Marker>) -> Result<()> {
        let mark = move |db: &Connection| {
            let mut raise = db.prepare_cached(
                "INSERT INTO markers VALUES (?1, ?2, ?3, ?4) ON CONFLICT
                 DO UPDATE SET floor = max(floor, ?2), scrub = max(scrub, ?3), first = coalesce(?4, first)",
            )?;
            for Marker { key, floor, scrub, first } in &markers {
                raise.execute((&**key, floor.0, scrub.0, first.as_deref()))?;
            }
            Ok(db.execute_batch("UPDATE generation SET number = number + 1")?)
        };
        self.database.write(mark).await
    }

    async fn markers(&self, keys: Vec<Key>) -> Result<Vec<Marker>> {
        self.find("SELECT * FROM markers WHERE key = ?".into(), keys, marker).await
    }

    async fn generation(&self) -> Result<i64> {
        self.database
            .readers()
            .read(|db| Ok(db.query_one("SELECT number FROM generation", [], |row| row.get(0))?))
            .await
    }

    fn dump(&self, selection: Selection) -> BoxStream<'_, Result<Post>> {
        self.database.stream(move |db, each| {
            let (since, until) = selection.micros();
            let mut selected = db.prepare(&format!("SELECT {NAMES} FROM records WHERE {SELECTED} ORDER BY rowid"))?;
            selected.query_and_then((selection.source, since, until), post)?.try_for_each(|post| each(post?))
        })
    }

    fn dump_markers(&self) -> BoxStream<'_, Result<Marker>> {
        self.database.stream(|db, each| {
            db.prepare("SELECT * FROM markers")?.query_and_then([], marker)?.try_for_each(|marker| each(marker?))
        })
    }
}

/// Writes each row with `statement`, and adds the spots of those that it took, which it counts.
fn write(db: &Connection, statement: &str, rows: impl IntoIterator<Item = Columns>) -> Result<u64> {
    let (mut statement, mut taken, mut spots) = (db.prepare_cached(statement)?, 0, Vec::new());
    for row in rows {
        if row.write(&mut statement)? {
            taken += 1;
            spots.extend(row.spot());
        }
    }
    spots::add(db, spots).map(|()| taken)
}

/// Deletes the posts that meet `condition`, and counts them.
fn delete(db: &Connection, condition: &str, values: impl Params + Copy) -> Result<u64> {
    spots::remove(db, condition, values)?;
    Ok(db.prepare_cached(&format!("DELETE FROM records WHERE {condition}"))?.execute(values)? as u64)
}

fn marker(row: &rusqlite::Row) -> Result<Marker> {
    let (key, floor, scrub, first): (String, i64, i64, Option<String>) = row.try_into()?;
    Ok(Marker {
        key: key.parse()?,
        floor: Serial(floor),
        scrub: Serial(scrub),
        first: first.map(Key::new).transpose()?,
    })
}
