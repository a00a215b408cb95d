//! The client of the API server.

use anyhow::{Context, Result};
use axum::http::{Method, Request};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
};
use tower::{filter::FilterLayer, limit::ConcurrencyLimitLayer, util::MapResponseLayer};

use crate::{clock, election::Term};

/// Each takes a connection. A watch counts only until it is open.
const REQUESTS_IN_FLIGHT: usize = 64;

/// It sends no write outside its term, whichever task still holds it.
pub fn new(config: Config, term: Term) -> Result<Client> {
    let in_term = move |request: Request<Body>| match request.method() == Method::GET || term.may_write() {
        true => Ok(request),
        false => Err("this replica does not lead"),
    };
    let builder = ClientBuilder::try_from(config).context("cannot use the kubeconfig")?;
    let builder = builder.with_layer(&MapResponseLayer::new(clock::note));
    Ok(builder
        .with_layer(&FilterLayer::new(in_term))
        .with_layer(&ConcurrencyLimitLayer::new(REQUESTS_IN_FLIGHT))
        .build())
}
