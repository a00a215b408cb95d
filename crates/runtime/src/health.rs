//! Readiness, and the server of /healthz, /readyz and /metrics.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use futures::future;
use parking_lot::Mutex;
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio_util::sync::CancellationToken;

use crate::{election::Term, telemetry::Telemetry};

/// One thing that must have happened before the service is ready.
#[derive(Clone)]
pub struct Gate {
    name: Arc<str>,
    is_open: Arc<AtomicBool>,
}

impl Gate {
    pub fn open(&self) {
        if !self.is_open.swap(true, Ordering::AcqRel) {
            tracing::debug!(gate = &*self.name, "opened");
        }
    }
}

#[derive(Clone)]
pub(crate) struct Readiness {
    gates: Arc<Mutex<Vec<(Gate, Term)>>>,
    shutdown: CancellationToken,
}

impl Readiness {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self { gates: Arc::default(), shutdown }
    }

    pub fn gate(&self, name: &str, term: &Term) -> Gate {
        let gate = Gate { name: name.into(), is_open: Arc::default() };
        self.gates.lock().push((gate.clone(), term.clone()));
        gate
    }

    /// Why the service is not ready, if it is not.
    pub fn obstacle(&self) -> Option<String> {
        if self.shutdown.is_cancelled() {
            return Some("draining".into());
        }
        let mut gates = self.gates.lock();
        gates.retain(|(_, term)| !term.is_over());
        let closed = gates.iter().map(|(gate, _)| gate).filter(|gate| !gate.is_open.load(Ordering::Acquire));
        let names: Vec<&str> = closed.map(|gate| &*gate.name).collect();
        (!names.is_empty()).then(|| format!("waiting for {}", names.join(", ")))
    }
}

pub(crate) fn router(readiness: Readiness, telemetry: Telemetry) -> Router {
    let ready = move || match readiness.obstacle() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"),
    };
    let metrics = move || match TextEncoder::new().encode_to_string(&telemetry.gather()) {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || future::ready(ready())))
        .route("/metrics", get(move || future::ready(metrics())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_between_the_last_gate_and_shutdown() {
        let shutdown = CancellationToken::new();
        let readiness = Readiness::new(shutdown.clone());
        let (claims, nodes) = (readiness.gate("claims", &Term::default()), readiness.gate("nodes", &Term::default()));
        assert_eq!(readiness.obstacle().unwrap(), "waiting for claims, nodes");
        claims.open();
        assert_eq!(readiness.obstacle().unwrap(), "waiting for nodes");
        nodes.open();
        assert_eq!(readiness.obstacle(), None);
        shutdown.cancel();
        assert_eq!(readiness.obstacle().unwrap(), "draining");
    }
}
