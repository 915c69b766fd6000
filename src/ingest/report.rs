//! The account of one run.

use parking_lot::Mutex;

use crate::control::{Account, Intake, store::Store};

/// What a run has read so far. Its caller holds it, so that it is there however the run ends.
#[derive(Default)]
pub struct Report(Mutex<Account>);

impl Report {
    /// The account so far.
    pub fn account(&self) -> Account {
        self.0.lock().clone()
    }

    /// Adds to the account, to the metrics, and to the source's totals.
    pub(super) async fn add(&self, control: &dyn Store, source: &str, more: &Account) {
        *self.0.lock() += more;
        for (outcome, count) in [
            ("stored", more.stored),
            ("duplicate", more.duplicates),
            ("without_location", more.without_location),
            ("notice", more.notices),
            ("unreadable", more.unreadable),
        ] {
            metrics::counter!("platform_ingest_records_total", "source" => source.to_owned(), "outcome" => outcome)
                .increment(count);
        }
        metrics::counter!("platform_ingest_gaps_total", "source" => source.to_owned())
            .increment(more.gaps.len() as u64);
        Intake::add(control, source, more).await;
    }
}
