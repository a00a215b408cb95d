//! HTTP: paths, limits and status codes.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use berth_proto::v1::Verb;
use berth_runtime::Service;
use berth_trace::Parent;
use tracing::warn;

use crate::verbs::Gateway;

/// 5,000 whole Nodes of 50 KiB each.
const MAX_BODY: usize = 256 << 20;

pub fn router(service: Service, gateway: Gateway) -> Router {
    let ready = async move || match service.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    Router::new()
        .route("/readyz", get(ready))
        .fallback(call)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(Arc::new(gateway))
}

/// Like the LINSTOR extender, it takes any path that names a verb, so that its users' `urlPrefix` goes on working.
async fn call(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let started = Instant::now();
    let verbs = [Verb::Filter, Verb::Prioritize, Verb::Preempt];
    let Some(verb) = verbs.into_iter().find(|verb| request.uri().path().contains(verb.as_str())) else {
        return (StatusCode::NOT_FOUND, "the paths are /filter, /prioritize, /preempt and /readyz\n").into_response();
    };
    if request.method() != Method::POST {
        return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response();
    }
    let (outcome, response) = answer(&gateway, verb, request, started).await.unwrap_or_else(|(status, cause)| {
        warn!(verb = verb.as_str(), cause, "refused a malformed request");
        ("malformed", (status, format!("{cause}\n")).into_response())
    });
    gateway.metrics.count_request(verb.as_str(), outcome, started.elapsed());
    response
}

async fn answer(
    gateway: &Gateway,
    verb: Verb,
    request: Request,
    started: Instant,
) -> Result<(&'static str, Response), (StatusCode, String)> {
    let announced = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if announced.is_some_and(|length: u64| length > MAX_BODY as u64) {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", MAX_BODY >> 20)));
    }
    let caller = caller_of(&request);
    let body = Bytes::from_request(request, &()).await.map_err(|error| (error.status(), error.body_text()))?;
    let reply = match verb {
        Verb::Prioritize => gateway.prioritize(&body),
        Verb::Preempt => gateway.preempt(&body).await,
        Verb::Filter | Verb::Unspecified => gateway.filter(&body).await,
    };
    let reply = reply.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    if let Some(decision) = reply.decision {
        let trace = gateway.state.traces.answered(&decision, caller, started);
        gateway.decisions.send_traced(decision, trace);
    }
    Ok((reply.outcome, ([(header::CONTENT_TYPE, "application/json")], reply.body).into_response()))
}

fn caller_of(request: &Request) -> Option<Parent> {
    if !berth_trace::is_enabled() {
        return None;
    }
    Parent::parse(request.headers().get(Parent::HEADER)?.to_str().ok()?)
}
