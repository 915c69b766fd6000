//! What a running instance is given: who it is, its checkpoint, and the way out for its messages.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    action::{Action, Message},
    control::{
        Instance, Lease,
        store::{Row, Store, Table},
    },
};

/// A checkpoint must fit in a command's environment.
const CHECKPOINT_BYTES: usize = 64 * 1024;

/// The last checkpoint of each instance that a runner has had, in case the store loses them.
pub(super) type Checkpoints = Arc<Mutex<HashMap<String, Row>>>;

/// One start of one instance.
pub struct Context {
    /// Its name and arguments.
    pub instance: Instance,
    /// Larger than that of every earlier start. Give it to whatever must refuse an owner that has been replaced.
    pub fence: i64,
    pub(super) id: String,
    pub(super) lease: Arc<Lease>,
    pub(super) store: Arc<dyn Store>,
    pub(super) checkpoints: Checkpoints,
    pub(super) action: Option<Arc<Action>>,
}

impl Context {
    /// What this instance last saved, on any runner.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let saved = self.checkpoints.lock().get(&self.id).map(|row| serde_json::from_str(&row.value));
        saved.transpose().context("the saved checkpoint has another shape")
    }

    /// Saves a checkpoint. It is refused if the instance has been started again since this start.
    pub async fn save(&self, checkpoint: &impl Serialize) -> Result<()> {
        let value = serde_json::to_string(checkpoint)?;
        ensure!(value.len() <= CHECKPOINT_BYTES, "the checkpoint is over the limit of {} kB", CHECKPOINT_BYTES / 1024);
        let save = self.lease.transaction().guard(Table::Claims, &self.id, self.fence).put(
            Table::Checkpoints,
            &self.id,
            &value,
        );
        let version =
            self.store.commit(None, vec![save]).await?[0].context("the checkpoint is refused: this owner is stale")?;
        self.checkpoints
            .lock()
            .insert(self.id.clone(), Row { table: Table::Checkpoints, key: self.id.clone(), version, value });
        Ok(())
    }

    /// Gives `payload` to the activity's action, and waits until that is done with it.
    pub async fn emit(&self, payload: &impl Serialize) -> Result<()> {
        self.emit_all(vec![serde_json::to_vec(payload)?.into()]).await
    }

    /// With no action, the bodies are logged.
    pub(super) async fn emit_all(&self, bodies: Vec<Bytes>) -> Result<()> {
        let Some(action) = &self.action else {
            bodies.iter().for_each(|body| self.log(body));
            return Ok(());
        };
        let variables = variables(&self.instance);
        let message = |body| {
            let mut message = Message::new(uuid::Uuid::now_v7().to_string(), self.instance.name.clone(), body);
            message.variables = variables.clone();
            Arc::new(message)
        };
        for messages in bodies.into_iter().map(message).collect::<Vec<_>>().chunks(action.appetite()) {
            action.deliver(messages, &self.lease.kill).await?;
        }
        Ok(())
    }

    pub(super) fn log(&self, line: &[u8]) {
        tracing::info!(activity = %self.instance, line = format!("{:.4000}", String::from_utf8_lossy(line)), "output");
    }
}

/// What an activity's templates see.
pub(super) fn variables(instance: &Instance) -> minijinja::Value {
    use minijinja::value::Serde;
    minijinja::context! { args => Serde(&instance.args), kwargs => Serde(&instance.kwargs) }
}
