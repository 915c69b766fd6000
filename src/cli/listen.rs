//! `platform listen`

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::{
    Platform,
    output::{self, Format},
    role::{self, Opened},
};
use crate::{
    amqp::parked::{self, Parked},
    config::Settings,
    listen::{self, Relay},
    model::{Key, to_json},
    runtime::Health,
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
    /// Publish every object and event of a kind afresh, as updates
    Republish { kind: Key },
    /// Stop keeping changes for the relay, once no kind is published any more
    Unpin,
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
        None => role::run(&arguments.role, settings, platform, serve).await,
        Some(Command::Republish { kind }) => {
            ensure!(settings.feed.publish.contains_key(&kind), "the settings have no [feed.publish.{kind}] table");
            let count = Relay::new(settings.open_feed(&Health::default()).await?, &broker).republish(&kind).await?;
            output::line(format_args!("{count} published"))
        }
        Some(Command::Unpin) => {
            ensure!(settings.feed.publish.is_empty(), "the settings still have [feed.publish.KIND] tables");
            settings.open_feed(&Health::default()).await?.published_to(None).await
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

pub async fn serve(opened: &Opened<'_>, stop: CancellationToken) -> Result<()> {
    let Opened { settings, platform, health, .. } = opened;
    let (broker, subscribers, relays) = (settings.broker()?, &settings.subscriber, !settings.feed.publish.is_empty());
    settings.check_subscribers(&platform.handlers)?;
    let tools = opened.tools(subscribers.values().map(|subscriber| &subscriber.action)).await?;
    let relay =
        if relays { Some((Relay::new(opened.feed().await?, &broker), opened.control().await?.store)) } else { None };
    let subscribe = async {
        if relays && subscribers.is_empty() {
            health.started();
            return Ok(());
        }
        listen::run(subscribers, &broker, &tools, health, stop.clone()).await
    };
    let relay = async {
        if let Some((relay, control)) = &relay {
            relay.run(control, settings.activities.lease.0, health, &stop).await;
        }
        Ok(())
    };
    tokio::try_join!(subscribe, relay).map(drop)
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
