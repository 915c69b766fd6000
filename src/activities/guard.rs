//! The guard: a small process that leads a command's process group, and kills the group when the runner goes.
//!
//! The runner writes it each new deadline of its lease, on the clock that all processes of a machine share. So the
//! group dies in time whether the runner exits, is killed or freezes.

use std::{os::fd::AsFd, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use rustix::{
    process::{Signal, kill_current_process_group},
    time::{ClockId, clock_gettime},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, ChildStdin},
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{Instant, timeout},
};

use crate::runtime::child::{self, Group};

/// The hidden subcommand that runs [`keep_watch`].
pub const SUBCOMMAND: &str = "guard";

/// The runner's side.
pub struct Guard {
    /// Dropping it kills the group.
    pub group: Group,
    heartbeat: ChildStdin,
    deadline: watch::Receiver<Instant>,
    _process: Child,
}

impl Guard {
    /// Starts a guard in a new process group, for a command to join.
    pub async fn start(deadline: watch::Receiver<Instant>) -> Result<Self> {
        // The link still leads to this program after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = child::command(&[program.display().to_string(), SUBCOMMAND.into()])?;
        let (mut process, group) = child::spawn(command.arg0("platform").stdin(Stdio::piped()).stdout(Stdio::null()))?;
        let mut guard =
            Self { group, heartbeat: process.stdin.take().context("it is piped")?, deadline, _process: process };
        guard.beat().await?;
        Ok(guard)
    }

    /// Passes on each new deadline. It returns only if the guard has died.
    pub async fn feed(&mut self) -> anyhow::Error {
        loop {
            if self.deadline.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
            if let Err(error) = self.beat().await {
                return error;
            }
        }
    }

    async fn beat(&mut self) -> Result<()> {
        let deadline = machine_time() + self.deadline.borrow_and_update().saturating_duration_since(Instant::now());
        self.heartbeat.write_u64(deadline.as_micros() as u64).await.context("the command's guard has died")
    }
}

fn machine_time() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The guard's side. It ends by killing its own process group, itself included.
pub fn keep_watch() -> Result<()> {
    anyhow::ensure!(rustix::process::getpgrp() == rustix::process::getpid(), "only the runner starts a guard");
    let watch = async {
        // A stop sends SIGTERM to the whole group, and the guard must outlast the grace period.
        let _ignored = signal(SignalKind::terminate())?;
        let mut heartbeat = pipe::Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut deadline = heartbeat.read_u64().await?;
        while let Ok(Ok(next)) =
            timeout(Duration::from_micros(deadline).saturating_sub(machine_time()), heartbeat.read_u64()).await
        {
            deadline = next;
        }
        anyhow::Ok(())
    };
    let watched =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| runtime.block_on(watch));
    kill_current_process_group(Signal::KILL)?;
    watched?
}
