//! Posts in MongoDB. The driver is used with raw documents alone, since each other type costs much time to compile.

mod schema;
mod server;

use std::{num::NonZero, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::{
    StreamExt, TryFutureExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use mongodb::{
    Collection, Database,
    bson::{Bson, Document, RawDocumentBuf, deserialize_from_slice, doc},
    error::{ErrorKind, InsertManyError},
    options::{FindOptions, Hint},
};
use schema::{MARKERS, META, POSTS};
pub use server::{Server, Settings};

use super::{Rank, Row, Selection, Store, Window};
use crate::{
    model::{Key, Location},
    nearby::{Marker, Post, Serial},
};

/// Past this many scans of an index, MongoDB sorts in memory where it would have merged.
const MERGED_SCANS: usize = 200;
/// Keys or updates in one command, which keeps it well under 16 MB.
const KEYS: usize = 10_000;
/// Posts in one insert. Each is in memory several times over on its way out.
const ROWS: usize = 4_096;
const DUPLICATE_KEY: i32 = 11_000;
const CAPPED_POSITION_LOST: i32 = 136;
/// The driver would wait for ever on a link that has gone silent.
const DEADLINE: Duration = Duration::from_secs(60);

/// The store of posts that many machines share.
pub struct MongoDb {
    database: Database,
    name: String,
    keep: Option<NonZero<u32>>,
}

impl MongoDb {
    /// Its collection of posts is capped at `keep`, if there is one.
    pub async fn open(server: &Server, keep: Option<NonZero<u32>>) -> Result<Self> {
        Ok(Self { database: server.connect().await?, name: server.to_string(), keep })
    }

    /// Drops its collections, and leaves the rest of the database alone.
    pub async fn destroy(&self) -> Result<()> {
        self.call(try_join_all([POSTS, MARKERS, META].map(async |name| Ok(self.of(name).drop().await?))))
            .await
            .map(drop)
    }

    fn of(&self, name: &str) -> Collection<RawDocumentBuf> {
        self.database.collection(name)
    }

    /// The driver advises against dropping its futures. What that costs is the connection, which a silent link has lost.
    async fn call<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = tokio::time::timeout(DEADLINE, work).await.context("it did not answer");
        done.flatten().with_context(|| self.name.clone())
    }

    fn find<T: Send + 'static>(
        &self,
        collection: &str,
        filter: Document,
        options: FindOptions,
        read: fn(&RawDocumentBuf) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        let collection = self.of(collection);
        let found = async move { collection.find(filter).with_options(options).await };
        found.try_flatten_stream().map(move |document| read(&document?)).boxed()
    }

    /// All that match, in the order of storing. It has no deadline, since finding the first may take a whole scan.
    fn scan<T: Send + 'static>(
        &self,
        collection: &'static str,
        filter: Document,
        read: fn(&RawDocumentBuf) -> Result<T>,
    ) -> BoxStream<'_, Result<T>> {
        let start = move || self.find(collection, filter.clone(), FindOptions::default(), read);
        stream::try_unfold((start(), start), move |(mut found, start)| async move {
            loop {
                match found.try_next().await {
                    // The cap has dropped everything up to here, so nothing comes twice.
                    Err(error) if error.downcast_ref().is_some_and(|error| is(error, CAPPED_POSITION_LOST)) => {
                        found = start()
                    }
                    next => return Ok(next.with_context(|| self.name.clone())?.map(|item| (item, (found, start)))),
                }
            }
        })
        .boxed()
    }

    /// The documents whose `field` is one of `keys`, with `only` one more field than their id.
    async fn find_each<T: Send + 'static>(
        &self,
        (collection, field, only): (&str, &str, Option<&str>),
        keys: Vec<Key>,
        read: fn(&RawDocumentBuf) -> Result<T>,
    ) -> Result<Vec<T>> {
        let options =
            FindOptions::builder().projection(only.map(|only| doc! {only: 1})).batch_size(KEYS as u32).build();
        let mut found = Vec::new();
        for keys in keys.chunks(KEYS) {
            let some = self.find(collection, doc! {field: among(keys)}, options.clone(), read);
            found.append(&mut self.call(some.try_collect()).await?);
        }
        Ok(found)
    }

    async fn distinct(&self, field: &str, filter: Document) -> Result<Vec<i64>> {
        let values = self.call(async { Ok(self.of(POSTS).distinct(field, filter).await?) }).await?;
        Ok(values.iter().filter_map(Bson::as_i64).collect())
    }

    /// Inserts the posts that are not there yet, and counts them.
    async fn insert_new(&self, documents: &[RawDocumentBuf]) -> Result<usize> {
        let Err(error) = self.of(POSTS).insert_many(documents).ordered(false).await else { return Ok(documents.len()) };
        match &*error.kind {
            ErrorKind::InsertMany(InsertManyError {
                write_errors: Some(errors), write_concern_error: None, ..
            }) if errors.iter().all(|error| error.code == DUPLICATE_KEY) => Ok(documents.len() - errors.len()),
            _ => Err(error.into()),
        }
    }

    /// Many updates in one round trip. The driver's own call for that needs MongoDB 8.
    async fn update(&self, collection: &str, updates: Vec<Document>) -> Result<()> {
        let concern = mongodb::bson::serialize_to_bson(&self.database.write_concern())?;
        for updates in updates.chunks(KEYS) {
            let command = doc! {"update": collection, "updates": updates, "writeConcern": &concern};
            let reply = self.call(async { Ok(self.database.run_command(command).await?) }).await?;
            if let Some(error) = reply.get("writeErrors").or(reply.get("writeConcernError")) {
                anyhow::bail!("{}: {error}", self.name);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Store for MongoDb {
    async fn prepare(&self) -> Result<()> {
        self.generation().await?;
        schema::create(&self.database, self.keep).await.with_context(|| self.name.clone())
    }

    async fn insert(&self, rows: Vec<Row<'_>>) -> Result<u64> {
        let mut stored = 0;
        for rows in rows.chunks(ROWS) {
            let documents: Vec<_> = rows.iter().map(schema::document).try_collect()?;
            stored += self.call(self.insert_new(&documents)).await?;
        }
        Ok(stored as u64)
    }

    async fn amend(&self, gone: Vec<(Key, Serial)>, changed: Vec<Row<'_>>) -> Result<()> {
        let at = |version: Serial| (version != Serial(0)).then(|| version.to_string());
        for gone in gone.chunks(KEYS) {
            let by_version = gone.iter().map(|(key, version)| (at(*version), key.clone())).into_group_map();
            let any = by_version.iter().map(|(version, keys)| doc! {"_id": among(keys), "post.data.version": version});
            let filter = doc! {"$or": any.collect_vec()};
            self.call(async { Ok(self.of(POSTS).delete_many(filter).await?) }).await?;
        }
        for row in &changed {
            let filter = doc! {"_id": &*row.post.key, "post.data.version": at(row.post.data.version)};
            let document = schema::document(row)?;
            self.call(async { Ok(self.of(POSTS).replace_one(filter, document).await?) }).await?;
        }
        Ok(())
    }

    async fn delete(&self, selection: Selection) -> Result<u64> {
        Ok(self.of(POSTS).delete_many(selected(&selection)).await.with_context(|| self.name.clone())?.deleted_count)
    }

    async fn posts(&self, keys: Vec<Key>) -> Result<Vec<Post>> {
        self.find_each((POSTS, "_id", None), keys, post).await
    }

    async fn written_by(&self, authors: Vec<Key>) -> Result<Vec<Key>> {
        self.find_each((POSTS, "author", Some("author")), authors, |found| Ok(found.get_str("_id")?.parse()?)).await
    }

    async fn areas(&self) -> Result<Vec<i64>> {
        self.distinct("area", doc! {}).await
    }

    async fn cells(&self, areas: Vec<i64>) -> Result<Vec<i64>> {
        self.distinct("cell", doc! {"area": {"$in": areas}}).await
    }

    async fn newest(&self, Window { cells, from, before, limit }: Window) -> Result<Vec<(Rank, Location)>> {
        let options = FindOptions::builder()
            .hint(Hint::Name("by_cell".into()))
            .projection(doc! {"_id": 0, "rank": 1, "lat": 1, "lon": 1})
            .sort(doc! {"rank": -1})
            .limit(limit as i64)
            .batch_size(limit as u32)
            .build();
        let merge = |cells: &[i64]| {
            let filter = doc! {"cell": {"$in": cells}, "rank": {"$gte": from.to_string(), "$lt": before.to_string()}};
            self.find(POSTS, filter, options.clone(), entry).try_collect::<Vec<_>>()
        };
        let merged = self.call(try_join_all(cells.chunks(MERGED_SCANS).map(merge))).await?;
        Ok(merged.into_iter().kmerge_by(|a, b| a.0 > b.0).take(limit).collect())
    }

    async fn mark(&self, markers: Vec<Marker>) -> Result<()> {
        let raise = |Marker { key, floor, scrub, first }: &Marker| {
            let raised = doc! {"floor": floor.0, "scrub": scrub.0, "first": first.as_deref().unwrap_or_default()};
            doc! {"q": {"_id": &**key}, "u": {"$max": raised}, "upsert": true}
        };
        self.update(MARKERS, markers.iter().map(raise).collect()).await?;
        self.update(META, vec![doc! {"q": {"_id": META}, "u": {"$inc": {"generation": 1_i64}}, "upsert": true}]).await
    }

    async fn markers(&self, keys: Vec<Key>) -> Result<Vec<Marker>> {
        self.find_each((MARKERS, "_id", None), keys, marker).await
    }

    async fn generation(&self) -> Result<i64> {
        let read = |meta: &RawDocumentBuf| {
            schema::check_format(meta.get_i64("format").unwrap_or(schema::FORMAT))?;
            Ok(meta.get_i64("generation")?)
        };
        Ok(self.find_each((META, "_id", None), vec![Key::fixed(META)], read).await?.pop().unwrap_or(0))
    }

    fn dump(&self, selection: Selection) -> BoxStream<'_, Result<Post>> {
        self.scan(POSTS, selected(&selection), post)
    }

    fn dump_markers(&self) -> BoxStream<'_, Result<Marker>> {
        self.scan(MARKERS, doc! {}, marker)
    }
}

fn is(error: &mongodb::error::Error, code: i32) -> bool {
    matches!(&*error.kind, ErrorKind::Command(cause) if cause.code == code)
}

fn among(keys: &[Key]) -> Document {
    doc! {"$in": keys.iter().map(|key| &**key).collect_vec()}
}

fn selected(selection: &Selection) -> Document {
    let (since, until) = selection.micros();
    let mut filter = doc! {"micros": {"$gte": since, "$lt": until}};
    filter.extend(selection.source.iter().flat_map(|source| doc! {"source": source}));
    filter
}

fn post(document: &RawDocumentBuf) -> Result<Post> {
    Ok(deserialize_from_slice(document.get_document("post")?.as_bytes())?)
}

fn entry(entry: &RawDocumentBuf) -> Result<(Rank, Location)> {
    Ok((entry.get_str("rank")?.parse()?, Location::new(entry.get_f64("lat")?, entry.get_f64("lon")?)?))
}

fn marker(document: &RawDocumentBuf) -> Result<Marker> {
    Ok(Marker {
        key: document.get_str("_id")?.parse()?,
        floor: Serial(document.get_i64("floor")?),
        scrub: Serial(document.get_i64("scrub")?),
        first: document.get_str("first")?.parse().ok(),
    })
}
