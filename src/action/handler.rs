//! The `handler` action: a Rust function that the program's own `main` has registered.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use anyhow::{Context, Result, anyhow};
use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;

use super::{Message, Verdict};

pub type Handler = Arc<dyn Fn(Arc<Message>) -> BoxFuture<'static, Verdict> + Send + Sync>;

/// Rust handlers by name.
#[derive(Clone, Default)]
pub struct Handlers(BTreeMap<String, Handler>);

impl Handlers {
    /// Registers `handle`. A payload that is not a `T` is parked, and a panic counts as a failed attempt.
    pub fn add<T, F>(&mut self, name: &str, handle: impl Fn(T, Arc<Message>) -> F + Send + Sync + 'static)
    where
        T: DeserializeOwned + Send,
        F: Future<Output = Verdict> + Send,
    {
        let handle = Arc::new(handle);
        let handler = move |message: Arc<Message>| {
            let handle = handle.clone();
            let attempt = async move {
                let payload = message.payload()?;
                handle(payload, message).await
            };
            let survive =
                |panic: Box<_>| Err(anyhow!("the handler panicked: {}", crate::runtime::panic_text(&*panic)).into());
            AssertUnwindSafe(attempt).catch_unwind().map(move |ended| ended.unwrap_or_else(survive)).boxed()
        };
        self.0.insert(name.into(), Arc::new(handler));
    }

    pub(super) fn get(&self, name: &str) -> Result<Handler> {
        self.0
            .get(name)
            .cloned()
            .with_context(|| format!("this program has no handler {name:?}; it has {:?}", self.0.keys()))
    }
}
