//! Writes objects straight to etcd, which is many times faster than creating them. The API server reads JSON there.

use anyhow::Result;
use berth_e2e::{Cluster, within};
use prost::Message;
use serde_json::Value;
use tonic::{
    Request,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::TIMEOUT;

/// Within etcd's default limits on the operations and the bytes of one transaction.
const BATCH: usize = 100;

/// Where etcd and the API keep one kind of object.
pub struct Shelf {
    prefix: &'static str,
    api: &'static str,
    plural: &'static str,
}

pub const NODES: Shelf = Shelf { prefix: "minions", api: "api/v1", plural: "nodes" };
pub const PODS: Shelf = Shelf { prefix: "pods", api: "api/v1", plural: "pods" };
pub const CLAIMS: Shelf = Shelf { prefix: "persistentvolumeclaims", api: "api/v1", plural: "persistentvolumeclaims" };
pub const VOLUMES: Shelf = Shelf { prefix: "persistentvolumes", api: "api/v1", plural: "persistentvolumes" };
pub const LEASES: Shelf = Shelf { prefix: "leases", api: "apis/coordination.k8s.io/v1", plural: "leases" };
pub const NODE_STORAGES: Shelf =
    Shelf { prefix: "berth.storage/nodestorages", api: "apis/berth.storage/v1", plural: "nodestorages" };
pub const LOCAL_VOLUMES: Shelf =
    Shelf { prefix: "berth.storage/localvolumes", api: "apis/berth.storage/v1", plural: "localvolumes" };

#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = "2")]
    operations: Vec<Operation>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
}

#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

pub struct Etcd(Channel);

impl Etcd {
    pub async fn connect(cluster: &Cluster) -> Result<Self> {
        Ok(Self(Endpoint::from_shared(cluster.etcd_url())?.connect().await?))
    }

    pub async fn put(&self, shelf: &Shelf, objects: &[Value]) -> Result<()> {
        let put = |object| Operation { put: Some(Put { key: shelf.key(object), value: object.to_string() }) };
        let request = Request::new(Transaction { operations: objects.iter().map(put).collect() });
        let (mut etcd, call) = (Grpc::new(self.0.clone()), PathAndQuery::from_static("/etcdserverpb.KV/Txn"));
        etcd.ready().await?;
        etcd.unary(request, call, ProstCodec::<Transaction, ()>::default()).await?;
        Ok(())
    }
}

impl Shelf {
    /// Returns once the API server's cache has the last of them. A batch shares one resource version, so a watch that
    /// resumes meanwhile can miss some: start services afterwards.
    pub async fn put(&self, cluster: &Cluster, mut objects: impl Iterator<Item = Value>) -> Result<()> {
        let etcd = Etcd::connect(cluster).await?;
        let mut last = None;
        loop {
            let mut batch: Vec<_> = objects.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                break;
            }
            etcd.put(self, &batch).await?;
            last = batch.pop();
        }
        let Some(last) = last else { return Ok(()) };
        let (namespace, name) = address(&last);
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let collection = kube::core::Request::new(format!("/{}{scope}/{}", self.api, self.plural));
        within(TIMEOUT, &format!("the API server to read the {}", self.plural), async || {
            Ok(cluster.client().request_text(collection.get(name, &kube::api::GetParams::any())?).await.map(drop)?)
        })
        .await
    }

    fn key(&self, object: &Value) -> String {
        match address(object) {
            (Some(namespace), name) => format!("/registry/{}/{namespace}/{name}", self.prefix),
            (None, name) => format!("/registry/{}/{name}", self.prefix),
        }
    }
}

fn address(object: &Value) -> (Option<&str>, &str) {
    (object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str().unwrap_or_default())
}
