//! Where a local snapshot gets its room.

use std::{cmp::Reverse, collections::HashMap};

use berth_crds::{Intent, Layout, LocalSource, LocalVolume, LocalVolumeSpec, SnapshotSpec};
use berth_model::{Class, ClassSource, Driver, NodeName, Pool, PoolKind, VolumeName};

use crate::{
    choice::objection,
    cluster::Cluster,
    copies::source::whole,
    local::room::{Request, Room},
};

/// Beside its volume if it fits there, where a thin one is instant, and otherwise wherever the volume's class has room.
pub fn of_new(cluster: &Cluster, of: &VolumeName, content: Option<String>) -> Result<LocalVolumeSpec, String> {
    // The volume may have moved since its handle was read.
    let pv = cluster.pv(&of.pv());
    let volume = whole(cluster, pv.map_or(of, |pv| &pv.handle)).and_then(|volume| match of.is_snapshot() {
        true => Err("is a snapshot itself".into()),
        false => Ok(volume),
    });
    let volume = volume.map_err(|why| format!("volume {of} {why}"))?;
    let class = pv.and_then(|pv| pv.class.as_ref()).map(ToString::to_string);
    let snapshot = SnapshotSpec { of: of.first(), bytes: volume.size(), class, content, taken_at: None };
    let copy = Copy { cluster, of: volume, snapshot, block: pv.is_some_and(|pv| pv.block) };
    let (node, rooms) = (&volume.spec.node, &mut HashMap::new());
    copy.on(node, &any_pool(), rooms, |pool| pool.id == volume.spec.pool_id).or_else(|refusal| {
        copy.elsewhere(rooms, |_, _| true).map_err(|_| format!("there is no room for a snapshot of {}: node {node} {refusal}, and no other pool of its class can take it", volume.size()))
    })
}

/// For a snapshot that is to leave its pool. It takes its room from `rooms`, and no pool that is `left`.
pub fn of_moved(
    cluster: &Cluster,
    volume: &LocalVolume,
    rooms: &mut HashMap<NodeName, Room>,
    is_left: impl Fn(&Pool) -> bool,
) -> Result<LocalVolumeSpec, String> {
    let name = volume.volume_name();
    let unknown =
        || SnapshotSpec { of: VolumeName::default(), bytes: volume.size(), class: None, content: None, taken_at: None };
    let snapshot = volume.spec.snapshot.as_deref().cloned().unwrap_or_else(unknown);
    let snapshot = SnapshotSpec { taken_at: Some(super::contents::taken_at(volume)), ..snapshot };
    let copy = Copy { cluster, of: volume, snapshot, block: volume.spec.source.as_ref().is_some_and(|it| it.block) };
    let stays =
        |node: &NodeName, pool: &Pool| *node == volume.spec.node && (pool.id == volume.spec.pool_id || is_left(pool));
    copy.elsewhere(rooms, |node, pool| !stays(node, pool))
        .map_err(|why| format!("snapshot {name} can go nowhere: {why}"))
}

fn any_pool() -> Class {
    let none = &Default::default();
    let class = Class::parse(ClassSource {
        name: "",
        uid: "",
        provisioner: Driver::Local.name(),
        parameters: none,
        annotations: none,
    });
    class.ok().flatten().expect("the local driver needs no parameter")
}

struct Copy<'a> {
    cluster: &'a Cluster,
    of: &'a LocalVolume,
    snapshot: SnapshotSpec,
    block: bool,
}

impl Copy<'_> {
    /// On its own node if it can, and else on the roomiest.
    fn elsewhere(
        &self,
        rooms: &mut HashMap<NodeName, Room>,
        is_allowed: impl Fn(&NodeName, &Pool) -> bool,
    ) -> Result<LocalVolumeSpec, String> {
        let (cluster, any) = (self.cluster, any_pool());
        let own = self.snapshot.class.as_deref().and_then(|name| cluster.class(&name.into()));
        let class = own.and_then(|own| own.placement.as_ref().ok()).unwrap_or(&any);
        let is_open = |node: &&NodeName| {
            cluster.nodes.takes_volumes(node) && own.is_none_or(|own| objection(cluster, own, node).is_none())
        };
        let mut nodes = Vec::from_iter(cluster.reporting_nodes().filter(is_open));
        let request = self.request(class);
        nodes.sort_by_cached_key(|node| {
            (**node != self.of.spec.node, Reverse(self.room(node, rooms).left_for(&request)), *node)
        });
        let mut refusal = None;
        for node in nodes {
            match self.on(node, class, rooms, |pool| self.has_form(pool) && is_allowed(node, pool)) {
                Ok(spec) => return Ok(spec),
                Err(why) if *node != self.of.spec.node => {
                    _ = refusal.get_or_insert(format!("the roomiest node, {node}, {why}"))
                }
                Err(_) => {}
            }
        }
        Err(refusal.unwrap_or_else(|| "no other node takes volumes".into()))
    }

    fn on(
        &self,
        node: &NodeName,
        class: &Class,
        rooms: &mut HashMap<NodeName, Room>,
        is_allowed: impl Fn(&Pool) -> bool,
    ) -> Result<LocalVolumeSpec, String> {
        let placed = self.room(node, rooms).place(self.request(class), is_allowed);
        let (pool, bytes) = placed.map_err(|refusal| format!("refused: {refusal}"))?;
        Ok(LocalVolumeSpec {
            layout: Some(self.of.layout().unwrap_or(Layout::Image)),
            source: Some(LocalSource { volume: self.of.volume_name(), block: self.block, filesystem: None }.into()),
            snapshot: Some(self.snapshot.clone().into()),
            ..LocalVolumeSpec::new(node.clone(), pool.id.clone(), bytes, Intent::Create, None)
        })
    }

    fn request<'c>(&self, class: &'c Class) -> Request<'c> {
        Request { class, bytes: self.of.size(), block: false }
    }

    fn room<'r>(&self, node: &NodeName, rooms: &'r mut HashMap<NodeName, Room>) -> &'r mut Room {
        rooms.entry(node.clone()).or_insert_with(|| Room::on(self.cluster, node).less_plans(self.cluster, node))
    }

    fn has_form(&self, pool: &Pool) -> bool {
        if self.of.layout() == Some(Layout::Directory) {
            pool.kind == PoolKind::Directory
        } else {
            pool.makes_devices()
        }
    }
}
