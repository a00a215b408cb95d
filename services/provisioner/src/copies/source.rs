//! Finds what a claim is to be a copy of, and checks that it may be.

use berth_ceph::Snapshot;
use berth_crds::{ImageSource, Layout, LocalSource, LocalVolume, LocalVolumeSpec, Phase};
use berth_model::{Bytes, DataSource, Driver, NodeName, ObjectRef, VolumeName, cost, parse_go_bool};

use crate::{
    claim::Claim,
    cluster::Cluster,
    pv::Pv,
    snapshots::api::{ALLOW_MODE_CHANGE, Content},
};

/// The source of a new local volume.
#[derive(Clone)]
pub struct Local<'a> {
    pub volume: &'a LocalVolume,
    pub block: bool,
    pub filesystem: Option<String>,
}

impl Local<'_> {
    pub fn node(&self) -> &NodeName {
        &self.volume.spec.node
    }

    /// The blocks of a device can go only into an image, whatever a directory pool makes of new volumes.
    pub fn fill(&self, spec: LocalVolumeSpec) -> LocalVolumeSpec {
        let source =
            LocalSource { volume: self.volume.volume_name(), block: self.block, filesystem: self.filesystem.clone() };
        let layout = (!self.is_directory()).then_some(Layout::Image);
        LocalVolumeSpec { layout, source: Some(source.into()), ..spec }
    }

    pub fn is_directory(&self) -> bool {
        self.volume.layout() == Some(Layout::Directory)
    }
}

/// `Ok(None)` for a claim that is to be empty. An error is for the claim's owner.
pub fn local<'a>(cluster: &'a Cluster, claim: &Claim) -> Result<Option<Local<'a>>, String> {
    let volume = match claim.source.as_deref() {
        None | Some(DataSource::Populator) => return Ok(None),
        Some(DataSource::Claim(at)) => {
            let pv = cloned(cluster, claim, at, |name| cluster.pv(name), Driver::Local)?;
            let volume = whole(cluster, &pv.handle).map_err(|why| format!("the volume of claim {} {why}", at.name))?;
            check_size(cluster, claim, volume, volume.size()).map(|()| volume)?
        }
        Some(DataSource::Snapshot(at)) => {
            let (content, about) = (restored(cluster, at, Driver::Local)?, |why| format!("snapshot {} {why}", at.name));
            let handle = Some(content.local_handle()).filter(VolumeName::is_snapshot).unwrap_or_default();
            let volume = cluster.snapshot(&handle).ok_or_else(|| about("is on no node".to_owned()))?;
            let volume = whole(cluster, &volume.volume_name()).map_err(about)?;
            // Velero's copy of a content need not say what the snapshot is of.
            let is_known = volume.spec.snapshot.as_ref().is_some_and(|snapshot| snapshot.of != VolumeName::default());
            check_mode(claim, content, volume.spec.source.as_ref().filter(|_| is_known).map(|source| source.block))?;
            let size = volume.spec.snapshot.as_ref().map_or(volume.size(), |snapshot| snapshot.bytes);
            check_size(cluster, claim, volume, size).map(|()| volume)?
        }
    };
    let filesystem = cluster.class_of(claim).and_then(|class| class.terms.fs_type.clone());
    let source = Local { volume, block: claim.block, filesystem };
    if claim.block && source.is_directory() {
        return Err("the source is a directory, which cannot become a raw device".into());
    }
    Ok(Some(source))
}

/// As [`local`], for an RBD image.
pub fn image(cluster: &Cluster, claim: &Claim) -> Result<Option<ImageSource>, String> {
    let (source, size) = match claim.source.as_deref() {
        None | Some(DataSource::Populator) => return Ok(None),
        Some(DataSource::Claim(at)) => {
            let pv = cloned(cluster, claim, at, |name| cluster.rbd.pvs.get(name), Driver::Rbd)?;
            let volume = cluster.rbd.kept(&pv.handle).ok_or_else(|| format!("claim {} has no image yet", at.name))?;
            (
                ImageSource { pool: volume.spec.pool.clone(), image: pv.handle.to_string(), snapshot: None },
                volume.spec.bytes,
            )
        }
        Some(DataSource::Snapshot(at)) => {
            let content = restored(cluster, at, Driver::Rbd)?;
            check_mode(claim, content, None)?;
            let snapshot =
                content.handle().unwrap_or_default().parse::<Snapshot>().map_err(|error| error.to_string())?;
            let [pool, image, name] = snapshot.parts().map(str::to_owned);
            let size = content.status.as_ref().and_then(|status| status.restore_size).unwrap_or_default();
            (ImageSource { pool, image, snapshot: Some(name) }, size)
        }
    };
    let asked = cost::of_driver(Driver::Rbd, claim.size.wanted.unwrap_or_default(), None);
    if asked < size { Err(too_small(claim, size)) } else { Ok(Some(source)) }
}

/// A volume that can be read now, or why not, as the end of a sentence about it.
pub fn whole<'a>(cluster: &'a Cluster, name: &VolumeName) -> Result<&'a LocalVolume, String> {
    let volume = cluster.volume(name).ok_or("is not one that Berth's local driver knows")?;
    match (cluster.nodes.presence(&volume.spec.node).trouble(), volume.phase()) {
        (Some(trouble), _) => Err(format!("is on node {}, which {trouble}", volume.spec.node)),
        _ if volume.is_kept() => Ok(volume),
        (_, Phase::Lost) => Err(format!("is lost: {}", volume.message())),
        _ => Err("is being made or deleted".into()),
    }
}

fn cloned<'a>(
    cluster: &Cluster,
    claim: &Claim,
    at: &ObjectRef,
    pv: impl Fn(&berth_model::PvName) -> Option<&'a Pv>,
    driver: Driver,
) -> Result<&'a Pv, String> {
    let about = |why: &str| format!("claim {}, which is to be cloned, {why}", at.name);
    let source = cluster.claim_at(at).ok_or_else(|| about("does not exist"))?;
    let name = source.bound_to.as_ref().ok_or_else(|| about("has no volume yet"))?;
    let pv = pv(name).ok_or_else(|| about(&format!("has no volume of {driver}")))?;
    match &pv.claim {
        _ if source.deleting => Err(about("is being deleted")),
        // Anyone can make a claim that names another's PV.
        bound if bound.as_ref().is_none_or(|bound| bound.uid != source.uid) => Err(about("is not bound")),
        _ if pv.block != claim.block => Err(about("has another volumeMode")),
        _ => Ok(pv),
    }
}

/// Only the content's own word on whose it is counts: anyone can make a VolumeSnapshot that names another's.
fn restored<'a>(cluster: &'a Cluster, at: &ObjectRef, driver: Driver) -> Result<&'a Content, String> {
    let about = |why: &str| format!("snapshot {} {why}", at.name);
    let snapshot = cluster.copies.bound(at).ok_or_else(|| about("does not exist"))?;
    let name = snapshot.content.as_ref().filter(|_| snapshot.is_ready).ok_or_else(|| about("is not ready"))?;
    let content = cluster.copies.content(name).filter(|content| content.driver() == Some(driver));
    match content.ok_or_else(|| about(&format!("is not of {driver}")))? {
        content if content.snapshot() != *at || content.spec.volume_snapshot_ref.uid != snapshot.uid => {
            Err(about("names a VolumeSnapshotContent that is another's"))
        }
        content if content.is_deleting() => Err(about("is being deleted")),
        content if !content.is_ready() => Err(about("is not ready")),
        content => Ok(content),
    }
}

/// The kernel would mount whatever a tenant wrote to a raw device, so an admin has to allow it.
fn check_mode(claim: &Claim, content: &Content, was_block: Option<bool>) -> Result<(), String> {
    let was_block = content.spec.source_volume_mode.as_ref().map(|mode| mode == "Block").or(was_block);
    let is_allowed = berth_k8s::annotation(&content.metadata, ALLOW_MODE_CHANGE).and_then(parse_go_bool) == Some(true);
    let refusal =
        format!("the snapshot is of another volumeMode, and its content is not annotated {ALLOW_MODE_CHANGE}");
    if was_block.is_some_and(|was| was != claim.block) && !is_allowed { Err(refusal) } else { Ok(()) }
}

/// A claim that asks for as much as the source's did is enough, however that was rounded up.
fn check_size(cluster: &Cluster, claim: &Claim, source: &LocalVolume, size: Bytes) -> Result<(), String> {
    let (asked, class) = (claim.size.wanted.unwrap_or_default(), cluster.class_of(claim));
    let filesystem = class.and_then(|class| class.terms.fs_type.as_deref());
    let rounded = cluster.pool_of(source).map_or(asked, |pool| cost::cost(asked, filesystem, pool));
    if rounded < size { Err(too_small(claim, size)) } else { Ok(()) }
}

fn too_small(claim: &Claim, size: Bytes) -> String {
    format!("the claim asks for {}, and its source has {size}", claim.size.wanted.unwrap_or_default())
}
