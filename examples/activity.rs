//! A program with a Rust activity, which counts on from wherever it was stopped:
//!
//! ```sh
//! cargo run --example activity -- activities start count 5
//! cargo run --example activity -- activities
//! ```

use std::{process::ExitCode, time::Duration};

use anyhow::{Context as _, Result};
use event_platform::{
    CancellationToken, Platform,
    activities::{Activity, Context},
    control::Instance,
};

struct Count {
    step: u64,
}

impl Activity for Count {
    fn new(instance: &Instance) -> Result<Self> {
        Ok(Self {
            step: instance.args.first().and_then(|step| step.as_u64()).context("give the step as a whole number")?,
        })
    }

    async fn perform(self, stop: CancellationToken, context: Context) -> Result<()> {
        let mut count: u64 = context.checkpoint()?.unwrap_or(0);
        while stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await.is_some() {
            count += self.step;
            context.emit(&count).await?;
            context.save(&count).await?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    Platform::default().activity::<Count>("count").main()
}
