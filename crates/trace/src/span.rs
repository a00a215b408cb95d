use std::{
    fmt::Display,
    time::{Instant, SystemTime},
};

use opentelemetry::{
    Context, KeyValue, StringValue, Value,
    trace::{Span as _, SpanBuilder, SpanKind, Status},
};

use crate::{Parent, TRACER};

/// Ends when it is dropped, which only puts it in a queue. It is empty if tracing is off or the sampler passes it over.
#[must_use]
pub struct Span(Option<Box<opentelemetry_sdk::trace::Span>>);

impl Span {
    /// Begins a trace.
    pub fn root(name: &'static str, started: Instant) -> Self {
        Self::start(name, SpanKind::Internal, None, Some(started))
    }

    /// Continues the caller's trace, or begins one.
    pub fn request(name: &'static str, caller: Option<Parent>, started: Instant) -> Self {
        Self::start(name, SpanKind::Server, caller, Some(started))
    }

    /// Empty without a parent, so that a trace is sampled once, at its root.
    pub fn child(name: &'static str, parent: Option<Parent>) -> Self {
        parent.map_or(Self(None), |parent| Self::start(name, SpanKind::Internal, Some(parent), None))
    }

    fn start(name: &'static str, kind: SpanKind, parent: Option<Parent>, started: Option<Instant>) -> Self {
        let Some(tracer) = TRACER.get() else { return Self(None) };
        let time = SystemTime::now() - started.map(|started| started.elapsed()).unwrap_or_default();
        let builder = SpanBuilder::from_name(name).with_kind(kind).with_start_time(time);
        let span = builder.start_with_context(tracer, &parent.map_or_else(Context::new, Parent::context));
        Self(span.is_recording().then(|| Box::new(span)))
    }

    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        self.set(key, value);
        self
    }

    pub fn with_list(mut self, key: &'static str, values: impl IntoIterator<Item = impl Display>) -> Self {
        if let Some(span) = &mut self.0 {
            let values: Vec<StringValue> = values.into_iter().map(|value| value.to_string().into()).collect();
            span.set_attribute(KeyValue::new(key, Value::Array(values.into())));
        }
        self
    }

    pub fn set(&mut self, key: &'static str, value: impl Display) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(key, value.to_string()));
        }
    }

    pub fn fail(&mut self, cause: impl Display) {
        if let Some(span) = &mut self.0 {
            span.set_status(Status::error(cause.to_string()));
        }
    }

    /// Ends the span, as failed if the result is an error, and passes the result on.
    pub fn end_with<T, E: Display>(mut self, result: Result<T, E>) -> Result<T, E> {
        result.inspect_err(|error| self.fail(error))
    }

    /// What to send along with the work that follows from this span.
    pub fn as_parent(&self) -> Option<Parent> {
        Parent::of(self.0.as_ref()?.span_context())
    }
}
