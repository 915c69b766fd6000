//! Acknowledges finished deliveries in as few frames as it safely can.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use lapin::{Channel, options::BasicAckOptions};

/// The deliveries of one channel that are not yet acknowledged.
#[derive(Default)]
pub struct Acks {
    /// For each, how many subscribers still have it.
    open: BTreeMap<u64, usize>,
    finished: Vec<u64>,
}

impl Acks {
    pub fn open(&mut self, tag: u64, subscribers: usize) {
        self.open.insert(tag, subscribers + 1);
        self.finish(tag);
    }

    /// One subscriber is done with it.
    pub fn finish(&mut self, tag: u64) {
        if let Some(subscribers) = self.open.get_mut(&tag) {
            *subscribers -= 1;
            if *subscribers == 0 {
                self.open.remove(&tag);
                self.finished.push(tag);
            }
        }
    }

    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    /// One frame covers all that came before the oldest open delivery. Later ones go singly, so that one slow message
    /// does not use up the prefetch.
    pub async fn flush(&mut self, channel: &Channel) -> Result<()> {
        let oldest_open = self.open.keys().next().copied().unwrap_or(u64::MAX);
        let covered = self.finished.iter().copied().filter(|tag| *tag < oldest_open).max();
        let singles = self.finished.drain(..).filter(|tag| *tag > oldest_open);
        let frames = covered.map(|tag| (tag, true)).into_iter().chain(singles.map(|tag| (tag, false)));
        try_join_all(
            frames.map(|(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple })).collect::<Vec<_>>(),
        )
        .await?;
        Ok(())
    }
}
