//! `platform listen`

use anyhow::{Context, Result};

use super::{
    Platform,
    output::{self, Format},
    role,
};
use crate::{
    amqp::parked::{self, Parked},
    config::Settings,
    listen,
    model::to_json,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    role: role::Monitoring,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show parked messages, and leave them parked
    Parked {
        /// The subscriber [default: all]
        name: Option<String>,
        /// How many to show of each subscriber's
        #[arg(long, default_value_t = 20)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Give a subscriber its parked messages again
    Replay {
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(arguments: Arguments, settings: &Settings, platform: &Platform) -> Result<()> {
    let (broker, subscribers) = (settings.broker()?, &settings.subscriber);
    let queues = |name: &String| {
        let subscriber = subscribers.get(name);
        subscriber
            .with_context(|| format!("there is no subscriber {name:?}; the settings have {:?}", subscribers.keys()))?
            .queues(&broker, name)
    };
    match arguments.command {
        None => {
            settings.check_subscribers(&platform.handlers)?;
            role::run(&arguments.role, settings, async |health, stop| {
                let actions = subscribers.values().map(|subscriber| &subscriber.action);
                listen::run(
                    subscribers,
                    &broker,
                    &role::tools(settings, actions, &platform.handlers, health).await?,
                    health,
                    stop,
                )
                .await
            })
            .await
        }
        Some(Command::Parked { name, limit, format }) => {
            let mut found = Vec::new();
            for name in name.map_or_else(|| subscribers.keys().cloned().collect(), |name| vec![name]) {
                found.push(parked::list(&broker, &queues(&name)?, limit).await?);
            }
            if format.json { output::line(to_json(&found)) } else { found.iter().try_for_each(print) }
        }
        Some(Command::Replay { name, format }) => {
            let replayed = parked::replay(&broker, &queues(&name)?).await?;
            output::line(if format.json {
                format!(r#"{{"replayed":{replayed}}}"#)
            } else {
                format!("{replayed} replayed to {name}")
            })
        }
    }
}

fn print(Parked { subscriber, count, messages }: &Parked) -> Result<()> {
    output::line(format_args!("{subscriber}: {count} parked"))?;
    for message in messages {
        let (at, reason) =
            (message.failed_at.as_deref().unwrap_or_default(), message.reason.as_deref().unwrap_or_default());
        output::line(output::plain(&format!(
            "  {at}  {}  attempt {}: {reason}",
            message.routing_key, message.attempts
        )))?;
        output::line(output::plain(&format!("    {:.200}", message.body)))?;
    }
    Ok(())
}
