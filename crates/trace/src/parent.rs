use std::fmt;

use opentelemetry::{
    Context,
    propagation::{Extractor, TextMapPropagator},
    trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// A span that others can continue. As text it is a W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    trace: TraceId,
    span: SpanId,
    flags: TraceFlags,
}

impl Parent {
    /// In HTTP and in NATS.
    pub const HEADER: &str = "traceparent";

    /// `None` if the text is malformed, or tracing is off.
    pub fn parse(text: &str) -> Option<Self> {
        if !crate::is_enabled() {
            return None;
        }
        Self::of(
            TraceContextPropagator::new().extract_with_context(&Context::new(), &Header(text)).span().span_context(),
        )
    }

    pub(crate) fn of(span: &SpanContext) -> Option<Self> {
        span.is_valid().then(|| Self { trace: span.trace_id(), span: span.span_id(), flags: span.trace_flags() })
    }

    pub(crate) fn context(self) -> Context {
        let span = SpanContext::new(self.trace, self.span, self.flags, true, TraceState::NONE);
        Context::new().with_remote_span_context(span)
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "00-{}-{}-{:02x}", self.trace, self.span, self.flags.to_u8())
    }
}

struct Header<'a>(&'a str);

impl Extractor for Header<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        (key == Parent::HEADER).then_some(self.0)
    }

    fn keys(&self) -> Vec<&str> {
        vec![Parent::HEADER]
    }
}
