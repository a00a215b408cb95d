//! The CSI Identity and Controller services: volumes and snapshots for callers that have no claim.

mod handle;
mod placement;
mod request;
mod snapshots;
#[cfg(test)]
mod tests;
mod volumes;

use std::path::Path;

use berth_crds::{LocalVolume, topology_value};
use berth_csi::{
    Reply, Socket,
    v1::{
        self,
        controller_server::{Controller, ControllerServer},
        controller_service_capability::{Rpc, Type, rpc},
        validate_volume_capabilities_response::Confirmed,
    },
};
use berth_model::{Driver, PoolKind, keys};
use berth_runtime::Service;
use kube::ResourceExt;
use tonic::{Request, Response, Status, service::Routes};

pub use self::handle::ClusterHandle;
use self::{
    request::{Needs, Range, Wanted},
    volumes::Volumes,
};

/// Marks a token as one of ours. The rest is the id of the last volume listed.
const TOKEN_PREFIX: &str = "after:";

pub fn serve(service: &Service, path: &Path, cluster: ClusterHandle) -> anyhow::Result<()> {
    let (socket, probed) = (Socket::bind(path)?, service.clone());
    let controller = ControllerServer::new(Plugin { volumes: Volumes::new(service, cluster.clone()), cluster });
    let routes = Routes::new(berth_csi::identity(Driver::Local, move || probed.is_ready())).add_service(controller);
    let shutdown = service.shutdown().cancelled_owned();
    service.spawn_draining("csi", async move { Ok(socket.serve(routes, shutdown).await?) });
    Ok(())
}

struct Plugin {
    volumes: Volumes,
    cluster: ClusterHandle,
}

#[tonic::async_trait]
impl Controller for Plugin {
    async fn create_volume(&self, request: Request<v1::CreateVolumeRequest>) -> Reply<v1::CreateVolumeResponse> {
        let volume = self.volumes.create(Wanted::read(request.get_ref())?).await?;
        Ok(Response::new(v1::CreateVolumeResponse { volume: Some(describe(&volume)) }))
    }

    async fn delete_volume(&self, request: Request<v1::DeleteVolumeRequest>) -> Reply<v1::DeleteVolumeResponse> {
        if let Some(name) = request::volume_id(&request.get_ref().volume_id)?.filter(|name| !name.is_snapshot()) {
            self.volumes.delete(&name).await?;
        }
        Ok(Response::new(v1::DeleteVolumeResponse {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<v1::ValidateVolumeCapabilitiesRequest>,
    ) -> Reply<v1::ValidateVolumeCapabilitiesResponse> {
        let v1::ValidateVolumeCapabilitiesRequest { volume_id, volume_context, volume_capabilities, parameters } =
            request.into_inner();
        request::require_capabilities(&volume_capabilities)?;
        let volume = self.volumes.find(&volume_id).await?;
        let pool = self.volumes.pool_of(&volume).await?;
        let objection = match Needs::read(&volume_capabilities, &parameters) {
            Err(unsupported) => Some(unsupported.message().to_owned()),
            Ok(_) if !volume_context.is_empty() && volume_context != describe(&volume).volume_context => {
                Some("the volume context is not this volume's".into())
            }
            Ok(needs) => needs.objection_to(&pool),
        };
        let confirmed = objection.is_none().then_some(Confirmed { volume_context, volume_capabilities, parameters });
        Ok(Response::new(v1::ValidateVolumeCapabilitiesResponse { confirmed, message: objection.unwrap_or_default() }))
    }

    async fn list_volumes(&self, request: Request<v1::ListVolumesRequest>) -> Reply<v1::ListVolumesResponse> {
        let v1::ListVolumesRequest { max_entries, starting_token } = request.into_inner();
        let (page, next_token) = page(self.volumes.list().await?, max_entries, &starting_token)?;
        let entry = |volume| v1::list_volumes_response::Entry { volume: Some(describe(volume)) };
        Ok(Response::new(v1::ListVolumesResponse { entries: page.iter().map(entry).collect(), next_token }))
    }

    async fn create_snapshot(&self, request: Request<v1::CreateSnapshotRequest>) -> Reply<v1::CreateSnapshotResponse> {
        let snapshot = self.volumes.take_snapshot(request.get_ref()).await?;
        Ok(Response::new(v1::CreateSnapshotResponse { snapshot: Some(snapshots::describe(&snapshot)) }))
    }

    async fn delete_snapshot(&self, request: Request<v1::DeleteSnapshotRequest>) -> Reply<v1::DeleteSnapshotResponse> {
        if let Some(handle) = request::snapshot_id(&request.get_ref().snapshot_id)? {
            self.volumes.delete_snapshot(&handle).await?;
        }
        Ok(Response::new(v1::DeleteSnapshotResponse {}))
    }

    async fn list_snapshots(&self, request: Request<v1::ListSnapshotsRequest>) -> Reply<v1::ListSnapshotsResponse> {
        let v1::ListSnapshotsRequest { max_entries, starting_token, source_volume_id, snapshot_id } =
            request.into_inner();
        let mut all = self.volumes.list_snapshots().await?;
        all.retain(|snapshot| {
            let found = snapshots::describe(snapshot);
            [(&source_volume_id, found.source_volume_id), (&snapshot_id, found.snapshot_id)]
                .iter()
                .all(|(wanted, found)| wanted.is_empty() || *wanted == found)
        });
        let (page, next_token) = page(all, max_entries, &starting_token)?;
        let entry = |snapshot| v1::list_snapshots_response::Entry { snapshot: Some(snapshots::describe(snapshot)) };
        Ok(Response::new(v1::ListSnapshotsResponse { entries: page.iter().map(entry).collect(), next_token }))
    }

    async fn get_capacity(&self, request: Request<v1::GetCapacityRequest>) -> Reply<v1::GetCapacityResponse> {
        let v1::GetCapacityRequest { volume_capabilities, parameters, accessible_topology } = request.into_inner();
        let needs = Needs::read(&volume_capabilities, &parameters)?;
        let only = accessible_topology.as_ref().map(request::node_of).transpose()?;
        let capacity = self.cluster.read(move |cluster| placement::capacity(cluster, &needs, only.as_deref())).await?;
        Ok(Response::new(v1::GetCapacityResponse {
            available_capacity: capacity.total.as_i64(),
            maximum_volume_size: Some(capacity.largest.as_i64()),
        }))
    }

    async fn controller_expand_volume(
        &self,
        request: Request<v1::ControllerExpandVolumeRequest>,
    ) -> Reply<v1::ControllerExpandVolumeResponse> {
        let request = request.into_inner();
        let range = request.capacity_range.ok_or_else(|| Status::invalid_argument("the capacity range is missing"))?;
        let range = Range::read(range)?;
        let needs = Needs::read(request.volume_capability.as_slice(), &Default::default())?;
        let volume = self.volumes.find(&request.volume_id).await?;
        let pool = self.volumes.pool_of(&volume).await?;
        if let Some(objection) = needs.objection_to(&pool) {
            return Err(Status::invalid_argument(objection));
        }
        let node_expansion_required = pool.kind != PoolKind::Directory || volume.is_image();
        let bytes = self.volumes.expand(volume, &pool, range).await?;
        Ok(Response::new(v1::ControllerExpandVolumeResponse {
            capacity_bytes: bytes.as_i64(),
            node_expansion_required,
        }))
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<v1::ControllerGetCapabilitiesRequest>,
    ) -> Reply<v1::ControllerGetCapabilitiesResponse> {
        use rpc::Type as Can;
        let declare =
            |rpc: rpc::Type| v1::ControllerServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: rpc.into() })) };
        let capabilities = [
            Can::CreateDeleteVolume,
            Can::ListVolumes,
            Can::GetCapacity,
            Can::ExpandVolume,
            Can::SingleNodeMultiWriter,
            Can::CreateDeleteSnapshot,
            Can::ListSnapshots,
            Can::CloneVolume,
        ];
        Ok(Response::new(v1::ControllerGetCapabilitiesResponse { capabilities: capabilities.map(declare).into() }))
    }
}

/// `all` is sorted by name. Returns a page of it, and the token for the next.
fn page(mut all: Vec<LocalVolume>, max_entries: i32, token: &str) -> Result<(Vec<LocalVolume>, String), Status> {
    let limit = match usize::try_from(max_entries) {
        Ok(0) => usize::MAX,
        Ok(limit) => limit,
        Err(_) => return Err(Status::invalid_argument("max_entries is negative")),
    };
    let after = token.strip_prefix(TOKEN_PREFIX).or(token.is_empty().then_some(""));
    let after = after.ok_or_else(|| Status::aborted("the starting token is not from this service"))?;
    all.retain(|volume| volume.name_any().as_str() > after);
    let has_more = all.len() > limit;
    all.truncate(limit);
    let next = all.last().filter(|_| has_more).map(|last| format!("{TOKEN_PREFIX}{}", last.name_any()));
    Ok((all, next.unwrap_or_default()))
}

fn describe(volume: &LocalVolume) -> v1::Volume {
    let segments = [(keys::NODE_TOPOLOGY.into(), topology_value(volume.spec.node.as_str()))].into();
    v1::Volume {
        capacity_bytes: volume.size().as_i64(),
        volume_id: volume.name_any(),
        volume_context: [(keys::POOL_ID.into(), volume.spec.pool_id.to_string())].into(),
        content_source: volume.spec.source.as_ref().map(|source| request::content_source(&source.volume)),
        accessible_topology: vec![v1::Topology { segments }],
    }
}
