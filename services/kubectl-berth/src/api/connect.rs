//! Opening a channel, directly or through a port-forward. `None` means that another service answered.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use tokio::{sync::mpsc, time::timeout};
use tonic::{
    Code,
    transport::{Channel, Endpoint, Uri},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{Service, leases::Leader};

/// How long a failed connection waits for the kubelet to say why.
const LAST_WORD: Duration = Duration::from_secs(2);

pub fn address(text: &str) -> Result<Uri, &'static str> {
    const EXPECTED: &str = "expected the HOST:PORT of a service of Berth, which speaks gRPC without TLS";
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let host = if text.starts_with(':') { "127.0.0.1" } else { "" };
    let uri = format!("http://{host}{text}").parse::<Uri>().ok();
    uri.filter(|uri| uri.port().is_some() && uri.path() == "/").ok_or(EXPECTED)
}

pub async fn directly(server: Uri, service: Service, wait: Duration) -> Result<Option<Channel>> {
    let endpoint = Endpoint::from(server).timeout(wait);
    let open = async { identify(endpoint.connect().await?, service).await };
    timeout(wait, open).await.map_err(|_| silence(wait))?
}

pub async fn to_pod(
    kube: &Client,
    namespace: &str,
    leader: &Leader,
    service: Service,
    wait: Duration,
) -> Result<Option<Channel>> {
    let (pods, pod, port) = (Api::<Pod>::namespaced(kube.clone(), namespace), leader.identity.clone(), leader.port);
    // The kubelet says on a channel of its own why it could not forward.
    let (complain, mut complaints) = mpsc::unbounded_channel();
    let forward = tower::service_fn(move |_: Uri| {
        let (pods, pod, complain) = (pods.clone(), pod.clone(), complain.clone());
        async move {
            let mut forwarder = pods.portforward(&pod, &[port]).await?;
            if let Some(complaint) = forwarder.take_error(port) {
                tokio::spawn(async move { complaint.await.map(|complaint| complain.send(complaint)) });
            }
            Ok::<_, kube::Error>(TokioIo::new(forwarder.take_stream(port).expect("this port was asked for")))
        }
    });
    // The address only fills the requests' authority.
    let endpoint = Endpoint::from_static("http://localhost").timeout(wait);
    let open = async {
        let channel = endpoint.connect_with_connector(forward).await?;
        tokio::select! {
            Some(complaint) = complaints.recv() => Err(anyhow!(complaint)),
            identified = identify(channel, service) => match identified {
                Err(error) => Err(timeout(LAST_WORD, complaints.recv()).await.ok().flatten().map_or(error, anyhow::Error::msg)),
                identified => identified,
            },
        }
    };
    timeout(wait, open).await.map_err(|_| silence(wait))?
}

async fn identify(channel: Channel, service: Service) -> Result<Option<Channel>> {
    match HealthClient::new(channel.clone()).check(HealthCheckRequest { service: service.api().into() }).await {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        health => health.map(|_| Some(channel)).context("no gRPC service answers"),
    }
}

fn silence(wait: Duration) -> anyhow::Error {
    anyhow!("no answer within {}", humantime::format_duration(wait))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_needs_a_port_and_no_tls() {
        for text in ["127.0.0.1:7", " http://127.0.0.1:7/\n", ":7"] {
            assert_eq!(address(text).unwrap(), "http://127.0.0.1:7/");
        }
        for text in ["", "localhost", "https://localhost:6443", "localhost:7/api"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
