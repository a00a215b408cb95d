//! Decisions about copies and snapshots that a running cluster seldom reaches.

use std::time::Duration;

use berth_crds::{Intent, LocalVolume};
use berth_model::{Bytes, Driver, ObjectRef, VolumeName, keys};
use serde_json::{Value, json};

use super::Write;
use crate::{
    decision::Decision,
    fixtures::{TIMEOUTS, World, claim, parse, pool},
    local,
    pv::Pv,
    snapshots::contents,
};

const UID: &str = "0a1b2c3d-0000-4000-8000-000000000000";
const HANDLE: &str = "snap-0a1b2c3d-0000-4000-8000-000000000000";
const LATER: Duration = Duration::from_secs(60);

fn volume(name: &str, intent: &str, phase: &str, reason: &str) -> Value {
    let condition = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({
        "metadata": {"name": name, "uid": name},
        "spec": {"node": "a", "poolId": "p", "bytes": Bytes::gib(2), "intent": intent},
        "status": {"phase": phase, "bytes": Bytes::gib(2), "conditions": [condition]},
    })
}

fn copy_of(source: &str, phase: &str, reason: &str) -> Value {
    let mut copy = volume("pvc-x", "Create", phase, reason);
    copy["spec"]["source"] = json!({"volume": source});
    copy["spec"]["claim"] = json!({"namespace": "ns", "name": "x", "uid": "x"});
    copy
}

fn content() -> Value {
    json!({
        "metadata": {"name": "content", "finalizers": [keys::CONTENT_FINALIZER]},
        "spec": {
            "driver": Driver::Local.name(),
            "deletionPolicy": "Delete",
            "source": {"volumeHandle": "pvc-source"},
            "sourceVolumeMode": "Filesystem",
            "volumeSnapshotRef": {"namespace": "ns", "name": "nightly", "uid": UID},
        },
        "status": {"snapshotHandle": HANDLE, "readyToUse": true},
    })
}

fn restore(gib: u64) -> Value {
    let mut restore = claim("x", gib);
    restore["spec"]["dataSource"] =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"});
    restore
}

impl World {
    /// With the volume `pvc-source`, its snapshot `nightly`, and the claim `x` that restores it.
    fn with_snapshot() -> Self {
        let mut world = Self::new(&[pool("p", 10)]);
        world.put(volume("pvc-source", "Keep", "Ready", "Made"));
        world.put(volume(HANDLE, "Keep", "Ready", "Made"));
        let status = json!({"boundVolumeSnapshotContentName": "content", "readyToUse": true});
        let snapshot = parse(json!({"metadata": {"uid": UID}, "spec": {}, "status": status}));
        world.cluster.set_snapshot(ObjectRef::new("ns", "nightly"), Some(snapshot));
        world.cluster.set_content("content", Some(parse(content())));
        world.set_claim(restore(2));
        world
    }

    fn put(&mut self, volume: Value) -> Vec<VolumeName> {
        let volume: LocalVolume = parse(volume);
        self.cluster.set_volume(&volume.volume_name(), Some(volume))
    }

    fn next(&self, name: &str) -> Decision {
        local::decide(&self.cluster, &name.into(), TIMEOUTS, self.start + LATER)
    }

    fn for_content(&self, content: Value) -> Option<Write> {
        match contents::decide(&self.cluster, &parse(content), self.start) {
            Decision::Write(write) => Some(*write),
            _ => None,
        }
    }

    fn refusal(&self) -> String {
        match self.next("pvc-x") {
            Decision::NoSource(_, note) | Decision::Explain(_, note) => note,
            other => format!("none, but {other:?}"),
        }
    }
}

#[test]
fn a_restore_needs_a_content_that_is_its_snapshots_own() {
    let mut world = World::with_snapshot();
    let Decision::Create(batch) = world.next("pvc-x") else { panic!("{}", world.refusal()) };
    assert_eq!(batch[0].1.source.as_ref().map(|it| it.volume.as_str()), Some(HANDLE));
    for (path, value, words) in [
        ("/spec/volumeSnapshotRef/namespace", "theirs", "another's"),
        ("/spec/volumeSnapshotRef/uid", "earlier", "another's"),
        ("/spec/driver", Driver::Rbd.name(), "is not of local"),
        ("/spec/sourceVolumeMode", "Block", "allow-volume-mode-change"),
        ("/status/snapshotHandle", "pvc-source", "is on no node"),
    ] {
        let mut content = content();
        *content.pointer_mut(path).unwrap() = value.into();
        world.cluster.set_content("content", Some(parse(content)));
        assert!(world.refusal().contains(words), "{path}: {}", world.refusal());
    }
    let mut world = World::with_snapshot();
    world.set_claim(restore(1));
    assert!(world.refusal().contains("asks for 1Gi, and its source has 2Gi"), "{}", world.refusal());
}

#[test]
fn a_claim_that_only_names_anothers_pv_cannot_be_cloned() {
    let mut world = World::with_snapshot();
    let (mut lure, mut clone) = (claim("lure", 2), claim("x", 2));
    lure["spec"]["volumeName"] = "pvc-source".into();
    clone["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": "lure"});
    let csi = json!({"driver": Driver::Local.name(), "volumeHandle": "pvc-source"});
    let spec = json!({"csi": csi, "claimRef": {"namespace": "theirs", "name": "lure", "uid": "other"}});
    let pv = Pv::read(&parse(json!({"metadata": {"name": "pvc-source"}, "spec": spec})), Driver::Local);
    world.cluster.set_pv(&"pvc-source".into(), pv);
    world.set_claim(lure);
    world.set_claim(clone);
    assert!(world.refusal().contains("is not bound"), "{}", world.refusal());
}

#[test]
fn an_empty_volume_from_an_older_agent_is_not_published_as_a_copy() {
    let mut world = World::with_snapshot();
    let mut copy = copy_of(HANDLE, "Ready", "Made");
    world.put(copy.clone());
    assert!(world.refusal().contains("still empty"), "{}", world.refusal());
    copy["status"]["copied"] = true.into();
    world.put(copy);
    assert_eq!(world.next("pvc-x"), Decision::Advance);
}

#[test]
fn a_snapshot_is_erased_only_by_its_policy_and_not_while_it_is_restored() {
    let mut world = World::with_snapshot();
    let mut deleted = content();
    deleted["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    assert_eq!(world.for_content(deleted.clone()), None, "its VolumeSnapshot is not going");
    deleted["metadata"]["annotations"] = json!({"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"});
    assert!(matches!(world.for_content(deleted.clone()), Some(Write::Erase(..))));
    let mut retained = deleted.clone();
    retained["spec"]["deletionPolicy"] = "Retain".into();
    let mut misnamed = deleted.clone();
    misnamed["status"]["snapshotHandle"] = "pvc-source".into();
    for harmless in [retained, misnamed] {
        assert!(matches!(world.for_content(harmless), Some(Write::Guard(_, false))));
    }

    world.put(copy_of(HANDLE, "Pending", LocalVolume::COPYING));
    assert_eq!(world.for_content(deleted.clone()), None);
    let woken = world.put(copy_of(HANDLE, "Ready", "Made"));
    assert!(woken.contains(&"content/content".into()), "{woken:?}");
    assert!(matches!(world.for_content(deleted), Some(Write::Erase(..))));
}

#[test]
fn a_snapshot_that_is_lost_is_never_taken_again() {
    let mut world = World::with_snapshot();
    world.cluster.set_volume(&HANDLE.into(), None);
    let Some(Write::Report(_, status)) = world.for_content(content()) else { panic!("nothing is reported") };
    assert_eq!((status.ready_to_use, status.snapshot_handle.as_deref()), (Some(false), Some(HANDLE)));
    let mut new = content();
    new["status"] = json!({});
    assert!(matches!(world.for_content(new), Some(Write::Create(_, spec)) if spec.intent == Intent::Create));
}

#[test]
fn a_copy_that_etcd_has_forgotten_is_found_before_the_snapshot_is_called_lost_or_let_go() {
    let (mut world, moved) = (World::with_snapshot(), format!("{HANDLE}.copy1"));
    let mut listing = pool("p", 10);
    listing["volumes"] = json!([{"name": moved, "bytes": Bytes::gib(2)}]);
    world.report(&[listing], Default::default());
    let mut deleted = content();
    deleted["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    deleted["metadata"]["annotations"] = json!({"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"});
    for (intent, content) in [("Keep", content()), ("Erase", deleted)] {
        world.put(volume(HANDLE, intent, "Lost", LocalVolume::DATA_MISSING));
        assert!(matches!(world.for_content(content), Some(Write::Create(name, _)) if name.as_str() == moved));
    }
}

#[test]
fn a_copy_whose_source_has_gone_or_grown_is_undone() {
    for (intent, gib) in [("Erase", 2), ("Keep", 3)] {
        let mut world = World::with_snapshot();
        let mut source = volume("pvc-source", intent, "Ready", "Made");
        source["status"]["bytes"] = json!(Bytes::gib(gib));
        world.put(source);
        world.put(copy_of("pvc-source", "Pending", LocalVolume::COPYING));
        assert!(matches!(world.next("pvc-x"), Decision::Write(write) if matches!(*write, Write::Undo(_))));
    }
}
