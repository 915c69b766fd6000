//! The command line: one file for each subcommand, which wires settings to a module and prints.
//!
//! Data goes to standard output; logs and progress go to standard error.

mod activities;
mod config;
mod db;
mod feed;
mod feed_server;
mod ingest;
mod input;
mod listen;
mod nearby;
mod output;
mod owner;
mod posts;
mod publish;
mod role;
mod token;
mod up;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use serde::de::DeserializeOwned;

use crate::{
    action::{Handlers, Message, Verdict},
    activities::{Activity, Registry, guard},
    config::Layers,
    runtime::{telemetry, trace},
};

/// An application's event back end in one binary.
#[derive(Parser)]
#[command(name = "platform", version)]
struct Arguments {
    /// The settings file [default: $PLATFORM_CONFIG, ./platform.toml or /etc/platform/platform.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run every role that the settings have, in one process
    Up(feed_server::Arguments),
    /// Serve activity feeds, the nearby search and the console over HTTP
    FeedServer(feed_server::Arguments),
    /// Run activities: work that goes on until it is stopped
    Activities(activities::Arguments),
    /// Run the subscribers in the settings, and publish the feed's changes
    Listen(listen::Arguments),
    /// Take in posts from files or live streams
    Ingest(ingest::Arguments),
    /// Find the posts around a point
    Nearby(nearby::Arguments),
    /// Export or delete the stored posts
    #[command(subcommand)]
    Posts(posts::Command),
    /// Publish JSON to RabbitMQ
    Publish(publish::Arguments),
    /// Import, export and read feeds
    #[command(subcommand)]
    Feed(feed::Command),
    /// Print a token for the HTTP API
    Token(token::Arguments),
    /// Create, delete, back up or restore the stores
    #[command(subcommand)]
    Db(db::Command),
    /// Check or show the settings
    #[command(subcommand)]
    Config(config::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

/// The whole command line, for a `main` to add its own Rust handlers and activities to.
#[derive(Default)]
pub struct Platform {
    handlers: Handlers,
    activities: Registry,
}

impl Platform {
    /// Adds a handler, for `action.handler = "NAME"`.
    pub fn handler<T, F>(mut self, name: &str, handle: impl Fn(T, Arc<Message>) -> F + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + Send,
        F: Future<Output = Verdict> + Send,
    {
        self.handlers.add(name, handle);
        self
    }

    /// Adds an activity, for `platform activities start NAME`.
    pub fn activity<A: Activity>(mut self, name: &str) -> Self {
        self.activities.add::<A>(name);
        self
    }

    /// Runs the command that the process's arguments name.
    pub fn main(self) -> ExitCode {
        // A guard stays small: it needs no settings and no threads.
        let guarding = std::env::args_os().skip(1).eq([guard::SUBCOMMAND]);
        let ended = if guarding { guard::keep_watch() } else { self.block_on(Arguments::parse()) };
        match ended {
            Err(error) if !error.is::<output::ReaderGone>() => {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            }
            _ => ExitCode::SUCCESS,
        }
    }

    fn block_on(&self, arguments: Arguments) -> Result<()> {
        let runtime = tokio::runtime::Runtime::new()?;
        let ended = runtime.block_on(run(arguments, self));
        // Dropping the tasks kills their commands and closes the stores. After a failure, a thread may be blocked on
        // standard input or on a store, and is left behind.
        runtime.shutdown_timeout(Duration::from_secs(if ended.is_ok() { 60 } else { 1 }));
        trace::finish();
        ended
    }
}

async fn run(Arguments { config, command }: Arguments, platform: &Platform) -> Result<()> {
    let load = || {
        let layers = Layers::load(config.as_deref())?;
        owner::assume(&layers)?;
        let settings = layers.settings()?;
        telemetry::start_logs(&settings.log)?;
        anyhow::Ok((layers, settings))
    };
    match command {
        Command::Up(arguments) => up::run(arguments, &load()?.1, platform).await,
        Command::Ingest(arguments) => ingest::run(arguments, &load()?.1, platform).await,
        Command::Nearby(arguments) => nearby::run(arguments, &load()?.1).await,
        Command::Posts(command) => posts::run(command, &load()?.1).await,
        Command::Manual { folder } => Ok(clap_mangen::generate_to(Arguments::command(), folder)?),
        Command::FeedServer(arguments) => feed_server::run(arguments, &load()?.1, platform).await,
        Command::Activities(arguments) => activities::run(arguments, &load()?.1, platform).await,
        Command::Listen(arguments) => listen::run(arguments, &load()?.1, platform).await,
        Command::Publish(arguments) => publish::run(arguments, &load()?.1).await,
        Command::Feed(command) => feed::run(command, &load()?.1).await,
        Command::Token(arguments) => token::run(arguments, &load()?.1),
        Command::Db(command) => db::run(command, &load()?.1).await,
        Command::Config(command) => config::run(&command, &load()?.0, platform).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "platform", &mut script);
            output::line(String::from_utf8(script)?)
        }
    }
}
