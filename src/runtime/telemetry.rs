//! Logs on standard error, and the Prometheus registry.

use std::{io::IsTerminal, sync::OnceLock, time::Duration};

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::Deserialize;
use tracing::{Level, Metadata};
use tracing_subscriber::{EnvFilter, Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

const SECONDS: &[f64] = &[0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 30.0];

/// Crates whose own debugging output holds logins, headers or whole URLs, by prefix.
const INDISCREET: [&str; 8] =
    ["amq_protocol", "hyper", "lapin", "opentelemetry", "reqwest", "scylla", "tokio_tungstenite", "tungstenite"];

static REGISTRY: OnceLock<PrometheusHandle> = OnceLock::new();

/// The `[log]` settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    level: String,
    format: Format,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Text,
    Json,
}

/// Starts logging, unless the program that embeds the platform already has.
pub fn start_logs(settings: &Settings) -> Result<()> {
    let filter = EnvFilter::try_new(&settings.level).context("log.level")?;
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let logs = match settings.format {
        Format::Text => logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => logs.json().flatten_event(true).boxed(),
    };
    let _already_started =
        tracing_subscriber::registry().with(logs).with(filter).with(filter_fn(is_discreet)).try_init();
    Ok(())
}

fn is_discreet(event: &Metadata<'_>) -> bool {
    *event.level() <= Level::INFO || !INDISCREET.iter().any(|name| event.target().starts_with(name))
}

/// Starts collecting metrics. Only a role does, once.
pub fn start_metrics(health: super::Health) -> Result<()> {
    let registry = PrometheusBuilder::new().set_buckets(SECONDS)?.install_recorder()?;
    let registry = REGISTRY.get_or_init(|| registry);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            registry.run_upkeep();
            metrics::gauge!("platform_failing_checks").set(health.failing().len() as f64);
        }
    });
    Ok(())
}

/// Every metric, in Prometheus's text format.
pub fn render_metrics() -> String {
    REGISTRY.get().map(PrometheusHandle::render).unwrap_or_default()
}
