//! Copies of the data folder that are sound while the roles run.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::{
    control, feed, nearby,
    runtime::{Storage, sqlite::Database},
};

/// Cursors are copied before the posts that they cover, so a restore can replay some and never skip any.
const FILES: [&str; 4] =
    [control::store::sqlite::FILE, nearby::store::sqlite::FILE, feed::store::sqlite::FILE, "secret"];

/// Copies what the data folder has into a new `folder`, which appears only when it is whole. Gives the files' names.
pub fn save(storage: &Storage, folder: &Path) -> Result<Vec<&'static str>> {
    ensure!(!folder.exists(), "{} exists already; name a new folder", folder.display());
    let parent = std::path::absolute(folder)?.parent().context("the backup needs a folder of its own")?.to_owned();
    let draft = tempfile::TempDir::with_prefix_in(".backup", &parent)
        .with_context(|| format!("cannot write in {}", parent.display()))?;
    fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    let names = copy(&storage.folder, draft.path())?;
    fs::rename(draft.keep(), folder)?;
    File::open(parent)?.sync_all()?;
    Ok(names)
}

/// Copies a backup into the data folder, which must have no stores.
pub async fn restore(folder: &Path, storage: &Storage) -> Result<Vec<&'static str>> {
    for name in FILES.into_iter().filter(|name| name.ends_with(".db")) {
        let file = storage.file(name)?;
        ensure!(!file.exists(), "{} exists; stop the roles and move the data folder aside first", file.display());
        Database::remove(&file)?;
    }
    let names = copy(folder, &storage.folder)?;
    if names.contains(&feed::store::sqlite::FILE) {
        feed::store::sqlite::Sqlite::open(storage.file(feed::store::sqlite::FILE)?).await?.begin_epoch().await?;
    }
    Ok(names)
}

fn copy(from: &Path, to: &Path) -> Result<Vec<&'static str>> {
    let names: Vec<_> = FILES.into_iter().filter(|name| from.join(name).exists()).collect();
    ensure!(!names.is_empty(), "{} has no stores", from.display());
    for name in &names {
        let (from, to) = (from.join(name), to.join(name));
        let copied = if name.ends_with(".db") {
            Database::copy(&from, &to)
        } else {
            fs::copy(&from, &to).map(drop).map_err(Into::into)
        };
        copied
            .and_then(|()| Ok(File::open(&to)?.sync_all()?))
            .with_context(|| format!("cannot copy {}", from.display()))?;
    }
    File::open(to)?.sync_all()?;
    Ok(names)
}
