//! The histogram of requests, with its series looked up without allocating.

use std::time::Duration;

use axum::http::StatusCode;
use foldhash::HashMap;
use metrics::Histogram;
use parking_lot::RwLock;

/// For each route, its series by whether the request reads, and by status.
#[derive(Default)]
pub struct Timings(RwLock<HashMap<String, Series>>);

type Series = HashMap<(bool, StatusCode), Histogram>;

impl Timings {
    pub fn record(&self, (route, reads, status): (&str, bool, StatusCode), elapsed: Duration) {
        if let Some(series) = self.0.read().get(route).and_then(|series| series.get(&(reads, status))) {
            return series.record(elapsed);
        }
        let series = metrics::histogram!(
            "platform_http_request_seconds",
            "route" => route.to_owned(),
            "access" => if reads { "read" } else { "write" },
            "status" => status.as_str().to_owned(),
        );
        series.record(elapsed);
        self.0.write().entry(route.into()).or_default().insert((reads, status), series);
    }
}
