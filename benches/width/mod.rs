//! Every other feature, through each interface and on each store, on odd shapes, at one size and at ten times that.
//!
//! Each row has a floor from the same run: the least that anything could do for the job. They are printed farthest first.

mod bare;
mod commands;
mod feeds;
mod files;
mod messages;

use crate::{
    report::{milliseconds, percentile},
    support::Store,
};

/// Calls of which a median is taken.
const CALLS: usize = 21;

struct Row {
    label: String,
    /// Milliseconds for a call, or for an item of a bulk job.
    ours: f64,
    floor: Floor,
}

/// What the floor does, and its milliseconds.
#[derive(Clone, Copy)]
pub struct Floor(&'static str, f64);

/// The rows of one store and interface at one size.
#[derive(Default)]
pub struct Rows {
    heading: String,
    rows: Vec<Row>,
}

impl Rows {
    fn add(&mut self, label: &str, ours: f64, floor: Floor) {
        self.rows.push(Row { label: format!("{}: {label}", self.heading), ours, floor });
    }
}

pub async fn run() {
    // Unmeasured, so that Java has compiled Cassandra's paths.
    feeds::rows(Store::Servers, 20_000).await;
    let mut pairs = Vec::new();
    for (store, size) in [(Store::Embedded, 10_000), (Store::Servers, 5_000)] {
        pairs.push((feeds::rows(store, size).await, feeds::rows(store, 10 * size).await));
        pairs.push((files::stored(store, 10_000).await, files::stored(store, 100_000).await));
    }
    pairs.push((files::formats(5_000).await, files::formats(50_000).await));
    pairs.push((messages::rows(1).await, messages::rows(10).await));
    pairs.push((commands::rows(1_000).await, commands::rows(10_000).await));

    let mut rows = Vec::from_iter(pairs.into_iter().flat_map(|(small, large)| small.rows.into_iter().zip(large.rows)));
    let distance = |row: &Row| row.ours / row.floor.1;
    rows.sort_by(|a, b| distance(&b.1).total_cmp(&distance(&a.1)));
    println!("| | Small | Ten times that | Its floor | Distance |\n|---|---|---|---|---|");
    for (small, large) in rows {
        let (Row { label, ours, floor: Floor(name, floor) }, distance) = (&large, distance(&large));
        let digits = if distance < 1.0 { 2 } else { 1 };
        println!(
            "| {label} | {} | {} | {name}: {} | {distance:.digits$} |",
            time(small.ours),
            time(*ours),
            time(*floor)
        );
    }
}

fn time(milliseconds: f64) -> String {
    match milliseconds * 1e3 {
        micros @ ..10.0 => format!("{micros:.1} µs"),
        micros @ ..1000.0 => format!("{micros:.0} µs"),
        _ => format!("{milliseconds:.1} ms"),
    }
}

async fn median(mut call: impl AsyncFnMut()) -> f64 {
    let mut samples = Vec::new();
    for _ in 0..CALLS {
        samples.push(milliseconds(call()).await);
    }
    percentile(&mut samples, 50)
}

/// The milliseconds that a command takes for each of its `items`.
fn each(items: usize, command: &mut std::process::Command) -> f64 {
    crate::report::run_to_end(command).0 * 1e3 / items as f64
}
