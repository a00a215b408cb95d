//! The place of an API that only a leader can serve.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future;
use parking_lot::Mutex;
use tonic::{
    Status,
    body::Body,
    codegen::{BoxFuture, Service, http},
    server::NamedService,
};

/// Answers every call with `UNAVAILABLE` while it is not filled.
#[derive(Clone)]
pub struct ApiSlot<S>(Arc<Mutex<Option<S>>>);

impl<S> Default for ApiSlot<S> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<S> ApiSlot<S> {
    /// Until the service's term ends.
    pub fn fill(&self, service: &crate::Service, server: S)
    where
        S: Send + 'static,
    {
        let (slot, term) = (self.0.clone(), service.term.clone());
        *slot.lock() = Some(server);
        service.term.tasks.spawn(async move {
            term.bound(future::pending::<()>()).await;
            *slot.lock() = None;
        });
    }

    pub(super) fn is_filled(&self) -> bool {
        self.0.lock().is_some()
    }
}

impl<S: NamedService> NamedService for ApiSlot<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for ApiSlot<S>
where
    S: Service<http::Request<Body>, Future = BoxFuture<http::Response<Body>, Infallible>> + Clone,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = S::Future;

    /// A generated server is always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        match self.0.lock().clone() {
            Some(mut server) => server.call(request),
            None => Box::pin(future::ok(Status::unavailable("this replica does not lead; ask the leader").into_http())),
        }
    }
}
