//! Where state lives, and how the test environment is kept apart from development.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::redis::Redis;

/// `PLATFORM_ENV`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Environment {
    /// The default.
    Development,
    /// Has its own data folder, keyspace and Redis database.
    Test,
    /// Uses the same stores as development.
    Production,
}

/// The places that the roles of one installation share.
#[derive(Clone)]
pub struct Storage {
    /// Which set of stores is meant.
    pub environment: Environment,
    /// The folder of the embedded stores and the generated secret.
    pub folder: PathBuf,
    /// Redis, when it is configured.
    pub redis: Option<Redis>,
}

impl Storage {
    /// The embedded stores alone, in `folder`.
    pub fn embedded(folder: impl AsRef<Path>) -> Self {
        Self { environment: Environment::Development, folder: folder.as_ref().into(), redis: None }
    }

    /// The path of a file in the data folder. The folder is created, for its owner alone.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        created.with_context(|| format!("cannot create the data folder {}", self.folder.display()))?;
        Ok(self.folder.join(name))
    }
}
