//! The floor on each store: its driver alone, keeping each text under a number with no other index.

use futures::{StreamExt, TryStreamExt, stream};
use mongodb::{
    Client, Collection,
    bson::{RawDocumentBuf, doc, rawdoc},
    options::WriteConcern,
};
use rusqlite::Connection;
use scylla::client::{caching_session::CachingSession, session::Session};

use super::Floor;
use crate::{report::milliseconds, support::Site};

/// Rows in a commit, or in a request to MongoDB.
const BULK: usize = 10_000;

pub enum Bare {
    Sqlite(Connection),
    Cassandra(Box<CachingSession>),
    MongoDb(Collection<RawDocumentBuf>),
}

impl Bare {
    /// On the site's server, or else beside its files.
    pub async fn on(site: &Site) -> Self {
        if site.env.contains_key("CASSANDRA_URL") {
            let session: Session = site.cassandra().await;
            session.query_unpaged("CREATE TABLE bare (n bigint PRIMARY KEY, text text)", ()).await.unwrap();
            return Self::Cassandra(Box::new(CachingSession::from(session, 8)));
        }
        if let Some(url) = site.env.get("MONGODB_URL") {
            return Self::MongoDb(
                Client::with_uri_str(url).await.unwrap().default_database().unwrap().collection("bare"),
            );
        }
        let file = Connection::open(site.path("bare.db")).unwrap();
        file.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE bare (n INTEGER PRIMARY KEY, text)",
        )
        .unwrap();
        Self::Sqlite(file)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "SQLite",
            Self::Cassandra(_) => "Cassandra",
            Self::MongoDb(_) => "MongoDB",
        }
    }

    /// Stores `texts` in place of what is there, durably, and gives the time for each.
    pub async fn insert(&self, texts: &[String]) -> Floor {
        let rows = Vec::from_iter((0_i64..).zip(texts));
        let insert = async {
            for rows in rows.chunks(BULK) {
                match self {
                    Self::Sqlite(file) => {
                        let (commit, mut insert) = (
                            file.unchecked_transaction().unwrap(),
                            file.prepare_cached("REPLACE INTO bare VALUES (?, ?)").unwrap(),
                        );
                        rows.iter().for_each(|row| _ = insert.execute(*row).unwrap());
                        commit.commit().unwrap();
                    }
                    Self::Cassandra(session) => {
                        each(session, "INSERT INTO bare (n, text) VALUES (?, ?)", rows.iter()).await
                    }
                    Self::MongoDb(texts) => {
                        let documents =
                            Vec::from_iter(rows.iter().map(|&(n, text)| rawdoc! {"_id": n, "text": &**text}));
                        texts.insert_many(documents).write_concern(WriteConcern::majority()).await.unwrap();
                    }
                }
            }
        };
        Floor("insert", milliseconds(insert).await / texts.len() as f64)
    }

    /// Reads the first `count` by their numbers.
    pub async fn read(&self, count: i64) {
        match self {
            Self::Sqlite(file) => {
                let mut read = file.prepare_cached("SELECT text FROM bare WHERE n = ?").unwrap();
                (0..count).for_each(|n| drop(read.query_one([n], |row| row.get::<_, String>(0)).unwrap()));
            }
            Self::Cassandra(session) => {
                let numbers = Vec::from_iter(0..count);
                each(session, "SELECT text FROM bare WHERE n IN ?", numbers.chunks(25).map(|some| (some,))).await;
            }
            Self::MongoDb(texts) => drain(texts, doc! {"_id": {"$lt": count}}).await,
        }
    }

    /// The time to read each of the `count` that it holds.
    pub async fn scan(&self, count: usize) -> Floor {
        let scan = async {
            match self {
                Self::Sqlite(file) => {
                    let mut all = file.prepare("SELECT text FROM bare").unwrap();
                    assert_eq!(all.query_map([], |row| row.get::<_, String>(0)).unwrap().count(), count);
                }
                Self::Cassandra(session) => {
                    let all = session.execute_iter("SELECT text FROM bare", ()).await.unwrap();
                    assert_eq!(all.rows_stream::<(String,)>().unwrap().count().await, count);
                }
                Self::MongoDb(texts) => drain(texts, doc! {}).await,
            }
        };
        Floor("scan", milliseconds(scan).await / count as f64)
    }

    /// The time to delete each of the `count` that it holds.
    pub async fn delete(&self, count: usize) -> Floor {
        let delete = async {
            match self {
                Self::Sqlite(file) => assert_eq!(file.execute("DELETE FROM bare WHERE n >= 0", []).unwrap(), count),
                Self::Cassandra(session) => {
                    each(session, "DELETE FROM bare WHERE n = ?", (0..count as i64).map(|n| (n,))).await
                }
                Self::MongoDb(texts) => drop(texts.delete_many(doc! {}).await.unwrap()),
            }
        };
        Floor("delete", milliseconds(delete).await / count as f64)
    }
}

async fn each(
    session: &CachingSession,
    cql: &str,
    rows: impl Iterator<Item = impl scylla::serialize::row::SerializeRow>,
) {
    stream::iter(rows)
        .for_each_concurrent(96, async |row| drop(session.execute_unpaged(cql, row).await.unwrap()))
        .await;
}

async fn drain(texts: &Collection<RawDocumentBuf>, filter: mongodb::bson::Document) {
    texts.find(filter).await.unwrap().try_for_each(async |_| Ok(())).await.unwrap();
}
