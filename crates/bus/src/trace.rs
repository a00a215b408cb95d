//! Trace context travels in a header, so it is no part of a value and never makes equal values differ.

use async_nats::HeaderMap;
use berth_trace::Parent;

pub(crate) fn headers(trace: Option<Parent>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(trace) = trace {
        headers.insert(Parent::HEADER, trace.to_string());
    }
    headers
}

pub(crate) fn of(message: &async_nats::Message) -> Option<Parent> {
    Parent::parse(message.headers.as_ref()?.get(Parent::HEADER)?.as_str())
}
