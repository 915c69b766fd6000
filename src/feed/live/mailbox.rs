//! The updates that wait for one stream.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Message, Update};

/// A stream that has this much waiting when more comes is dropped. It can resume.
pub const BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Mailbox {
    state: Mutex<State>,
    filled: Notify,
}

#[derive(Default)]
struct State {
    updates: VecDeque<Update>,
    bytes: usize,
    closed: bool,
}

impl Mailbox {
    /// Says whether it takes more.
    pub fn put(&self, update: Update) -> bool {
        let mut state = self.state.lock();
        if state.bytes > BYTES {
            metrics::counter!("platform_feed_live_dropped_total").increment(1);
            *state = State { closed: true, ..State::default() };
        } else {
            state.bytes += weight(&update.messages);
            state.updates.push_back(update);
        }
        self.filled.notify_one();
        !state.closed
    }

    pub fn finish(&self, last: Update) {
        self.put(last);
        self.state.lock().closed = true;
        self.filled.notify_one();
    }

    pub async fn take(&self) -> Option<Update> {
        loop {
            {
                let mut state = self.state.lock();
                let next = state.updates.pop_front();
                if next.is_some() || state.closed {
                    return next.inspect(|update| state.bytes -= weight(&update.messages));
                }
            }
            self.filled.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.updates.is_empty() && !state.closed
    }
}

pub fn weight(messages: &[Arc<Message>]) -> usize {
    messages.iter().map(|message| message.weight()).sum()
}
