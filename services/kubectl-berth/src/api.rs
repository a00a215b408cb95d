//! Reaching the gRPC APIs of Berth's services.

mod connect;
mod leases;

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail};
use berth_proto::v1::{attachments_server, capacity_server, placement_server};
use kube::Client;
use tokio::sync::OnceCell;
use tonic::transport::{Channel, Uri};

pub use self::connect::address;
use crate::advice::Problem;

/// The most that the services give.
pub const PAGE_SIZE: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Collector,
    Ranker,
    Broker,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Collector, Self::Ranker, Self::Broker];

    /// That of its program, and of its Lease.
    pub fn name(self) -> &'static str {
        match self {
            Self::Collector => "capacity-collector",
            Self::Ranker => "placement-ranker",
            Self::Broker => "attach-broker",
        }
    }

    fn api(self) -> &'static str {
        match self {
            Self::Collector => capacity_server::SERVICE_NAME,
            Self::Ranker => placement_server::SERVICE_NAME,
            Self::Broker => attachments_server::SERVICE_NAME,
        }
    }
}

/// Berth is installed, but without this service.
#[derive(Debug, thiserror::Error)]
#[error("a service is missing")]
pub struct Absent(#[source] Problem);

pub struct Services {
    kube: Client,
    namespace: OnceCell<String>,
    servers: Vec<Uri>,
    wait: Duration,
    channels: [OnceCell<Channel>; Service::ALL.len()],
}

impl Services {
    pub fn new(kube: Client, namespace: Option<String>, servers: Vec<Uri>, wait: Duration) -> Self {
        Self { kube, namespace: OnceCell::new_with(namespace), servers, wait, channels: Default::default() }
    }

    /// Where Berth runs.
    pub async fn namespace(&self) -> Result<&str> {
        Ok(self.namespace.get_or_try_init(|| leases::find_namespace(&self.kube)).await?)
    }

    /// Fails if there is no cluster, or no Berth in it. Every other question would then fail in the same way.
    pub async fn locate(&self) -> Result<()> {
        if self.are_given() { Ok(()) } else { self.namespace().await.map(drop) }
    }

    /// Whether `--server` names them.
    fn are_given(&self) -> bool {
        !self.servers.is_empty()
    }

    pub async fn channel(&self, service: Service) -> Result<Channel> {
        let connect = async || if self.are_given() { self.given(service).await } else { self.leader(service).await };
        self.channels[service as usize].get_or_try_init(connect).await.cloned()
    }

    async fn given(&self, service: Service) -> Result<Channel> {
        let mut failure = None;
        for server in &self.servers {
            match connect::directly(server.clone(), service, self.wait).await {
                Ok(Some(channel)) => return Ok(channel),
                Ok(None) => {}
                Err(error) => {
                    let cause = format!("cannot reach {server}: {}", Problem::of(&error));
                    failure = Some(Problem::new(cause, "--server takes the --api-address of a service of Berth."));
                }
            }
        }
        let missing = Problem::new(format!("no --server is a {}", service.name()), "Repeat --server for each service.");
        Err(failure.map_or_else(|| Absent(missing).into(), Into::into))
    }

    async fn leader(&self, service: Service) -> Result<Channel> {
        let (namespace, name) = (self.namespace().await?, service.name());
        let leader = leases::leader(&self.kube, namespace, service).await?;
        let silent = |cause: &dyn fmt::Display| {
            let cause = format!("{name} does not answer: its Lease names {}, but {cause}", leader.identity);
            Problem::new(cause, leases::look_at_pods(namespace))
        };
        let reached = match connect::to_pod(&self.kube, namespace, &leader, service, self.wait).await {
            Err(error) if is_no_pod_of_the_chart(&error) && leader.is_here => {
                connect::directly(format!("http://127.0.0.1:{}", leader.port).parse()?, service, self.wait).await
            }
            Err(error) if is_refusal(&error, 403) => {
                return Err(error).with_context(|| format!("you may not port-forward to {name}"));
            }
            Err(error) if is_refusal(&error, 404) => bail!(silent(&"that is neither a pod nor on this machine")),
            reached => reached,
        };
        let reached = reached.map_err(|error| silent(&format!("the connection failed: {}", Problem::of(&error))))?;
        Ok(reached.ok_or_else(|| silent(&"another program has its port"))?)
    }
}

/// The chart's policy for viewers turns away a name that it does not know, before the API server looks for the pod.
fn is_no_pod_of_the_chart(error: &anyhow::Error) -> bool {
    is_refusal(error, 404) || Problem::of(error).cause.contains("ValidatingAdmissionPolicy 'berth-viewer'")
}

/// Whether the API server answered with this status.
pub fn is_refusal(error: &anyhow::Error, code: u16) -> bool {
    error.chain().any(|link| matches!(link.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code))
}

/// The pages of a list in one of Berth's APIs, for [`all_pages`]. `$rows` is the reply's field.
macro_rules! pages {
    ($client:ident.$method:ident($request:expr).$rows:ident) => {
        async |token| {
            let mut request = $request;
            (request.page_token, request.page_size) = (token, $crate::api::PAGE_SIZE);
            let page = $client.$method(request).await?.into_inner();
            Ok((page.$rows, page.next_page_token))
        }
    };
}
pub(crate) use pages;

/// Joins the pages of a list. `page` takes a token, at first an empty one, and returns items and the next token.
pub async fn all_pages<T>(mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String)>) -> Result<Vec<T>> {
    let (mut all, mut token) = page(String::new()).await?;
    while !token.is_empty() {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next;
    }
    Ok(all)
}
