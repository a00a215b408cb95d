//! Health, reflection, and how the leader's API is found.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use berth_e2e::{Cluster, NAMESPACE, Program, Service, eventually};
use berth_k8s::holder_identity;
use berth_model::keys;
use berth_proto::v1::{ListAttachmentsRequest, attachments_client::AttachmentsClient};
use futures::stream;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use serde_json::Value;
use tonic::{Code, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{channel, fails};

/// The services that one version of reflection lists, once it has also described `$api`.
macro_rules! reflected {
    ($version:ident, $service:expr, $api:expr) => {{
        use tonic_reflection::pb::$version::{
            ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
            server_reflection_request::MessageRequest::*, server_reflection_response::MessageResponse::*,
        };
        let requests = [FileContainingSymbol($api.into()), ListServices(String::new())]
            .map(|request| ServerReflectionRequest { message_request: Some(request), ..Default::default() });
        let mut client = ServerReflectionClient::new(channel($service)?);
        let mut answers = client.server_reflection_info(stream::iter(requests)).await?.into_inner();
        let mut next = async || anyhow::Ok(answers.message().await?.and_then(|answer| answer.message_response));
        let (Some(FileDescriptorResponse(_)), Some(ListServicesResponse(list))) = (next().await?, next().await?) else {
            bail!("reflection does not describe {}", $api);
        };
        Vec::from_iter(list.service.into_iter().map(|service| service.name))
    }};
}

async fn health(channel: &Channel, service: &str) -> Result<ServingStatus> {
    let request = HealthCheckRequest { service: service.into() };
    Ok(HealthClient::new(channel.clone()).check(request).await?.get_ref().status())
}

async fn serves(channel: &Channel, api: &str) -> Result<()> {
    eventually(&format!("{api} to serve"), async || {
        let statuses = [health(channel, "").await?, health(channel, api).await?];
        ensure!(statuses == [ServingStatus::Serving; 2], "it is {statuses:?}");
        Ok(())
    })
    .await
}

pub async fn health_and_reflection_name_the_api(service: &Service, api: &str) -> Result<()> {
    serves(&channel(service)?, api).await?;
    assert_eq!(reflected!(v1, service, api), [api, "grpc.health.v1.Health"]);
    assert_eq!(reflected!(v1alpha, service, api), [api, "grpc.health.v1.Health"]);
    Ok(())
}

pub async fn the_lease_follows_the_leader_on_loopback(cluster: &Cluster, leader: &Service) -> Result<()> {
    const API: &str = "berth.v1.Attachments";
    let standby = cluster.service(Program::Broker)?.without_env("BERTH_API_ADDRESS");
    let standby = standby.args(["--leader-identity=second_pod", "--leader-retry-period=100ms"]).start().await?;
    let log = standby.log();
    let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let address = lines.find_map(|line| line["api_address"].as_str()?.parse::<SocketAddr>().ok());
    let address = address.context("no address was logged")?;
    assert_eq!(address.ip(), Ipv4Addr::LOCALHOST);
    let second = Channel::from_shared(format!("http://{address}"))?.connect().await?;
    let list =
        async || AttachmentsClient::new(second.clone()).list_attachments(ListAttachmentsRequest::default()).await;
    assert_eq!(health(&second, API).await?, ServingStatus::NotServing);
    fails(list().await, Code::Unavailable, "does not lead")?;

    let leases = Api::<Lease>::namespaced(cluster.client(), NAMESPACE);
    let url_in = |lease: &Lease| lease.annotations().get(keys::API_PORT).map(|port| format!("http://127.0.0.1:{port}"));
    assert_eq!(url_in(&leases.get(leader.name()).await?), Some(leader.api_url()));
    // A watch that its client never ends must not spoil the drain.
    let mut watch = HealthClient::new(channel(leader)?).watch(HealthCheckRequest::default()).await?.into_inner();
    assert_eq!(watch.message().await?.map(|it| it.status()), Some(ServingStatus::Serving));
    let (ended, last_word) = tokio::join!(leader.terminate(), watch.message());
    assert!(ended?.success());
    assert_eq!(last_word?.map(|it| it.status()), Some(ServingStatus::NotServing));

    serves(&second, API).await?;
    assert_eq!(list().await?.get_ref().attachments.len(), 2);
    let lease = leases.get(leader.name()).await?;
    assert_eq!(url_in(&lease), Some(format!("http://{address}")));
    let holder = lease.spec.and_then(|spec| spec.holder_identity).context("nobody leads")?;
    assert_eq!(holder_identity(&holder), Some("second_pod"));
    Ok(())
}
