//! Snapshots for callers that have no VolumeSnapshotContent.

use std::time::Instant;

use berth_crds::{Intent, LocalVolume, LocalVolumeSpec};
use berth_csi::v1;
use berth_model::{VolumeName, keys};
use kube::{ResourceExt, api::ListParams};
use tonic::{Result, Status};

use super::{
    request,
    volumes::{Volumes, Wait, unavailable},
};
use crate::{
    cluster::Cluster,
    controller::EXPECT_WRITE_FOR,
    snapshots::{contents::taken_at, placement},
};

const NANOSECONDS: i64 = 1_000_000_000;

enum Next {
    Whole(Box<LocalVolume>),
    Write(Box<LocalVolumeSpec>),
    Wait,
}

impl Volumes {
    /// It answers only once the snapshot is whole, since until then an attempt may begin again at a later instant.
    pub async fn take_snapshot(&self, request: &v1::CreateSnapshotRequest) -> Result<LocalVolume> {
        if request.name.is_empty() {
            return Err(Status::invalid_argument("the name is missing"));
        }
        if let Some(key) = request.parameters.keys().find(|key| !key.starts_with("csi.storage.k8s.io/")) {
            return Err(Status::invalid_argument(format!("unknown parameter {key:?}; there are none")));
        }
        let missing = || Status::not_found(format!("there is no volume {:?}", request.source_volume_id));
        let of = request::volume_id(&request.source_volume_id)?.ok_or_else(missing)?;
        let (handle, wait) = (VolumeName::for_snapshot(&request::digest(&request.name)), Wait::begin());
        loop {
            let (name, source) = (handle.clone(), of.clone());
            match self.cluster.change(Some(handle.clone()), move |cluster| next(cluster, &name, &source)).await?? {
                Next::Whole(snapshot) => return Ok(*snapshot),
                Next::Write(spec) => self.actions.write_intent(handle.clone(), *spec).await.map_err(unavailable)?,
                Next::Wait => {}
            }
            wait.pause(&handle, "").await?;
        }
    }

    pub async fn delete_snapshot(&self, handle: &VolumeName) -> Result<()> {
        let own = handle.clone();
        let look = move |it: &Cluster| (it.copies.is_in_a_content(&own), Vec::from_iter(it.copy_names(&own).cloned()));
        let (has_content, copies) = self.cluster.read(look).await?;
        if has_content {
            return Err(Status::failed_precondition(format!("a VolumeSnapshotContent uses {handle}")));
        }
        for name in copies.iter().rev().chain([handle]) {
            self.delete(name).await?;
        }
        Ok(())
    }

    /// Sorted by name, with one copy of each.
    pub async fn list_snapshots(&self) -> Result<Vec<LocalVolume>> {
        let mut all = self.api.list(&ListParams::default().labels(keys::SNAPSHOT)).await.map_err(unavailable)?.items;
        all.retain(LocalVolume::is_kept);
        all.sort_by_cached_key(ResourceExt::name_any);
        all.dedup_by_key(|snapshot| snapshot.volume_name().first());
        Ok(all)
    }
}

fn next(cluster: &mut Cluster, handle: &VolumeName, of: &VolumeName) -> Result<Next> {
    let now = Instant::now();
    let is_other = |copy: &LocalVolume| {
        copy.spec.intent != Intent::Erase && copy.spec.snapshot.as_ref().is_none_or(|it| it.of != of.first())
    };
    if cluster.copies_of(handle).any(is_other) {
        return Err(Status::already_exists(format!("{handle} has this name, but is of another volume")));
    }
    if let Some(whole) = cluster.snapshot(handle) {
        return Ok(Next::Whole(whole.clone().into()));
    }
    if let Some(setback) = cluster.copies.setback(handle, now) {
        return Err(Status::aborted(format!("no snapshot was taken: {}", setback.reason)));
    }
    let volume = cluster.volume(of).filter(|volume| volume.spec.intent != Intent::Erase);
    // The watch may not have shown yet that it is kept.
    if cluster.copy_names(handle).next().is_some() || volume.is_some_and(|it| it.spec.intent == Intent::Create) {
        return Ok(Next::Wait);
    }
    volume.ok_or_else(|| Status::not_found(format!("there is no volume {of}")))?;
    let spec = placement::of_new(cluster, of, None).map_err(Status::resource_exhausted)?;
    cluster.admit(handle, spec.clone(), now + EXPECT_WRITE_FOR);
    Ok(Next::Write(spec.into()))
}

pub fn describe(volume: &LocalVolume) -> v1::Snapshot {
    let (snapshot, taken_at) = (volume.spec.snapshot.as_ref(), taken_at(volume));
    v1::Snapshot {
        size_bytes: snapshot.map_or(volume.size(), |snapshot| snapshot.bytes).as_i64(),
        snapshot_id: volume.volume_name().first().to_string(),
        source_volume_id: snapshot.map(|snapshot| snapshot.of.to_string()).unwrap_or_default(),
        creation_time: Some(v1::Timestamp { seconds: taken_at / NANOSECONDS, nanos: (taken_at % NANOSECONDS) as i32 }),
        ready_to_use: true,
    }
}
