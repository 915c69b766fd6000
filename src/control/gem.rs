//! Takes wishes from applications that use the Ruby gem ActiveActivity.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Instance, RUN, STOP,
    store::{ABSENT, Store, Table, Transaction},
};
use crate::model::{self, Invalid};

const COMMANDS: usize = 500;
const TAKEN: &str = "commands taken";
const ADOPTED: &str = "running adopted";

#[derive(Deserialize)]
struct Command {
    command: Verb,
    clazz: String,
    args: Option<Vec<Value>>,
    kwargs: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Start,
    Stop,
}

fn parse(json: &[u8]) -> Result<(String, &'static str), Invalid> {
    let Command { command, clazz, args, kwargs } = model::parse(json)?;
    let instance = Instance { name: clazz, args: args.unwrap_or_default(), kwargs: kwargs.unwrap_or_default() };
    Ok((instance.id()?, if matches!(command, Verb::Start) { RUN } else { STOP }))
}

/// Turns the next commands into wishes. They leave the list in the same transaction, so a crash loses none, and of
/// runners that read the same ones only one succeeds.
pub async fn take_commands(store: &dyn Store) -> Result<()> {
    let turn = store.read(Table::Notes, Some(vec![TAKEN.into()])).await?.pop().map_or(ABSENT, |note| note.version);
    let (commands, _) = store.inbox(COMMANDS).await?;
    let mut transaction = Transaction::default().guard(Table::Notes, TAKEN, turn).put(Table::Notes, TAKEN, "");
    transaction.takes = commands.len();
    let mut skipped = Vec::new();
    for command in &commands {
        match parse(command) {
            Ok((id, wish)) => transaction = transaction.put(Table::Wishes, &id, wish),
            Err(cause) => skipped.push(cause),
        }
    }
    if store.commit(None, vec![transaction]).await?[0].is_some() {
        skipped.iter().for_each(|cause| tracing::warn!(%cause, "skipped a bad command from ActiveActivity"));
    }
    Ok(())
}

/// Wishes for what the gem's own runner was running, once.
pub async fn adopt_running(store: &dyn Store) -> Result<()> {
    let (_, Some(running)) = store.inbox(1).await? else { return Ok(()) };
    if !store.read(Table::Notes, Some(vec![ADOPTED.into()])).await?.is_empty() {
        return Ok(());
    }
    let skip = |cause| tracing::warn!(%cause, "skipped a bad entry in ActiveActivity's list of running activities");
    let entries = model::parse::<Vec<Value>>(&running).map_err(skip).unwrap_or_default();
    let ids = entries.iter().filter_map(|entry| {
        Instance::from_id(&entry.to_string()).and_then(|instance| instance.id()).map_err(skip).ok()
    });
    let unadopted = || Transaction::default().guard(Table::Notes, ADOPTED, ABSENT);
    // A stop that is already stored is newer than the list.
    let wishes = ids.map(|id| unadopted().guard(Table::Wishes, &id, ABSENT).put(Table::Wishes, &id, RUN));
    store.commit(None, wishes.chain([unadopted().put(Table::Notes, ADOPTED, "")]).collect()).await.map(drop)
}
