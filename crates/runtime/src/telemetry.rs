//! JSON logs, Prometheus metrics and, when asked for, OTLP export.

use std::{env, io, panic, sync::mpsc, thread, time::Duration};

use anyhow::Context;
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Meter},
    trace::TracerProvider,
};
use opentelemetry_otlp::{MetricExporter, OTEL_EXPORTER_OTLP_ENDPOINT, SpanExporter};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};
use prometheus::Registry;
use tracing::{error, warn};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Telemetry {
    registry: Registry,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Exporters connect lazily and send from their own threads, so a dead collector delays nothing.
    pub fn install(service: &'static str, filter: &Targets) -> anyhow::Result<Self> {
        let resource = resource(service);
        let registry = Registry::new();
        let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone()).scope_info_enabled(false);
        let mut meters = SdkMeterProvider::builder().with_resource(resource.clone()).with_reader(scraped.build()?);
        if let Some(endpoint) = endpoint_variable("METRICS") {
            let metrics = MetricExporter::builder().with_tonic().build();
            meters = meters.with_periodic_exporter(metrics.with_context(|| format!("cannot use {endpoint}"))?);
        }
        let mut tracers = None;
        if let Some(endpoint) = endpoint_variable("TRACES") {
            let spans =
                SpanExporter::builder().with_tonic().build().with_context(|| format!("cannot use {endpoint}"))?;
            let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(spans).build();
            berth_trace::enable(provider.tracer("berth"));
            tracers = Some(provider);
        }
        let meters = meters.build();
        global::set_meter_provider(meters.clone());

        let logs = fmt::layer().json().flatten_event(true).with_span_list(false).with_writer(io::stderr);
        // A log that cannot be written, as to a closed pipe, must not panic the task that wrote it.
        tracing_subscriber::registry().with(filter.clone()).with(logs.log_internal_errors(false)).try_init()?;
        panic::set_hook(Box::new(|panic| error!(%panic, "panicked")));
        Ok(Self { registry, meters, tracers })
    }

    pub fn registry(&self) -> Registry {
        self.registry.clone()
    }

    pub fn flush(self) {
        // On a thread, because the meter provider ignores the timeout that it is given.
        let (done, flushed) = mpsc::channel();
        thread::spawn(move || {
            let spans = self.tracers.map_or(Ok(()), |tracers| tracers.shutdown());
            done.send(spans.and(self.meters.shutdown()))
        });
        match flushed.recv_timeout(FLUSH_TIMEOUT) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(%error, "cannot export the last telemetry"),
            Err(error) => warn!(%error, "cannot export the last telemetry"),
        }
    }
}

fn resource(service: &'static str) -> Resource {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if is_set("OTEL_SERVICE_NAME") { resource } else { resource.with_service_name(service) }.build()
}

/// The variable that says where a signal goes, or `None` if it is not to be exported.
fn endpoint_variable(signal: &str) -> Option<String> {
    let is = |variable: &str, word: &str| env::var(variable).is_ok_and(|value| value.trim().eq_ignore_ascii_case(word));
    if is("OTEL_SDK_DISABLED", "true") || is(&format!("OTEL_{signal}_EXPORTER"), "none") {
        return None;
    }
    [format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"), OTEL_EXPORTER_OTLP_ENDPOINT.into()]
        .into_iter()
        .find(|it| is_set(it))
}

fn is_set(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| !value.trim().is_empty())
}

pub fn meter() -> Meter {
    opentelemetry::global::meter("berth")
}

pub fn counter(name: &'static str, description: &'static str) -> Counter<u64> {
    meter().u64_counter(name).with_description(description).build()
}

pub fn gauge(name: &'static str, description: &'static str) -> Gauge<u64> {
    meter().u64_gauge(name).with_description(description).build()
}
