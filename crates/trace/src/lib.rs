//! Spans, and the W3C trace context that joins them across services.
//!
//! They go straight to OpenTelemetry, apart from the logs, so the log level has no say in them. Until [`enable`] is
//! called, nothing here allocates, formats or parses.

mod parent;
mod span;

use std::sync::OnceLock;

use opentelemetry_sdk::trace::SdkTracer;
pub use parent::Parent;
pub use span::Span;

/// Names of span attributes. Users' queries depend on these.
pub mod attribute {
    pub const NODE: &str = "k8s.node.name";
    pub const NAMESPACE: &str = "k8s.namespace.name";
    pub const POD: &str = "k8s.pod.name";
    pub const CLAIM: &str = "k8s.persistentvolumeclaim.name";
    pub const VOLUME: &str = "k8s.persistentvolume.name";
    pub const STREAM: &str = "messaging.destination.name";
    /// All of a pod's claims that need room, as a list.
    pub const CLAIMS: &str = "berth.claims";
    pub const DECISION: &str = "berth.decision.id";
    pub const OUTCOME: &str = "berth.outcome";
    pub const POOL: &str = "berth.pool.id";
    pub const SOURCE: &str = "berth.source";
}

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// The first tracer stays.
pub fn enable(tracer: SdkTracer) {
    _ = TRACER.set(tracer);
}

pub fn is_enabled() -> bool {
    TRACER.get().is_some()
}
