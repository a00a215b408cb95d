//! The cheapest extender there can be: it passes every node, and is not asked for scores.

use anyhow::Result;
use axum::{Router, body::Bytes, http::StatusCode, routing::post};
use berth_e2e::Scheduler;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{net::TcpListener, task::JoinSet};

/// Serves until it is dropped.
pub struct IdleExtender {
    url: String,
    _server: JoinSet<std::io::Result<()>>,
}

#[derive(Deserialize, Serialize)]
struct Names<'a> {
    #[serde(borrow, rename = "NodeNames")]
    names: &'a RawValue,
}

impl IdleExtender {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, Router::new().route("/filter", post(pass_all))).into_future());
        Ok(Self { url, _server: server })
    }

    pub fn scheduler(&self) -> Scheduler {
        let mut scheduler = Scheduler::berth(&self.url);
        for verb in ["prioritizeVerb", "preemptVerb"] {
            scheduler.config["extenders"][0][verb] = "".into();
        }
        scheduler
    }
}

async fn pass_all(request: Bytes) -> Result<Vec<u8>, StatusCode> {
    let names = serde_json::from_slice::<Names<'_>>(&request);
    names.and_then(|names| serde_json::to_vec(&names)).map_err(|_| StatusCode::BAD_REQUEST)
}
