//! Where another driver's volume may lie, among Berth's pools.

use std::path::Path;

use berth_crds::{Layout, MovedVolume, VolumeMoveSpec};
use berth_k8s::pv;
use berth_model::{Driver, NodeName, Pool, PoolKind, VolumeName};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::cluster::Cluster;

/// The name of its logical volume, or the path of its directory.
pub fn origin(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    match pv::driver(volume) {
        Driver::TopoLvm | Driver::OpenEbsLvm => Some(&pv::csi(volume)?.volume_handle),
        _ => Some(spec.host_path.as_ref().map(|it| &it.path).or(spec.local.as_ref().map(|it| &it.path))?),
    }
}

/// One for each pool to look in. Only the node knows which has the volume.
pub fn candidates(
    cluster: &Cluster,
    spec: &VolumeMoveSpec,
    volume: &PersistentVolume,
    number: u32,
) -> Result<Vec<MovedVolume>, String> {
    let name = VolumeName::from(volume.name_any());
    let origin = origin(volume).ok_or_else(|| match pv::driver(volume) {
        Driver::Local => format!("volume {name} is Berth's already"),
        _ => format!("volume {name} is not local-path's, TopoLVM's or OpenEBS LVM's"),
    })?;
    let claim = pv::bound_claim(volume).filter(|_| volume.metadata.deletion_timestamp.is_none());
    let claim = claim.ok_or_else(|| format!("volume {name} is not bound, or is being deleted"))?;
    let mut modes = volume.spec.iter().flat_map(|it| &it.access_modes).flatten();
    if let Some(mode) = modes.find(|mode| !Driver::Local.rules().access_modes.contains(&mode.as_str())) {
        return Err(format!("volume {name} has the access mode {mode}, which Berth's local volumes cannot have"));
    }
    if let Some(kind) = pv::csi(volume).and_then(|csi| csi.fs_type.as_deref()).filter(|kind| !kind.is_empty()) {
        kind.parse::<berth_csi::FsType>().map_err(|error| format!("volume {name}: {error}"))?;
    }
    let node =
        node_of(cluster, volume).ok_or_else(|| format!("volume {name} is not tied to one node with a Berth agent"))?;
    let class_name = spec.class.clone().unwrap_or_default();
    let class = cluster.class(&class_name.as_str().into());
    let class = class.ok_or_else(|| format!("{class_name} is not a class of Berth's local driver"))?;
    let class = class.placement.as_ref().map_err(|error| format!("class {class_name}: {error}"))?;
    let is_directory = Path::new(origin).is_absolute();
    let may_hold = |pool: &&Pool| {
        let is_named = spec.pool.as_ref().is_none_or(|name| pool.name.as_str() == name);
        is_named && class.names(pool) && (pool.kind == PoolKind::Directory) == is_directory
    };
    let candidate = |(pool, step): (&Pool, u32)| MovedVolume {
        persistent_volume: name.as_str().into(),
        claim: Some(claim.clone().into()),
        from: name.clone(),
        to: name.copy(number + step),
        node: node.clone(),
        pool_id: pool.id.clone(),
        pool: pool.name.to_string(),
        bytes: pv::capacity(volume).unwrap_or_default(),
        layout: is_directory.then_some(Layout::Directory),
        origin: Some(origin.into()),
        replacement: None,
    };
    let candidates = Vec::from_iter(cluster.pools(node).iter().filter(may_hold).zip(0..).map(candidate));
    let place = if is_directory { "the directory that holds it" } else { "its volume group or thin pool" };
    match candidates.is_empty() {
        true => Err(format!(
            "class {class_name} has no pool on node {node} that could hold {origin}. Make a pool of {place}"
        )),
        false => Ok(candidates),
    }
}

fn node_of<'a>(cluster: &'a Cluster, volume: &PersistentVolume) -> Option<&'a NodeName> {
    let allowed = pv::affinity(volume).ok()??;
    let is_allowed =
        |node: &&NodeName| cluster.nodes.get(node).is_some_and(|it| allowed.matches_node(node.as_str(), it.labels()));
    let mut nodes = cluster.reporting_nodes().filter(is_allowed);
    nodes.next().filter(|_| nodes.next().is_none())
}
