//! A connection that is made again after any failure, at the pace that X asks for. The other services ask no more.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{BoxStream, ReadyChunks},
};
use tokio::time::{Instant, sleep, timeout};

use crate::runtime::Check;

/// A connection that lasted this long is made again at once.
const STEADY: Duration = Duration::from_secs(30);
/// Lines that are taken at once, of those that have arrived.
const LINES: usize = 1_000;

/// The records of one connection. An empty one is a keep-alive.
pub type Lines = BoxStream<'static, Result<Bytes>>;

#[async_trait]
pub trait Protocol: Send + Sync {
    async fn connect(&self) -> Result<Lines, Failure>;
}

pub enum Failure {
    /// No retry can mend it.
    Final(Error),
    Network(Error),
    /// The server answered with an error of its own.
    Server(Error),
    /// The server asks for patience, perhaps for a given time.
    Limited(Error, Duration),
}

pub enum Heard {
    Connected,
    Lines(Vec<Bytes>),
}

pub struct Link<'a> {
    protocol: &'a dyn Protocol,
    stall: Duration,
    check: Check,
    open: Option<(ReadyChunks<Lines>, Instant)>,
    /// Why the connection ended, while the lines before that are being dealt with.
    broken: Option<Error>,
    /// Failures in a row: of connections that did not last, of the network, of the server, and for limits.
    failures: [u32; 4],
}

impl<'a> Link<'a> {
    pub fn new(protocol: &'a dyn Protocol, stall: Duration, check: Check) -> Self {
        Self { protocol, stall, check, open: None, broken: None, failures: [0; 4] }
    }

    /// Fails only when no retry can help.
    pub async fn next(&mut self) -> Result<Heard> {
        let silent = || anyhow!("the server sent nothing for {:?}", self.stall);
        if let Some((lines, opened)) = &mut self.open {
            if self.broken.is_none() {
                let arrived = timeout(self.stall, lines.next()).await.unwrap_or_else(|_| Some(vec![Err(silent())]));
                let arrived = arrived.unwrap_or_else(|| vec![Err(anyhow!("the server closed the connection"))]);
                let lines: Vec<_> = arrived
                    .into_iter()
                    .map_while(|line| line.map_err(|error| self.broken = Some(error)).ok())
                    .collect();
                if !lines.is_empty() {
                    return Ok(Heard::Lines(lines));
                }
            }
            let drops = if opened.elapsed() < STEADY { self.failures[0] } else { 0 };
            self.broken.iter().for_each(|cause| self.check.fail(cause));
            (self.open, self.broken, self.failures) = (None, None, [drops + 1, 0, 0, 0]);
            sleep(linear(drops)).await;
        }
        loop {
            let [_, network, server, limited] = &mut self.failures;
            let again = |count: &mut u32| std::mem::replace(count, count.saturating_add(1));
            let (cause, pause) = match timeout(self.stall, self.protocol.connect())
                .await
                .unwrap_or_else(|_| Err(Failure::Network(silent())))
            {
                Ok(lines) => {
                    self.check.pass();
                    self.open = Some((lines.ready_chunks(LINES), Instant::now()));
                    return Ok(Heard::Connected);
                }
                Err(Failure::Final(cause)) => return Err(cause),
                Err(Failure::Network(cause)) => (cause, linear(again(network) + 1)),
                Err(Failure::Server(cause)) => (cause, doubling(5, again(server))),
                Err(Failure::Limited(cause, asked)) => (cause, doubling(60, again(limited)).max(asked)),
            };
            self.check.fail(cause);
            sleep(pause).await;
        }
    }

    pub fn close(&mut self) {
        (self.open, self.broken) = (None, None);
    }
}

fn linear(failures: u32) -> Duration {
    Duration::from_millis(250) * failures.min(64)
}

fn doubling(first_seconds: u64, earlier: u32) -> Duration {
    Duration::from_secs((first_seconds << earlier.min(8)).min(320))
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::runtime::Health;

    /// Gives each connection the next outcome of a script, and notes when it was asked.
    struct Script(&'static str, Mutex<Vec<Instant>>);

    #[async_trait]
    impl Protocol for Script {
        async fn connect(&self) -> Result<Lines, Failure> {
            let mut asked = self.1.lock();
            asked.push(Instant::now());
            match self.0.split(' ').nth(asked.len() - 1) {
                Some("silence") => Ok(futures::stream::pending().boxed()),
                Some("drop") => Ok(futures::stream::empty().boxed()),
                Some("429") => Err(Failure::Limited(anyhow!("429"), Duration::ZERO)),
                Some("503") => Err(Failure::Server(anyhow!("503"))),
                Some("refused") => Err(Failure::Network(anyhow!("refused"))),
                _ => Err(Failure::Final(anyhow!("401"))),
            }
        }
    }

    async fn pauses(script: &'static str) -> Vec<f64> {
        let script = Script(script, Mutex::default());
        let mut link = Link::new(&script, Duration::from_secs(30), Health::default().check("link"));
        while link.next().await.is_ok() {}
        script.1.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn silence_reconnects_at_once_and_a_limit_waits_a_minute_and_doubles() {
        assert_eq!(pauses("silence 429 429 429 429 silence 429").await, [30.0, 60.0, 120.0, 240.0, 320.0, 30.0, 60.0]);
    }

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_failure_has_its_own_pace() {
        assert_eq!(pauses("refused refused 503 503 drop drop drop").await, [0.25, 0.5, 5.0, 10.0, 0.0, 0.25, 0.5]);
    }
}
