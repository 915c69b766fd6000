//! Keeps a process's overlapping commits in order, so that none shows an event before an earlier one has shown its own.

use tokio::sync::{Mutex, MutexGuard};

/// Deciding, preparing and committing. Each has room for one commit.
#[derive(Default)]
pub struct Stages([Mutex<()>; 3]);

/// One commit's way through them, which ends when this is dropped.
pub struct Passage<'a> {
    ahead: std::slice::Iter<'a, Mutex<()>>,
    held: Option<MutexGuard<'a, ()>>,
}

impl Stages {
    pub fn passage(&self) -> Passage<'_> {
        Passage { ahead: self.0.iter(), held: None }
    }
}

impl Passage<'_> {
    /// Enters the next stage before it leaves the last, so that nobody can pass.
    pub async fn advance(&mut self) {
        let next = self.ahead.next().expect("a commit has three stages");
        self.held = Some(next.lock().await);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_commit_stays_a_stage_behind_the_one_before() {
        let stages = Stages::default();
        let (mut first, mut second) = (stages.passage(), stages.passage());
        assert!(first.advance().now_or_never().is_some());
        for _ in 0..2 {
            let mut following = Box::pin(second.advance());
            assert!(following.as_mut().now_or_never().is_none());
            assert!(first.advance().now_or_never().is_some());
            assert!(following.now_or_never().is_some());
        }
        let mut last = Box::pin(second.advance());
        assert!(last.as_mut().now_or_never().is_none());
        drop(first);
        assert!(last.now_or_never().is_some());
    }
}
