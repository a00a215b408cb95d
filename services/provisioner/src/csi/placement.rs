//! Where a volume without a claim goes, and how much room there is for one.

use std::cmp::Reverse;

use berth_crds::{Intent, LocalVolumeSpec, topology_value};
use berth_model::{Bytes, NodeName, Pool};
use berth_placement::{Bins, ClassCapacity};
use tonic::{Result, Status};

use super::request::{Needs, Wanted};
use crate::{
    cluster::Cluster,
    copies::source::{Local, whole},
    local::room::{Request, Room},
};

/// The first preferred node where the volume fits, or else its source's, or else the allowed node with the most room.
pub fn place(cluster: &Cluster, wanted: &Wanted) -> Result<LocalVolumeSpec> {
    let Some(id) = &wanted.source else { return place_empty(cluster, wanted) };
    let found = if id.is_snapshot() { cluster.snapshot(id) } else { cluster.volume(id) };
    let name = found.ok_or_else(|| Status::not_found(format!("there is no source {id}")))?.volume_name();
    let volume = whole(cluster, &name).map_err(|why| Status::failed_precondition(format!("{id} {why}")))?;
    let mut wanted = wanted.clone();
    wanted.range.required = wanted.range.required.max(volume.size());
    wanted.preferred.push(topology_value(volume.spec.node.as_str()));
    let source = Local { volume, block: wanted.needs.block, filesystem: wanted.needs.filesystem() };
    if source.block && source.is_directory() {
        return Err(Status::invalid_argument(format!("{id} is a directory, which cannot become a raw device")));
    }
    place_empty(cluster, &wanted).map(|spec| source.fill(spec))
}

fn place_empty(cluster: &Cluster, wanted: &Wanted) -> Result<LocalVolumeSpec> {
    let nodes = live_nodes(cluster).filter(|node| wanted.allows(node));
    let mut offers: Vec<_> = nodes.map(|node| (node, pools_for(cluster, node, &wanted.needs))).collect();
    offers.retain(|(_, pools)| !pools.is_empty());
    offers.sort_by_cached_key(|(node, pools)| {
        let value = topology_value(node.as_str());
        let preference = wanted.preferred.iter().position(|preferred| *preferred == value);
        (preference.unwrap_or(usize::MAX), Reverse(capacity_of(pools).total), *node)
    });
    let mut first_refusal = None;
    for (node, pools) in &offers {
        match place_on(cluster, node, pools, wanted) {
            Ok(spec) => return Ok(spec),
            Err(refusal) => first_refusal.get_or_insert(refusal),
        };
    }
    Err(first_refusal.unwrap_or_else(|| Status::resource_exhausted("no allowed node has a pool for such a volume")))
}

fn place_on(cluster: &Cluster, node: &NodeName, pools: &[Pool], wanted: &Wanted) -> Result<LocalVolumeSpec> {
    let out_of_range = || Status::out_of_range(format!("node {node} makes no size within the capacity range"));
    let bytes = pools.iter().filter_map(|pool| wanted.range.size_in(pool)).min().ok_or_else(out_of_range)?;
    let request = Request { class: &wanted.needs.class_among(pools), bytes, block: wanted.needs.block };
    let places = room(cluster, node).fit(&[request]);
    let mut places = places.map_err(|refusal| Status::resource_exhausted(format!("node {node} refused: {refusal}")))?;
    let (pool_id, bytes) = places.pop().filter(|(_, bytes)| *bytes <= wanted.range.limit).ok_or_else(out_of_range)?;
    Ok(LocalVolumeSpec::new(node.clone(), pool_id, bytes, Intent::Create, None))
}

/// Of the node with this topology value, or of all nodes.
pub fn capacity(cluster: &Cluster, needs: &Needs, only: Option<&str>) -> ClassCapacity {
    let nodes = live_nodes(cluster).filter(|node| only.is_none_or(|only| topology_value(node.as_str()) == only));
    let each: Vec<_> = nodes.map(|node| capacity_of(&pools_for(cluster, node, needs))).collect();
    ClassCapacity {
        total: each.iter().map(|node| node.total).sum(),
        largest: each.iter().map(|node| node.largest).max().unwrap_or(Bytes::ZERO),
    }
}

fn live_nodes(cluster: &Cluster) -> impl Iterator<Item = &NodeName> {
    cluster.reporting_nodes().filter(|node| cluster.nodes.presence(node).trouble().is_none())
}

pub fn room(cluster: &Cluster, node: &NodeName) -> Room {
    Room::on(cluster, node).less_plans(cluster, node)
}

fn pools_for(cluster: &Cluster, node: &NodeName, needs: &Needs) -> Vec<Pool> {
    let room = room(cluster, node);
    let suitable = cluster.pools(node).iter().filter(|pool| needs.objection_to(pool).is_none());
    suitable.filter_map(|pool| room.pool(&pool.id)).cloned().collect()
}

fn capacity_of(pools: &[Pool]) -> ClassCapacity {
    let (bins, all) = (Bins::of(pools), (0..pools.len()).collect());
    ClassCapacity { total: bins.total_room(all), largest: bins.largest_room(all) }
}
