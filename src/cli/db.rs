//! `platform db`

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Result, ensure};

use crate::config::{Settings, backup};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the schema. It is safe to repeat
    Init,
    /// Delete all feeds and posts. Stop the servers first
    Drop {
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
    /// Copy the embedded stores and the generated secret to a new folder. The servers may be running
    Backup { folder: PathBuf },
    /// Put a backup into a data folder that has no stores
    Restore { folder: PathBuf },
}

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    let storage = settings.storage()?;
    let (feeds, posts) = (settings.feed.home(&storage)?, settings.nearby.home(&storage)?);
    match command {
        Command::Init => {
            feeds.create().await?;
            eprintln!("feeds are ready in {feeds}");
            settings.open_posts().await?.prepare().await?;
            eprintln!("posts are ready in {posts}");
        }
        Command::Drop { yes } => {
            ensure!(
                yes || confirmed(&format!("Delete all feeds in {feeds}, and all posts in {posts}?"))?,
                "nothing was deleted"
            );
            feeds.destroy().await?;
            eprintln!("deleted {feeds}");
            posts.destroy().await?;
            eprintln!("deleted {posts}");
        }
        Command::Backup { folder } => {
            eprintln!("saved {} in {}", backup::save(&storage, &folder)?.join(", "), folder.display())
        }
        Command::Restore { folder } => {
            eprintln!(
                "restored {} in {}",
                backup::restore(&folder, &storage).await?.join(", "),
                storage.folder.display()
            );
        }
    }
    Ok(())
}

fn confirmed(question: &str) -> Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "{question} There is no terminal to ask on; pass --yes");
    eprint!("{question} Type yes: ");
    Ok(std::io::stdin().lines().next().transpose()?.is_some_and(|answer| answer.trim() == "yes"))
}
