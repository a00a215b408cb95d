//! JSON logs, Prometheus metrics and, when asked for, OTLP export.

use std::{
    env, fs, io, panic,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Meter},
    trace::TracerProvider,
};
use opentelemetry_otlp::{MetricExporter, OTEL_EXPORTER_OTLP_ENDPOINT, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};
use parking_lot::Mutex;
use prometheus::{Registry, proto::MetricFamily};
use tonic::transport::{Certificate, ClientTlsConfig};
use tracing::{error, warn};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Telemetry {
    resource: Resource,
    /// The process's own, and then those of the present term.
    meters: Arc<Mutex<Vec<(Registry, SdkMeterProvider)>>>,
    tracers: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Exporters connect lazily and send from their own threads, so a dead collector delays nothing.
    pub fn install(service: &'static str, filter: &Targets) -> Result<Self> {
        let logs = fmt::layer().json().flatten_event(true).with_span_list(false).with_writer(io::stderr);
        // A log that cannot be written, as to a closed pipe, must not panic the task that wrote it.
        tracing_subscriber::registry().with(filter.clone()).with(logs.log_internal_errors(false)).try_init()?;
        panic::set_hook(Box::new(|panic| error!(%panic, "panicked")));

        let resource = resource(service);
        let spans = exporter("TRACES", SpanExporter::builder().with_tonic(), |it| Ok(it.build()?));
        let tracers = spans
            .map(|it| SdkTracerProvider::builder().with_resource(resource.clone()).with_batch_exporter(it).build());
        tracers.iter().for_each(|tracers| berth_trace::enable(tracers.tracer("berth")));
        let telemetry = Self { resource, meters: Arc::default(), tracers };
        telemetry.begin_term()?;
        Ok(telemetry)
    }

    /// Instruments that are made from now on go with the next call, so that a standby shows no figures of its last term.
    pub fn begin_term(&self) -> Result<()> {
        let (registry, mut all) = (Registry::new(), self.meters.lock());
        let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone()).scope_info_enabled(false);
        let scraped = if all.is_empty() { scraped } else { scraped.without_target_info() };
        let mut meters = SdkMeterProvider::builder().with_resource(self.resource.clone()).with_reader(scraped.build()?);
        if let Some(metrics) = exporter("METRICS", MetricExporter::builder().with_tonic(), |it| Ok(it.build()?)) {
            meters = meters.with_periodic_exporter(metrics);
        }
        let meters = meters.build();
        global::set_meter_provider(meters.clone());
        if all.len() > 1
            && let Some((_, last)) = all.pop()
        {
            thread::spawn(move || last.shutdown());
        }
        all.push((registry, meters));
        Ok(())
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        let meters = self.meters.lock().clone();
        meters.iter().flat_map(|(registry, _)| registry.gather()).collect()
    }

    pub fn flush(self) {
        // On a thread, because the meter provider ignores the timeout that it is given.
        let (done, flushed) = mpsc::channel();
        thread::spawn(move || {
            let (spans, meters) = (self.tracers.map_or(Ok(()), |it| it.shutdown()), self.meters.lock().clone());
            done.send(meters.iter().rev().map(|(_, meters)| meters.shutdown()).fold(spans, Result::and))
        });
        match flushed.recv_timeout(FLUSH_TIMEOUT) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(%error, "cannot export the last telemetry"),
            Err(error) => warn!(%error, "cannot export the last telemetry"),
        }
    }
}

/// `None` if the signal is not to be exported, or cannot be: telemetry never stops a service.
fn exporter<B: WithTonicConfig, E>(signal: &str, builder: B, build: impl FnOnce(B) -> Result<E>) -> Option<E> {
    let variable = endpoint_variable(signal)?;
    let is_plain = env::var(&variable).is_ok_and(|url| url.trim().to_ascii_lowercase().starts_with("http://"));
    let builder = if is_plain { Ok(builder) } else { trust(signal).map(|tls| builder.with_tls_config(tls)) };
    let complain = |error: &anyhow::Error| warn!(error = format!("{error:#}"), "cannot use {variable}; not exporting");
    builder.and_then(build).inspect_err(complain).ok()
}

fn trust(signal: &str) -> Result<ClientTlsConfig> {
    let variables = [format!("OTEL_EXPORTER_OTLP_{signal}_CERTIFICATE"), "OTEL_EXPORTER_OTLP_CERTIFICATE".into()];
    let Some(variable) = variables.into_iter().find(|it| is_set(it)) else {
        return Ok(ClientTlsConfig::new().with_native_roots());
    };
    let authorities = fs::read(env::var(&variable)?.trim()).with_context(|| format!("cannot read {variable}"))?;
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities)))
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
