//! The collections, their indexes and their documents.

use std::num::NonZero;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use mongodb::{
    Database,
    bson::{RawDocumentBuf, doc, rawdoc, serialize_to_raw_document_buf},
};

use crate::nearby::store::{Filing, Rank, Row};

pub const POSTS: &str = "posts";
pub const MARKERS: &str = "post_markers";
/// Its one document has the format and the generation.
pub const META: &str = "post_meta";
pub const FORMAT: i64 = 1;
/// A capped collection needs a size in bytes too. This one, a petabyte, is the largest, so the count decides.
const CAP_BYTES: i64 = 1 << 50;
const NAMESPACE_EXISTS: i32 = 48;

pub async fn create(database: &Database, keep: Option<NonZero<u32>>) -> Result<()> {
    let keep = keep.map(|keep| i64::from(keep.get()));
    let found = database.list_collections().filter(doc! {"name": POSTS}).await?.try_next().await?;
    match (found.map(|found| found.options.max.map(u64::cast_signed)), keep) {
        (None, _) => {
            let mut create = doc! {"create": POSTS};
            create.extend(keep.into_iter().flat_map(|keep| doc! {"capped": true, "size": CAP_BYTES, "max": keep}));
            match database.run_command(create).await {
                Err(error) if super::is(&error, NAMESPACE_EXISTS) => {}
                created => drop(created?),
            }
        }
        (Some(had), _) if had == keep => {}
        (Some(Some(_)), Some(keep)) => drop(database.run_command(doc! {"collMod": POSTS, "cappedMax": keep}).await?),
        (Some(had), _) => bail!(Unfit(had.unwrap_or(0))),
    }
    let located = doc! {"cell": {"$exists": true}};
    let indexes = vec![
        doc! {"name": "by_cell", "key": {"cell": 1, "rank": -1, "lat": 1, "lon": 1}, "partialFilterExpression": located},
        doc! {"name": "by_area", "key": {"area": 1, "cell": 1}},
        doc! {"name": "by_author", "key": {"author": 1}},
    ];
    database.run_command(doc! {"createIndexes": POSTS, "indexes": indexes}).await?;
    let first = doc! {"$setOnInsert": {"format": FORMAT, "generation": 0_i64}};
    database.collection::<RawDocumentBuf>(META).update_one(doc! {"_id": META}, first).upsert(true).await?;
    Ok(())
}

/// The collection cannot be made to suit `keep`.
#[derive(Debug, thiserror::Error)]
#[error(
    "the collection `posts` was made with `keep = {0}`, and MongoDB cannot cap or uncap one safely; \
     run `platform posts export`, drop the collection, and ingest the export"
)]
struct Unfit(i64);

pub fn check_format(format: i64) -> Result<()> {
    ensure!(
        format <= FORMAT,
        "the posts have format {format}, and this release reads up to {FORMAT}; upgrade platform"
    );
    Ok(())
}

pub fn document(row @ Row { post, .. }: &Row) -> Result<RawDocumentBuf> {
    let (key, source, micros) = (&*post.key, &*post.data.source, post.time.micros());
    let (author, post) = (post.author.as_ref().map_or("", |author| &author.key), serialize_to_raw_document_buf(post)?);
    Ok(match &row.filing() {
        None => rawdoc! {"_id": key, "source": source, "micros": micros, "author": author, "post": post},
        Some(Filing { cell, area, spot }) => rawdoc! {
            "_id": key, "source": source, "micros": micros, "author": author, "post": post,
            "area": *area, "cell": *cell, "rank": Rank::new(row.post.time, key).to_string(),
            "lat": spot.lat(), "lon": spot.lon(),
            "point": {"type": "Point", "coordinates": [spot.lon(), spot.lat()]},
        },
    })
}
