//! `platform config`

use anyhow::Result;

use super::{
    Platform,
    output::{self, Format},
};
use crate::{activities::Declared, config::Layers, model::to_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether the settings are valid, without connecting to anything
    Check,
    /// Print the settings in force, with secrets hidden
    Show(Format),
}

pub fn run(command: &Command, layers: &Layers, platform: &Platform) -> Result<()> {
    if matches!(command, Command::Check) {
        let settings = layers.settings()?;
        settings.check_subscribers(&platform.handlers)?;
        Declared::new(&settings.activity, &platform.activities)
            .check(&platform.handlers, settings.amqp.broker()?.is_some())?;
    }
    match (command, &layers.file) {
        (Command::Check, Some(file)) => output::line(format_args!("the settings are valid, with {}", file.display())),
        (Command::Check, None) => output::line("the settings are valid, with no file"),
        (Command::Show(Format { json: true }), _) => output::line(to_json(&layers.shown())),
        (Command::Show(_), _) => output::line(layers.shown().to_string().trim_end()),
    }
}
