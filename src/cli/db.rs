//! `platform db`

use std::io::IsTerminal;

use anyhow::{Result, ensure};

use crate::config::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the schema. It is safe to repeat
    Init,
    /// Delete the stores and everything in them. Stop the servers first
    Drop {
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    let feeds = settings.feed.home(&settings.storage()?)?;
    match command {
        Command::Init => {
            feeds.create().await?;
            eprintln!("feeds are ready in {feeds}");
        }
        Command::Drop { yes } => {
            ensure!(yes || confirmed(&format!("Delete all feeds in {feeds}?"))?, "nothing was deleted");
            feeds.destroy().await?;
            eprintln!("deleted {feeds}");
        }
    }
    Ok(())
}

fn confirmed(question: &str) -> Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "{question} There is no terminal to ask on; pass --yes");
    eprint!("{question} Type yes: ");
    Ok(std::io::stdin().lines().next().transpose()?.is_some_and(|answer| answer.trim() == "yes"))
}
