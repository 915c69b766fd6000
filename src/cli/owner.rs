//! Under `sudo`, a command runs as the owner of the data folder, so that it leaves no file that the services cannot use.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};

use crate::config::Layers;

/// Starts this program again as that owner, if root runs it on another user's folder. The owner cannot read the
/// secrets beside the settings file, which systemd hands to the services, so they are handed over here in the same way.
pub fn assume(layers: &Layers) -> Result<()> {
    let folder = layers.data_dir().filter(|_| rustix::process::geteuid().is_root());
    let Some(owner) = folder.and_then(|folder| folder.metadata().ok()).filter(|owner| owner.uid() != 0) else {
        return Ok(());
    };
    let secrets = layers.file.as_deref().and_then(Path::parent).map(secrets).transpose()?.unwrap_or_default();
    let mut again = Command::new(std::env::current_exe()?);
    again
        .args(std::env::args_os().skip(1))
        .envs(secrets.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    Err(again.uid(owner.uid()).gid(owner.gid()).exec()).context("cannot run as the owner of the data folder")
}

/// The files in `credentials`, and then the lines of `environment`, which win as they do in a service.
fn secrets(folder: &Path) -> Result<Vec<(String, String)>> {
    let mut secrets = Vec::new();
    for file in folder.join("credentials").read_dir().into_iter().flatten() {
        let file = file?;
        secrets.push((file.file_name().to_string_lossy().into(), fs::read_to_string(file.path())?.trim_end().into()));
    }
    let environment = fs::read_to_string(folder.join("environment")).unwrap_or_default();
    let assignments = environment
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']))
        .filter_map(|line| line.split_once('='));
    secrets
        .extend(assignments.map(|(name, value)| (name.trim().into(), value.trim().trim_matches(['"', '\'']).into())));
    Ok(secrets)
}
