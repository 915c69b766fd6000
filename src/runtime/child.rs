//! Starting users' programs: no shell, none of the platform's secrets, and a process group that can be ended whole.

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Variables that hold secrets or speak to the service manager, by prefix.
const WITHHELD: [&str; 10] = [
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
    "PLATFORM_",
    "CASSANDRA_URL",
    "REDIS_URL",
    "MONGODB_URL",
    "AMQP_HOST",
    "NOTIFY_SOCKET",
    "WATCHDOG_",
    "CREDENTIALS_DIRECTORY",
];
const HARMLESS: [&str; 3] = ["PLATFORM_ENV", "PLATFORM_CONFIG", "PLATFORM_DATA_DIR"];

/// A command for `arguments`, the first of which is the program.
pub fn command(arguments: &[String]) -> Result<Command> {
    let (program, arguments) = arguments.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).process_group(0).kill_on_drop(true);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if WITHHELD.iter().any(|prefix| name.starts_with(prefix)) && !HARMLESS.contains(&name.as_str()) {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// Starts a command from [`command`].
pub fn spawn(command: &mut Command) -> Result<(Child, Group)> {
    let child =
        command.spawn().with_context(|| format!("cannot start {}", command.as_std().get_program().display()))?;
    let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the process has no id")?;
    Ok((child, Group(leader)))
}

/// A process group. Whatever is left of it is killed when this is dropped.
pub struct Group(Pid);

impl Group {
    /// Its id, with which another process joins it.
    pub fn id(&self) -> i32 {
        self.0.as_raw_nonzero().get()
    }

    /// Signals every process in it.
    pub fn signal(&self, signal: Signal) {
        let _it_may_be_empty = kill_process_group(self.0, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
