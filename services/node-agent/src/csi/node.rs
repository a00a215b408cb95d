//! The Node service: checks each request, and runs one change at a time for each volume.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use berth_csi::{
    Capability,
    v1::{
        self,
        node_server::Node,
        node_service_capability::{Rpc, Type, rpc},
    },
};
use berth_model::{NodeName, VolumeName, keys};
use tokio::task::spawn_blocking;
use tonic::{Request, Response};

use super::{
    error::{Error, Result},
    mounts, publish,
    store::Store,
    turn::Turns,
    upkeep, usage,
};
use crate::{
    mount_table::MountTable,
    volumes::{Opened, Unavailable},
};

type Reply<T> = tonic::Result<Response<T>>;

pub struct NodeService {
    node: NodeName,
    store: Arc<dyn Store>,
    turns: Turns,
}

/// A request's volume, for use on a thread that may block.
struct Volume {
    name: VolumeName,
    store: Arc<dyn Store>,
}

impl NodeService {
    pub fn new(node: NodeName, store: Arc<dyn Store>, turns: Turns) -> Self {
        Self { node, store, turns }
    }

    /// The work keeps its turn until it ends, even if the caller gives up.
    async fn change<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(Volume) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let turn = self.turns.take(id.into())?;
        let in_turn = move |volume| {
            let _turn = turn;
            work(volume)
        };
        self.run(id, in_turn).await.inspect_err(|status| tracing::warn!(volume = id, "{}", status.message()))
    }

    async fn run<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(Volume) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let volume = Volume { name: required(id, "volume id")?.into(), store: self.store.clone() };
        let outcome = spawn_blocking(move || work(volume)).await.map_err(|panic| Error::Failed(panic.into()))?;
        Ok(Response::new(outcome?))
    }
}

#[tonic::async_trait]
impl Node for NodeService {
    async fn node_stage_volume(
        &self,
        request: Request<v1::NodeStageVolumeRequest>,
    ) -> Reply<v1::NodeStageVolumeResponse> {
        let v1::NodeStageVolumeRequest { volume_id, staging_target_path, volume_capability, .. } = request.into_inner();
        self.change(&volume_id, move |volume| {
            let staging = mount_point(&staging_target_path, "staging path")?;
            volume.store.stage(&volume.name, &staging, &volume.check(volume_capability.as_ref())?)?;
            Ok(v1::NodeStageVolumeResponse {})
        })
        .await
    }

    async fn node_unstage_volume(
        &self,
        request: Request<v1::NodeUnstageVolumeRequest>,
    ) -> Reply<v1::NodeUnstageVolumeResponse> {
        let v1::NodeUnstageVolumeRequest { volume_id, staging_target_path } = request.into_inner();
        self.change(&volume_id, move |volume| {
            let staging = mount_point(&staging_target_path, "staging path")?;
            upkeep::trim_before_unstaging(&staging);
            volume.store.unstage(&volume.name, &staging)?;
            Ok(v1::NodeUnstageVolumeResponse {})
        })
        .await
    }

    async fn node_publish_volume(
        &self,
        request: Request<v1::NodePublishVolumeRequest>,
    ) -> Reply<v1::NodePublishVolumeResponse> {
        let request = request.into_inner();
        self.change(&request.volume_id, move |volume| {
            let target = mount_point(&request.target_path, "target path")?;
            let capability = volume.check(request.volume_capability.as_ref())?;
            let staging = mount_point(&request.staging_target_path, "staging path")?;
            let opened = volume.store.open_to_publish(&volume.name, &staging, &capability)?;
            let capability =
                Capability { sharing: volume.store.sharing(&volume.name, capability.sharing)?, ..capability };
            publish::publish(&opened.source, &staging, &target, &capability, request.readonly)?;
            Ok(v1::NodePublishVolumeResponse {})
        })
        .await
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<v1::NodeUnpublishVolumeRequest>,
    ) -> Reply<v1::NodeUnpublishVolumeResponse> {
        let v1::NodeUnpublishVolumeRequest { volume_id, target_path } = request.into_inner();
        self.change(&volume_id, move |_| {
            publish::unpublish(&mount_point(&target_path, "target path")?)?;
            Ok(v1::NodeUnpublishVolumeResponse {})
        })
        .await
    }

    /// Takes no turn, so that measuring a volume never makes a mount fail.
    async fn node_get_volume_stats(
        &self,
        request: Request<v1::NodeGetVolumeStatsRequest>,
    ) -> Reply<v1::NodeGetVolumeStatsResponse> {
        let v1::NodeGetVolumeStatsRequest { volume_id, volume_path } = request.into_inner();
        self.run(&volume_id, move |volume| {
            let path = mounts::resolve(required(&volume_path, "volume path")?.as_ref());
            usage::stats(volume.open(), &path)
        })
        .await
    }

    async fn node_expand_volume(
        &self,
        request: Request<v1::NodeExpandVolumeRequest>,
    ) -> Reply<v1::NodeExpandVolumeResponse> {
        let v1::NodeExpandVolumeRequest { volume_id, volume_path, capacity_range } = request.into_inner();
        self.change(&volume_id, move |volume| {
            let path = mounts::resolve(required(&volume_path, "volume path")?.as_ref());
            let opened = volume.open_to_expand(&path)?;
            let (range, capacity_bytes) = (capacity_range.unwrap_or_default(), opened.bytes.as_i64());
            if capacity_bytes < range.required_bytes || (1..capacity_bytes).contains(&range.limit_bytes) {
                return Err(Error::OutOfRange(opened.bytes));
            }
            usage::expand(&opened.source, &path)?;
            Ok(v1::NodeExpandVolumeResponse { capacity_bytes })
        })
        .await
    }

    async fn node_get_capabilities(
        &self,
        _: Request<v1::NodeGetCapabilitiesRequest>,
    ) -> Reply<v1::NodeGetCapabilitiesResponse> {
        use rpc::Type::{ExpandVolume, GetVolumeStats, SingleNodeMultiWriter, StageUnstageVolume, VolumeCondition};
        let capabilities = [StageUnstageVolume, GetVolumeStats, ExpandVolume, VolumeCondition, SingleNodeMultiWriter]
            .map(|kind| v1::NodeServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: kind.into() })) });
        Ok(Response::new(v1::NodeGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }

    async fn node_get_info(&self, _: Request<v1::NodeGetInfoRequest>) -> Reply<v1::NodeGetInfoResponse> {
        let segments = [(keys::NODE_TOPOLOGY.into(), berth_crds::topology_value(self.node.as_str()))].into();
        let accessible_topology = Some(v1::Topology { segments });
        Ok(Response::new(v1::NodeGetInfoResponse { node_id: self.node.to_string(), accessible_topology }))
    }
}

impl Volume {
    fn open(&self) -> Result<Opened, Unavailable> {
        self.store.open(&self.name)
    }

    /// The kubelet stops trying after NotFound or FailedPrecondition, but a disk or a grant can come back.
    fn open_to_expand(&self, path: &Path) -> Result<Opened> {
        match self.store.open_to_expand(&self.name) {
            Err(cause) if usage::mount_at(&MountTable::read()?, path).is_ok() => {
                Err(Error::CannotGrowNow(cause.into()))
            }
            opened => opened,
        }
    }

    fn check(&self, capability: Option<&v1::VolumeCapability>) -> Result<Capability> {
        Ok(Capability::check_for(self.store.driver(), capability)?)
    }
}

fn required<'a>(text: &'a str, what: &'static str) -> Result<&'a str> {
    if text.is_empty() { Err(Error::Missing(what)) } else { Ok(text) }
}

fn mount_point(text: &str, what: &'static str) -> Result<PathBuf> {
    let path = Path::new(required(text, what)?);
    if path.is_relative() || path.file_name().is_none() || path.components().any(|it| it == Component::ParentDir) {
        return Err(Error::BadPath(what));
    }
    Ok(mounts::resolve(path))
}

#[cfg(test)]
mod tests;
