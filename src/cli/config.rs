//! `platform config`

use anyhow::{Result, ensure};

use super::{
    Platform,
    output::{self, Format},
};
use crate::{
    activities::Declared,
    config::{Layers, Probe, Settings},
    model::to_json,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether the settings are valid
    Check {
        /// Also try every server that they name
        #[arg(long)]
        connect: bool,
    },
    /// Print the settings in force, with secrets hidden
    Show(Format),
}

pub async fn run(command: &Command, layers: &Layers, platform: &Platform) -> Result<()> {
    match command {
        Command::Check { connect } => {
            let (settings, Platform { handlers, activities }) = (layers.settings()?, platform);
            let has_broker = settings.amqp.broker()?.is_some();
            settings.check_subscribers(handlers)?;
            settings.source.check(settings.source.0.keys(), handlers, has_broker)?;
            Declared::new(&settings.activity, activities).check(handlers, has_broker)?;
            let file = layers.file.as_ref().map_or("no file".into(), |file| file.display().to_string());
            output::line(format_args!("the settings are valid, with {file}"))?;
            if *connect { try_servers(&settings).await } else { Ok(()) }
        }
        Command::Show(Format { json: true }) => output::line(to_json(&layers.shown())),
        Command::Show(_) => output::line(layers.shown().to_string().trim_end()),
    }
}

async fn try_servers(settings: &Settings) -> Result<()> {
    let probes = settings.probe().await?;
    if probes.is_empty() {
        output::line("no server is configured: everything is embedded")?;
    }
    for Probe { server, outcome, fix } in &probes {
        output::line(match outcome {
            Ok(warnings) => {
                warnings.iter().fold(format!("{server}: ok"), |text, warning| format!("{text}\n  warning: {warning}"))
            }
            Err(error) => format!("{server}: {error:#}\n  fix: {fix}"),
        })?;
    }
    ensure!(probes.iter().all(|probe| probe.outcome.is_ok()), "some servers cannot be used");
    Ok(())
}
