//! What `list` shows.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{Instance, Mirror, store::Row};
use crate::model::Time;

/// How an instance is doing, as its runner reports it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// When it started, unless it is waiting to start again.
    pub started_at: Option<Time>,
    /// How often it has ended without being stopped.
    pub restarts: u64,
    /// Why it last did.
    pub last_error: Option<String>,
}

/// Where an instance stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It is wanted, and no runner has it yet.
    Pending,
    /// A runner is running it.
    Running,
    /// It ended, and its runner is waiting to start it again.
    Restarting,
    /// It was stopped, and has not ended yet.
    Stopping,
    /// It is wanted, but no runner knows its name. It is kept until one does.
    Unknown,
}

/// One line of the list.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Listed {
    /// The activity.
    pub name: String,
    /// Its positional arguments.
    pub args: Vec<Value>,
    /// Its keyword arguments.
    #[schema(value_type = Object)]
    pub kwargs: Map<String, Value>,
    /// Where it stands.
    pub state: State,
    /// The host, process and lease of its runner.
    pub runner: Option<String>,
    /// How long it has been running.
    pub uptime_seconds: Option<u64>,
    /// How often it has ended without being stopped.
    pub restarts: u64,
    /// Why it last did.
    pub last_error: Option<String>,
}

/// Every instance that is wanted or still running.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Listing {
    /// In the order of their names and arguments.
    pub activities: Vec<Listed>,
    /// The activities that can be started.
    pub declared: Vec<String>,
}

/// `declared` is what this process's own settings have, which stands in for the runners when none is up.
pub(super) fn list(mirror: &Mirror, statuses: Vec<Row>, declared: Vec<String>) -> Listing {
    let statuses: foldhash::HashMap<_, _> = statuses.into_iter().map(|row| (row.key, row.value)).collect();
    let runners = mirror.peers.values().flat_map(|peer| &peer.presence.knows);
    let line = |id: &String| {
        let (instance, runner) = (Instance::from_id(id).ok()?, mirror.owner(id));
        let status: Status = statuses.get(id).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let known = runners.clone().contains(&instance.name);
        let state = match (mirror.wanted(id), runner, status.started_at) {
            (false, None, _) => return None,
            (false, Some(_), _) => State::Stopping,
            (true, Some(_), Some(_)) => State::Running,
            (true, Some(_), None) if status.restarts > 0 => State::Restarting,
            _ if known || (runners.clone().next().is_none() && declared.contains(&instance.name)) => State::Pending,
            _ => State::Unknown,
        };
        let uptime = |started: Time| u64::try_from(Time::now().micros() - started.micros()).unwrap_or(0) / 1_000_000;
        let Instance { name, args, kwargs } = instance;
        let (uptime_seconds, runner) = (runner.and(status.started_at).map(uptime), runner.map(String::from));
        Some(Listed {
            name,
            args,
            kwargs,
            state,
            runner,
            uptime_seconds,
            restarts: status.restarts,
            last_error: status.last_error,
        })
    };
    let activities = mirror.wishes.keys().filter_map(line).collect();
    Listing { activities, declared: runners.chain(&declared).sorted().dedup().cloned().collect() }
}
