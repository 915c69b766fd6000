//! Growing, jittered pauses between attempts that never give up.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// The pauses of one loop that retries.
pub struct Backoff {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
    fresh: bool,
}

impl Backoff {
    /// Pauses double from `first` to `longest`, and each is stretched at random by up to its own length.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let policy =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times();
        Self { policy, pauses: policy.build(), fresh: true }
    }

    /// For reaching a server again.
    pub fn reconnect() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// The length of the next pause.
    pub fn pause(&mut self) -> Duration {
        self.fresh = false;
        self.pauses.next().expect("the pauses have no end")
    }

    /// Whether there has been no pause yet, so that a failure is the first of its run and worth logging.
    pub fn is_fresh(&self) -> bool {
        self.fresh
    }

    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }

    /// Starts from the first pause again, after a success.
    pub fn reset(&mut self) {
        (self.pauses, self.fresh) = (self.policy.build(), true);
    }
}
