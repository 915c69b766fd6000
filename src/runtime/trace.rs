//! Traces. A W3C `traceparent` is passed along always, and spans go out by OTLP when the standard variables ask for it.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
pub use opentelemetry::trace::SpanKind as Kind;
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, Status, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

/// The header that carries a trace.
pub const HEADER: &str = "traceparent";
/// The length of that header in the only version that there is.
const HEADER_BYTES: usize = 55;

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

tokio::task_local! {
    static CURRENT: Option<Arc<str>>;
}

/// Starts exporting, if an endpoint is set.
pub fn start() -> Result<()> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    let off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true")
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
    if endpoint.is_some() && !off {
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().build().context("cannot export traces")?;
        let service =
            Resource::builder().with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or("platform".into())).build();
        let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(service).build();
        EXPORT.get_or_init(|| (provider.clone(), provider.tracer("platform")));
    }
    Ok(())
}

/// Sends the spans that are waiting.
pub fn finish() {
    let _the_collector_may_be_down = EXPORT.get().map(|(provider, _)| provider.shutdown());
}

/// The trace of the request that this task is serving.
pub fn current() -> Option<Arc<str>> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}

/// One step of a trace, which ends when this is dropped.
#[derive(Debug, Default)]
pub struct Span {
    exported: Option<Box<opentelemetry_sdk::trace::Span>>,
    header: Option<Arc<str>>,
}

impl Span {
    /// A step that follows the one which gave the header `parent`.
    pub fn start(name: &'static str, kind: Kind, parent: Option<&str>, (key, value): (&'static str, &str)) -> Self {
        let parent = parent.filter(|parent| {
            parent.len() == HEADER_BYTES && parent.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        });
        let Some((_, tracer)) = EXPORT.get() else { return Self { exported: None, header: parent.map(Into::into) } };
        let carrier: std::collections::HashMap<_, _> =
            parent.map(|parent| (HEADER.to_owned(), parent.to_owned())).into_iter().collect();
        let builder = tracer.span_builder(name).with_kind(kind).with_attributes([KeyValue::new(key, value.to_owned())]);
        let span = builder.start_with_context(tracer, &TraceContextPropagator::new().extract(&carrier));
        let own = span.span_context();
        let header = format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags());
        Self { exported: Some(Box::new(span)), header: Some(header.into()) }
    }

    /// The header for the steps that follow this one.
    pub fn parent(&self) -> Option<Arc<str>> {
        self.header.clone()
    }

    /// The step has failed.
    pub fn fail(&mut self, cause: &str) {
        self.exported.iter_mut().for_each(|span| span.set_status(Status::error(cause.to_owned())));
    }

    /// Runs `work` with this as its [`current`] trace.
    pub fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.parent(), work)
    }
}
