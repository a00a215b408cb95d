//! The API server's clock. It stamps objects, so only it can say how old they are: this machine's may be wrong.

use std::time::Instant;

use axum::http::Response;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

/// The time that its last answer gave, and when that came.
static READING: Mutex<Option<(Timestamp, Instant)>> = Mutex::new(None);

/// It is known from the first answer on, and so for every object that a watch shows. It is up to a second behind.
pub fn api_server_time() -> Option<Timestamp> {
    let (time, read) = (*READING.lock())?;
    time.checked_add(read.elapsed()).ok()
}

pub(crate) fn note<Body>(answer: Response<Body>) -> Response<Body> {
    if let Some(time) = answer.headers().get("date").and_then(|date| berth_k8s::server_time(date.as_bytes())) {
        *READING.lock() = Some((time, Instant::now()));
    }
    answer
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
        let client = crate::client::new(kube::Config::new(url.parse().unwrap()), crate::election::Term::unopposed());
        _ = client.unwrap().apiserver_version().await;
        assert!(api_server_time().unwrap().to_string().starts_with("2000-01-01T00:"));
    }
}
