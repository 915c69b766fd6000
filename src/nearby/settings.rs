//! The `[nearby]` settings, and the store that they choose.

use std::{fmt, sync::Arc};

use anyhow::Result;
use serde::Deserialize;

use super::{
    Posts, Rings,
    store::{
        Store,
        mongodb::{self, MongoDb, Server},
        sqlite::{self, Sqlite},
    },
};
use crate::runtime::{Storage, sqlite::Database};

/// The `[nearby]` settings. `config/platform.toml` explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub(super) rings_km: Rings,
    pub(super) max_place_km: f64,
    keep: u32,
    mongodb: mongodb::Settings,
}

/// The configured store.
pub enum Home {
    /// A file in the data folder.
    Sqlite(Box<Storage>),
    /// Collections in a database.
    MongoDb(Server),
}

impl Settings {
    /// Where the posts are kept. Nothing is created or connected yet.
    pub fn home(&self, storage: &Storage) -> Result<Home> {
        Ok(self
            .mongodb
            .server(storage.environment)?
            .map_or_else(|| Home::Sqlite(Box::new(storage.clone())), Home::MongoDb))
    }

    /// Opens the posts.
    pub async fn open(&self, storage: &Storage) -> Result<Posts> {
        let keep = std::num::NonZero::new(self.keep);
        let store: Arc<dyn Store> = match self.home(storage)? {
            Home::Sqlite(storage) => Arc::new(Sqlite::open(storage.file(sqlite::FILE)?, keep).await?),
            Home::MongoDb(server) => Arc::new(MongoDb::open(&server, keep).await?),
        };
        Ok(Posts::on(store, self))
    }
}

impl Home {
    /// Deletes the posts and their markers.
    pub async fn destroy(&self) -> Result<()> {
        match self {
            Self::Sqlite(storage) => Database::remove(&storage.folder.join(sqlite::FILE)),
            Self::MongoDb(server) => MongoDb::open(server, None).await?.destroy().await,
        }
    }
}

impl fmt::Display for Home {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(storage) => storage.folder.join(sqlite::FILE).display().fmt(formatter),
            Self::MongoDb(server) => server.fmt(formatter),
        }
    }
}
