//! `platform activities`

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{
    Platform,
    output::{self, Format},
    role::{self, Opened},
};
use crate::{
    activities::{self, Declared},
    config::Settings,
    control::{Instance, Listed, Listing},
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
    /// Have an instance run until it is stopped
    Start(Named),
    /// Stop the instance that has this name and these arguments
    Stop(Named),
    /// Show every instance that is wanted or still running
    List(Format),
    /// Stop every instance of this environment and forget its checkpoint, for a test's set-up
    Reset,
}

#[derive(clap::Args)]
struct Named {
    name: String,
    /// 42, true and [1, 2] are JSON; anything else is text
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,
}

pub async fn run(arguments: Arguments, settings: &Settings, platform: &Platform) -> Result<()> {
    let control = settings.open_control(&platform.activities).await?;
    match arguments.command {
        None => {
            role::run(&arguments.role, settings, platform, serve).await?;
        }
        Some(Command::Start(Named { name, arguments })) => {
            let instance = Instance::typed(&name, &arguments)?;
            control.start(&instance).await?;
            eprintln!("started {instance}");
        }
        Some(Command::Stop(Named { name, arguments })) => {
            let instance = Instance::typed(&name, &arguments)?;
            let found = control.stop(&instance).await?;
            eprintln!("{} {instance}", if found { "stopped" } else { "nothing to stop: there was no" });
        }
        Some(Command::List(Format { json: true })) => output::line(to_json(&control.list().await?))?,
        Some(Command::List(_)) => print(control.list().await?)?,
        Some(Command::Reset) => control.reset().await?,
    }
    Ok(())
}

pub async fn serve(opened: &Opened<'_>, stop: CancellationToken) -> Result<()> {
    let Opened { settings, platform, health, .. } = opened;
    let declared = Declared::new(&settings.activity, &platform.activities);
    declared.check(&platform.handlers, settings.amqp.broker()?.is_some())?;
    let tools = opened.tools(settings.activity.values().filter_map(|activity| activity.action.as_ref())).await?;
    let sources: Vec<_> = settings.activity.values().filter_map(|activity| activity.source.clone()).collect();
    if !sources.is_empty() {
        declared.run_sources_on(opened.ingest(&sources).await?);
    }
    activities::run(declared, opened.control().await?.store, settings.activities.lease.0, &tools, health, stop).await
}

fn print(listing: Listing) -> Result<()> {
    let row = |Listed { name, args, kwargs, state, runner, uptime_seconds, restarts, last_error }| {
        let uptime = uptime_seconds.map(|seconds| format!("{:#}", jiff::SignedDuration::from_secs(seconds as i64)));
        let (instance, state) = (Instance { name, args, kwargs }.to_string(), format!("{state:?}").to_lowercase());
        [Some(instance), Some(state), runner, uptime, Some(restarts.to_string()), last_error]
            .map(|cell| cell.unwrap_or("-".into()))
    };
    output::table(
        ["ACTIVITY", "STATE", "RUNNER", "UPTIME", "RESTARTS", "LAST ERROR"],
        listing.activities.into_iter().map(row),
    )
}
