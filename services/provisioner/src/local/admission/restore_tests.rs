//! Claims that etcd remembers as pending, whose volumes are on a disk.

use std::time::Duration;

use berth_crds::{LocalVolume, LocalVolumeStatus, NodeStorageSpec};
use berth_model::keys;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::{cluster::erasures::MAX_TOMBSTONES, decision::Decision, fixtures::*, nodes::Registered};

const LATER: Duration = TIMEOUTS.plan_wait;

/// Pool `full` has the volume of claim `x`, which has grown to 5Gi.
fn pools_with_data() -> [Value; 2] {
    let mut full = pool("full", 0);
    full["volumes"] = json!([{"name": "pvc-x", "bytes": Bytes::gib(5)}]);
    [pool("empty", 50), full]
}

fn claim_on(name: &str, node: Option<&str>) -> Value {
    let mut claim = claim(name, 1);
    claim["metadata"]["annotations"][keys::SELECTED_NODE] = json!(node.unwrap_or_default());
    claim
}

#[track_caller]
fn written(admission: Decision) -> LocalVolume {
    let Decision::Create(batch) = &admission else { panic!("{admission:?}") };
    let [(claim, spec)] = &batch[..] else { panic!("{batch:?}") };
    LocalVolume::new(claim.volume_name().as_str(), spec.clone())
}

fn set_volume(world: &mut World, volume: &LocalVolume, phase: Option<Phase>) -> Vec<VolumeName> {
    let status = phase.map(|phase| LocalVolumeStatus { phase, ..LocalVolumeStatus::default() });
    world.cluster.set_volume(&volume.volume_name(), Some(LocalVolume { status, ..volume.clone() }))
}

fn renew(world: &mut World, second: u8) -> Vec<VolumeName> {
    let spec = json!({"holderIdentity": "a", "renewTime": format!("2020-01-01T00:00:{second:02}.000000Z")});
    world.cluster.set_lease("node-agent.a", Some(parse(json!({"spec": spec}))), world.start)
}

#[test]
fn a_volume_on_a_disk_fixes_node_pool_and_size_and_needs_no_room() {
    for node in [None, Some("a"), Some("b")] {
        let mut world = World::new(&[]);
        world.report(&pools_with_data(), NodeStorageSpec { cordon: true, ..NodeStorageSpec::default() });
        world.set_claim(claim_on("x", node));
        let LocalVolumeSpec { node, pool_id, bytes, intent, .. } = written(world.decide("x", Duration::ZERO)).spec;
        assert_eq!((node.as_str(), pool_id.as_str(), bytes, intent), ("a", "full", Bytes::gib(5), Intent::Keep));
    }
}

#[test]
fn a_reservation_that_could_not_be_released_ties_no_claim() {
    let mut pools = pools_with_data();
    pools[1]["volumes"][0]["unmade"] = json!(true);
    let mut world = World::new(&pools);
    world.set_claim(claim("x", 1));
    let LocalVolumeSpec { pool_id, intent, .. } = written(world.decide("x", LATER)).spec;
    assert_eq!((pool_id.as_str(), intent), ("empty", Intent::Create));
}

#[test]
fn the_pods_other_claim_waits_for_it_and_joins_it() {
    let mut world = World::new(&pools_with_data());
    world.cluster.set_node(&"b".into(), Some(Registered { schedulable: true, ..Registered::default() }));
    world.set_pod(&["x", "y"]);
    ["x", "y"].into_iter().for_each(|name| drop(world.set_claim(claim_on(name, Some("b")))));
    assert_eq!(world.decide("y", LATER), Decision::Idle);
    let found = written(world.decide("x", LATER));
    set_volume(&mut world, &found, None);
    assert_eq!(world.decide("y", LATER), Decision::Idle);
    assert!(set_volume(&mut world, &found, Some(Phase::Ready)).contains(&volume_of("y")));
    assert!(matches!(world.decide("y", LATER), Decision::HandBack(_, why) if why.contains("another node")));
    world.set_claim(claim_on("y", Some("a")));
    assert_eq!(written(world.decide("y", LATER)).spec.pool_id.as_str(), "empty");
}

#[test]
fn a_claim_that_was_pending_at_the_list_waits_for_every_agent_but_not_for_ever() {
    for is_heard in [true, false] {
        let mut world = World::new(&[pool("empty", 50)]);
        renew(&mut world, 0);
        world.set_claim(claim("x", 1));
        world.cluster.listed(world.start);
        world.cluster.listed(world.start + LATER);
        world.set_claim(claim("later", 1));
        renew(&mut world, 0);
        world.cluster.review_nodes(TIMEOUTS, world.start + LATER);
        assert_eq!(world.decide("x", LATER), Decision::Idle);
        written(world.decide("later", LATER));
        let woken = match is_heard {
            true => renew(&mut world, 10),
            false => world.cluster.review_nodes(TIMEOUTS, world.start + TIMEOUTS.report_wait),
        };
        assert!(woken.contains(&volume_of("x")));
        assert_eq!(written(world.decide("x", LATER)).spec.intent, Intent::Create);
    }
}

#[test]
fn a_volume_that_was_given_up_is_the_claims_again_only_if_its_agent_spares_it() {
    let mut world = World::new(&pools_with_data());
    world.set_claim(claim("x", 1));
    let tombstone = written(world.decide("x", LATER)).tombstone();
    set_volume(&mut world, &tombstone, None);
    assert_eq!(world.decide("x", LATER), Decision::Idle);
    world.cluster.set_node(&"a".into(), None);
    assert!(matches!(world.decide("x", LATER), Decision::HandBack(..)));
    assert!(set_volume(&mut world, &tombstone, Some(Phase::Erased)).contains(&volume_of("x")));
    assert_eq!(written(world.decide("x", LATER)).spec.intent, Intent::Keep);
}

#[test]
fn only_the_oldest_tombstones_past_the_limit_and_erasures_long_without_a_pool_are_overdue() {
    let mut world = World::new(&pools_with_data());
    world.set_claim(claim("x", 1));
    let mut volume = written(world.decide("x", LATER));
    for number in (0..=MAX_TOMBSTONES).rev() {
        volume.metadata.uid = Some(number.to_string());
        let mut tombstone = volume.tombstone();
        tombstone.metadata.creation_timestamp = Some(Time(Timestamp::from_second(number as i64).unwrap()));
        assert_eq!(set_volume(&mut world, &tombstone, None).contains(&"tombstone-0".into()), number == 0);
    }
    let is_overdue = |world: &World, name: &str| world.cluster.facts(&name.into()).is_overdue;
    assert!(is_overdue(&world, "tombstone-0") && !is_overdue(&world, "tombstone-1"));

    let mut status = LocalVolumeStatus { phase: Phase::Lost, ..LocalVolumeStatus::default() };
    berth_crds::set_condition(&mut status.conditions, LocalVolume::READY, false, LocalVolume::POOL_NOT_FOUND, "");
    (volume.spec.intent, volume.status) = (Intent::Erase, Some(status));
    world.cluster.set_volume(&volume_of("x"), Some(volume));
    for (after, expected) in [(Duration::ZERO, false), (LATER, false), (TIMEOUTS.node_gone_after, true)] {
        world.cluster.review_nodes(TIMEOUTS, world.start + after);
        assert_eq!(is_overdue(&world, "pvc-x"), expected);
    }
}
