use berth_crds::ClaimReference;
use serde_json::json;

use super::*;
use crate::{
    fixtures::{claim, parse},
    pv::PUBLISHING,
};

fn volume(intent: Intent) -> NetworkVolume {
    let claim = Some(ClaimReference { namespace: "default".into(), name: "x".into(), uid: "x".into() });
    let mut volume = NetworkVolume::new(
        "pvc-x",
        NetworkVolumeSpec { pool: "p".into(), bytes: Bytes::gib(1), intent, claim, source: None },
    );
    volume.finalizers_mut().push(FINALIZER.into());
    volume.edit_status(|status| status.phase = Phase::Ready);
    volume
}

#[test]
fn with_claim_and_pv_gone_only_an_image_that_nobody_had_is_undone() {
    let is_erased = |volume, aliased| {
        let facts = Facts { volume: Some(volume), aliased, ..Facts::default() };
        matches!(facts.next_step(), Some(Step::Undo(_)))
    };
    let mut publishing = volume(Intent::Keep);
    publishing.annotations_mut().insert(PUBLISHING.into(), "true".into());
    assert!(is_erased(volume(Intent::Create), false) && is_erased(publishing.clone(), false));
    assert!(!is_erased(volume(Intent::Keep), false) && !is_erased(publishing, true));
}

#[test]
fn an_image_stays_while_it_is_attached_or_its_claim_is_bound() {
    let mut facts = Facts { volume: Some(volume(Intent::Erase)), attached: true, ..Facts::default() };
    assert!(facts.next_step().is_none());
    facts.attached = false;
    assert!(matches!(facts.next_step(), Some(Step::RemoveImage(_))));
    let mut bound = claim("x", 1);
    bound["spec"]["volumeName"] = json!("pvc-x");
    facts.claim = Some(Claim::read(&parse(bound)));
    assert!(facts.next_step().is_none());
}

#[test]
fn a_volume_restored_without_its_status_has_its_image_found_and_never_made() {
    let csi = json!({"driver": Driver::Rbd.name(), "volumeHandle": "pvc-x"});
    let pv = Pv::read(&parse(json!({"metadata": {"name": "pvc-x"}, "spec": {"csi": csi}})), Driver::Rbd);
    let mut facts = Facts { volume: Some(volume(Intent::Keep)), pv, ..Facts::default() };
    assert!(facts.next_step().is_none());
    facts.volume.as_mut().unwrap().status = None;
    assert!(matches!(facts.next_step(), Some(Step::FindImage(_))));
}

#[test]
fn a_spared_image_keeps_its_object_unless_its_claim_waits_for_it() {
    let mut spared = volume(Intent::Erase);
    spared.annotations_mut().insert(LocalVolume::ONLY_IF_BLANK.into(), "true".into());
    spared.edit_status(|status| {
        berth_crds::set_condition(&mut status.conditions, NetworkVolume::READY, false, LocalVolume::SPARED, "");
    });
    let mut facts = Facts { volume: Some(spared), ..Facts::default() };
    assert!(facts.next_step().is_none());
    facts.claim = Some(Claim::read(&parse(claim("x", 1))));
    assert!(matches!(facts.next_step(), Some(Step::Forget(_))));
}

#[test]
fn a_pod_that_names_its_node_gets_an_image_once_the_class_allows_that_node() {
    use crate::{claim::PendingPod, decision::Decision, fixtures::*, nodes::Registered};

    let (mut world, mut rbd, mut waiting) = (World::new(&[]), class(), claim("x", 1));
    (rbd["provisioner"], rbd["parameters"]) = (json!(Driver::Rbd.name()), json!({"pool": "p"}));
    rbd["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["1"]}]}]);
    world.cluster.rbd.set_class(&"local".into(), OwnClass::read(&parse(rbd), Driver::Rbd));
    waiting["metadata"]["annotations"] = json!({});
    world.set_claim(waiting);
    let decide =
        |world: &World| crate::rbd::decide(&world.cluster.rbd.facts(&world.cluster, &volume_of("x")).unwrap(), true);
    assert_eq!(decide(&world), Decision::Idle);

    let at = berth_model::ObjectRef::new("ns", "x");
    world
        .cluster
        .set_pod(&at, Some(PendingPod { claims: vec![at.clone()], node: Some("a".into()), ..PendingPod::default() }));
    assert!(matches!(decide(&world), Decision::NoRoom(_, why) if why.contains("outside the allowedTopologies")));
    world.cluster.set_node(
        &"a".into(),
        Some(Registered {
            other_labels: [("zone".into(), "1".into())].into(),
            schedulable: true,
            ..Registered::default()
        }),
    );
    assert_eq!(decide(&world), Decision::Advance);
}
