//! The baseline on Cassandra: a row for each follower, through the same driver, with no HTTP and no cache.

use std::time::{Duration, Instant};

use futures::{StreamExt, future::join_all, stream};
use itertools::Itertools;
use scylla::{client::session::Session, serialize::row::SerializeRow, statement::prepared::PreparedStatement};

use crate::{
    community::{Community, profile},
    load::SECONDS,
};

pub struct FanOut {
    session: Session,
    community: Community,
    put_document: PreparedStatement,
    put_home: PreparedStatement,
    followers: PreparedStatement,
    home: PreparedStatement,
    documents: PreparedStatement,
}

impl FanOut {
    /// Creates its tables in the session's keyspace, with the newest 40 entries of each home.
    pub async fn load(session: Session, community: Community) -> Self {
        // They are compressed as the product's are.
        let query =
            "SELECT toJson(compression) FROM system_schema.tables WHERE keyspace_name = ? AND table_name = 'records'";
        let rows = session.query_unpaged(query, (session.get_keyspace(),)).await.unwrap().into_rows_result().unwrap();
        let compression = rows.first_row::<(&str,)>().unwrap().0.replace('"', "'");
        for table in [
            "documents (key text PRIMARY KEY, body text) WITH",
            "followers (source int, reader int, PRIMARY KEY (source, reader)) WITH",
            "homes (reader int, post bigint, author int, PRIMARY KEY (reader, post)) WITH CLUSTERING ORDER BY (post DESC) AND",
        ] {
            session.query_unpaged(format!("CREATE TABLE {table} compression = {compression}"), ()).await.unwrap();
        }
        let prepare = async |cql: &str| session.prepare(cql).await.unwrap();
        let put_follower = prepare("INSERT INTO followers (source, reader) VALUES (?, ?)").await;
        let this = Self {
            put_document: prepare("INSERT INTO documents (key, body) VALUES (?, ?)").await,
            put_home: prepare("INSERT INTO homes (reader, post, author) VALUES (?, ?, ?)").await,
            followers: prepare("SELECT reader FROM followers WHERE source = ?").await,
            home: prepare("SELECT post, author FROM homes WHERE reader = ? LIMIT 20").await,
            documents: prepare("SELECT key, body FROM documents WHERE key IN ?").await,
            session,
            community,
        };
        let posts = (0..community.posts).into_group_map_by(|post| community.author(*post));
        let edges = |reader| community.sources(reader).into_iter().map(move |source| (source as i32, reader as i32));
        let home = |reader| {
            let newest =
                community.sources(reader).into_iter().filter_map(|source| posts.get(&source)).flatten().k_largest(40);
            newest.map(move |&post| (reader as i32, post as i64, community.author(post) as i32))
        };
        this.write(&put_follower, (0..community.readers).flat_map(edges)).await;
        this.write(&this.put_home, (0..community.readers).flat_map(home)).await;
        this.write(&this.put_document, (0..community.posts).map(|post| (format!("p{post}"), community.event(post))))
            .await;
        this.write(&this.put_document, (0..community.users).map(|user| (format!("u{user}"), profile(user)))).await;
        this
    }

    async fn write(&self, statement: &PreparedStatement, rows: impl Iterator<Item = impl SerializeRow>) {
        stream::iter(rows)
            .for_each_concurrent(64, async |row| drop(self.session.execute_unpaged(statement, row).await.unwrap()))
            .await;
    }

    pub async fn post(&self) {
        let (post, author) = (fastrand::i64(1 << 40..), fastrand::usize(..self.community.readers) as i32);
        self.write(&self.put_document, [(format!("p{post}"), self.community.event(0))].into_iter()).await;
        let followers =
            self.session.execute_unpaged(&self.followers, (author,)).await.unwrap().into_rows_result().unwrap();
        self.write(&self.put_home, followers.rows::<(i32,)>().unwrap().map(|row| (row.unwrap().0, post, author))).await;
    }

    /// One small row from a partition for each of a reader's sources, and nothing else. A cold merge without Redis needs that.
    pub async fn row_of_each_source(&self) {
        let sources = self.community.sources(fastrand::usize(..self.community.readers));
        let read = async |sources: &[usize]| {
            let keys = sources.iter().map(|source| format!("u{source}")).collect_vec();
            let rows = self.session.execute_unpaged(&self.documents, (keys,)).await.unwrap();
            assert_eq!(rows.into_rows_result().unwrap().rows_num(), sources.len());
        };
        join_all(sources.chunks(50).map(read)).await;
    }

    /// The ids, and then the events and the objects side by side.
    pub async fn page(&self) {
        let reader = fastrand::usize(..self.community.readers) as i32;
        let ids = self.session.execute_unpaged(&self.home, (reader,)).await.unwrap().into_rows_result().unwrap();
        let keys = ids
            .rows::<(i64, i32)>()
            .unwrap()
            .map(Result::unwrap)
            .map(|(post, author)| (format!("p{post}"), format!("u{author}")));
        let (events, objects): (Vec<_>, Vec<_>) = keys.unzip();
        let read = async |keys| {
            self.session.execute_unpaged(&self.documents, (keys,)).await.unwrap().into_rows_result().unwrap()
        };
        assert_eq!(tokio::join!(read(events), read(objects)).0.rows_num(), 20);
    }
}

/// How many times a second `clients` at once get through `work`.
pub async fn rate(clients: usize, work: impl AsyncFn()) -> f64 {
    let started = Instant::now();
    let client = async || {
        let mut count = 0.0;
        while started.elapsed() < Duration::from_secs(SECONDS) {
            work().await;
            count += 1.0;
        }
        count
    };
    join_all((0..clients).map(|_| client())).await.into_iter().sum::<f64>() / started.elapsed().as_secs_f64()
}
