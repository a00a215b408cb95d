//! The API server's clock. It stamps objects, so only it can say how old they are: this machine's may be wrong.

use std::time::Instant;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Config, client::ClientBuilder};
use parking_lot::Mutex;
use tower::{limit::ConcurrencyLimitLayer, util::MapResponseLayer};

/// Each takes a connection. A watch counts only until it is open.
const REQUESTS_IN_FLIGHT: usize = 64;

/// The time that its last answer gave, and when that came.
static READING: Mutex<Option<(Timestamp, Instant)>> = Mutex::new(None);

/// It is known from the first answer on, and so for every object that a watch shows. It is up to a second behind.
pub fn api_server_time() -> Option<Timestamp> {
    let (time, read) = (*READING.lock())?;
    time.checked_add(read.elapsed()).ok()
}

/// A client that notes the time in every answer.
pub(crate) fn client(config: Config) -> Result<Client> {
    let note = |answer: axum::http::Response<_>| {
        if let Some(time) = answer.headers().get("date").and_then(|date| berth_k8s::server_time(date.as_bytes())) {
            *READING.lock() = Some((time, Instant::now()));
        }
        answer
    };
    let builder = ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(note));
    Ok(builder.with_layer(&ConcurrencyLimitLayer::new(REQUESTS_IN_FLIGHT)).build())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_time_is_the_servers_however_far_that_is_from_ours() {
        #[expect(deprecated, reason = "ring is the one TLS stack of every dependency")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(async || [("date", "Sat, 01 Jan 2000 00:00:00 GMT")]);
        tokio::spawn(axum::serve(listener, routes).into_future());
        _ = client(Config::new(url.parse().unwrap())).unwrap().apiserver_version().await;
        assert!(api_server_time().unwrap().to_string().starts_with("2000-01-01T00:"));
    }
}
