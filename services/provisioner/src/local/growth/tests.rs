use berth_crds::NodeStorageSpec;
use berth_model::Bytes;
use serde_json::json;

use super::*;
use crate::{
    claim::Claim,
    fixtures::*,
    pv::{Pv, local_manifest},
    resize::{IN_PROGRESS, NODE_PENDING},
};

/// Claim `x`, bound to 2Gi in a volume group with 3Gi free. Each of `sizes` is in Gi: its request, the LocalVolume's
/// spec and the LocalVolume's status.
fn bound(sizes: [u64; 3], stage: Option<&str>, mode: &str) -> World {
    let [wanted, asked, has] = sizes;
    let mut group = pool("p", 3);
    (group["kind"], group["volumes"]) = (json!("thick"), json!([{"name": "pvc-x", "bytes": Bytes::gib(has)}]));
    let mut world = World::new(&[]);
    world.report(&[group], NodeStorageSpec { cordon: true, ..NodeStorageSpec::default() });
    let mut claim = claim("x", wanted);
    (claim["spec"]["volumeName"], claim["spec"]["volumeMode"]) = (json!("pvc-x"), json!(mode));
    claim["status"] = json!({
        "capacity": {"storage": "2Gi"},
        "allocatedResources": claim["spec"]["resources"]["requests"],
        "allocatedResourceStatuses": stage.map(|stage| json!({"storage": stage})),
    });
    let volume: LocalVolume = parse(json!({
        "apiVersion": "berth.storage/v1", "kind": "LocalVolume", "metadata": {"name": "pvc-x"},
        "spec": {"node": "a", "poolId": "p", "bytes": Bytes::gib(asked), "intent": "Keep"},
        "status": {"phase": "Ready", "bytes": Bytes::gib(has)},
    }));
    let read = Claim::read(&parse(claim.clone()));
    let pv = local_manifest(&volume, &read, &world.cluster.class_of(&read).unwrap().terms).unwrap();
    world.cluster.set_pv(&volume_of("x").pv(), Pv::read(&pv, berth_model::Driver::Local));
    world.cluster.set_volume(&volume_of("x"), Some(volume));
    world.set_claim(claim);
    world
}

fn next(world: &World) -> Option<Resize> {
    decide(&world.cluster, &volume_of("x"), &world.cluster.facts(&volume_of("x")))
}

#[test]
fn growth_is_announced_asked_for_and_left_to_the_kubelet() {
    let next = |sizes, stage, mode| next(&bound(sizes, stage, mode));
    assert!(next([2, 2, 2], None, "Filesystem").is_none());
    assert!(matches!(next([6, 2, 2], None, "Filesystem"), Some(Resize::Report(_, Progress::Refused(_)))));
    assert!(matches!(next([5, 2, 2], None, "Filesystem"), Some(Resize::Report(_, Progress::Growing))));
    let stage = Some(IN_PROGRESS);
    assert!(matches!(next([5, 2, 2], stage, "Filesystem"), Some(Resize::Ask(_, bytes)) if bytes == Bytes::gib(5)));
    assert!(next([5, 5, 2], stage, "Filesystem").is_none());
    assert!(matches!(next([5, 5, 5], stage, "Filesystem"), Some(Resize::Report(_, Progress::LeftToKubelet))));
    assert!(matches!(next([5, 5, 5], stage, "Block"), Some(Resize::Report(_, Progress::Done(_)))));
    assert!(next([5, 5, 5], Some(NODE_PENDING), "Filesystem").is_none());
}

#[test]
fn growth_that_a_kubelet_gave_up_is_offered_again() {
    let next = |stage| next(&bound([5, 5, 5], Some(stage), "Filesystem"));
    assert!(next("NodeResizeInProgress").is_none());
    assert!(matches!(next("NodeResizeInfeasible"), Some(Resize::Report(_, Progress::LeftToKubelet))));
}

#[test]
fn growth_takes_room_from_the_moment_it_is_decided() {
    let free = |world: &World| Room::on(&world.cluster, &"a".into()).pool(&"p".into()).unwrap().free;
    let mut world = bound([4, 2, 2], Some(IN_PROGRESS), "Filesystem");
    assert_eq!(free(&world), Bytes::gib(3));
    world.cluster.expect_size(&volume_of("x"), Some(Bytes::gib(4)));
    assert_eq!([free(&world), free(&bound([4, 4, 2], Some(IN_PROGRESS), "Filesystem"))], [Bytes::gib(1); 2]);
}
