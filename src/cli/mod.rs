//! The command line: one file for each subcommand, which wires settings to a module and prints.
//!
//! Data goes to standard output; logs and progress go to standard error.

mod config;
mod db;
mod feed;
mod feed_server;
mod input;
mod output;
mod token;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{config::Layers, runtime::telemetry};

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
    /// Serve activity feeds over HTTP
    FeedServer(feed_server::Arguments),
    /// Import, export and read feeds
    #[command(subcommand)]
    Feed(feed::Command),
    /// Print a token for the HTTP API
    Token(token::Arguments),
    /// Create or delete the stores
    #[command(subcommand)]
    Db(db::Command),
    /// Check or show the settings
    #[command(subcommand)]
    Config(config::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let ended = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let ended = runtime.block_on(run(Arguments::parse()));
        // A thread that is blocked on standard input must not keep the process alive.
        runtime.shutdown_background();
        ended
    });
    match ended {
        Err(error)
            if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn run(Arguments { config, command }: Arguments) -> Result<()> {
    let load = || {
        let layers = Layers::load(config.as_deref())?;
        let settings = layers.settings()?;
        telemetry::start_logs(&settings.log)?;
        anyhow::Ok((layers, settings))
    };
    match command {
        Command::FeedServer(arguments) => feed_server::run(arguments, &load()?.1).await,
        Command::Feed(command) => feed::run(command, &load()?.1).await,
        Command::Token(arguments) => token::run(arguments, &load()?.1),
        Command::Db(command) => db::run(command, &load()?.1).await,
        Command::Config(command) => config::run(&command, &load()?.0),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "platform", &mut script);
            output::line(String::from_utf8(script)?)
        }
    }
}
