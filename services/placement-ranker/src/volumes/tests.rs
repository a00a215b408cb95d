use berth_bus::{Replayed, Update};
use berth_model::{Driver, ObjectRef, Replica, Version, VolumeRanking, VolumeReport, drivers, keys};
use berth_proto::v1::{AttachmentEvent, AttachmentKind};
use serde_json::{from_value, json};

use super::{
    facts::{Content, Handle, Record, Snapshot},
    objects::{NODES, VOLUMES},
    ranker::{Input, VolumeRanker},
};

const NONE: [&str; 0] = [];

fn at(name: &str) -> ObjectRef {
    ObjectRef::new("", name)
}

fn handle(driver: &str, id: &str) -> Handle {
    Handle { driver: driver.into(), id: id.into() }
}

fn node(name: &str, zone: &str) -> Input {
    Input::Node(at(name), Some([(keys::ZONE[0].into(), zone.into())].into()))
}

fn volume(name: &str, handle: Handle, label: &str, value: &str) -> Input {
    let term = json!({"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]});
    let spec = json!({
        "csi": {"driver": handle.driver, "volumeHandle": handle.id},
        "claimRef": {"namespace": "", "name": "data", "uid": "u"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    Input::Volume(
        at(name),
        super::objects::volume(from_value(json!({"spec": spec, "status": {"phase": "Bound"}})).unwrap()),
    )
}

fn report(name: &str, node: &str) -> Input {
    let (volume, replicas) = (drivers::linstor::volume_key(name), vec![Replica { node: node.into(), current: true }]);
    Input::Report(Update::Put(VolumeReport { volume, version: Version::default(), replicas }))
}

fn attached(node: &str, time_unix_micros: i64) -> Input {
    let (kind, driver) = (AttachmentKind::Attached.into(), Driver::Linstor.name().into());
    let (volume, node) = ("pv".into(), node.into());
    let event = AttachmentEvent { kind, driver, volume, node, time_unix_micros, ..Default::default() };
    Input::Attachment(Replayed::Event(event))
}

fn snapshot(content: Option<&str>) -> Input {
    Input::Snapshot(at("s"), Some(Snapshot { claim: Some(at("data")), content: content.map(Into::into) }))
}

fn lists() -> impl Iterator<Item = Input> {
    let kinds = [Input::Listed(NODES), Input::Listed(VOLUMES), Input::Synced];
    kinds.into_iter().chain([Input::Attachment(Replayed::CaughtUp)])
}

fn after(ranker: &mut VolumeRanker, inputs: impl IntoIterator<Item = Input>) -> Vec<String> {
    inputs.into_iter().for_each(|input| ranker.apply(input));
    let describe = |update: Update<VolumeRanking>| match update {
        Update::Put(ranking) => {
            let on = ranking.replicas.iter().map(|replica| format!(" on {}", replica.node));
            let near = ranking.near.iter().flat_map(|domain| &domain.zone).map(|zone| format!(" in {zone}"));
            let last = ranking.last_attached.iter().map(|node| format!(" last {node}"));
            format!("{}{}", ranking.volume, on.chain(near).chain(last).collect::<String>())
        }
        Update::Removed(key) => format!("{key} removed"),
        Update::Complete => "complete".into(),
    };
    ranker.take_updates().into_iter().map(describe).collect()
}

#[test]
fn a_change_rewrites_only_the_volumes_that_it_concerns() {
    let ranker = &mut VolumeRanker::default();
    let inputs = [report("x", "a"), report("y", "b"), node("a", "z1"), Input::Report(Update::Complete)];
    assert_eq!(after(ranker, inputs), NONE, "nothing is written from half a list");
    assert_eq!(after(ranker, lists()), ["linstor/x on a in z1", "linstor/y on b", "complete"]);
    assert_eq!(after(ranker, [node("b", "z2"), node("a", "z1"), report("x", "a")]), ["linstor/y on b in z2"]);
    assert_eq!(after(ranker, [Input::Report(Update::Removed("linstor/y".into()))]), ["linstor/y removed"]);
    assert_eq!(after(ranker, [node("b", "z3")]), NONE);
}

#[test]
fn the_latest_attachment_counts_in_any_order_and_outlives_its_event() {
    let (volume_key, last_attached) = ("linstor/x".into(), Some("old".into()));
    let earlier = VolumeRanking {
        volume: volume_key,
        version: Version::default(),
        replicas: vec![],
        near: vec![],
        last_attached,
    };
    let ranker = &mut VolumeRanker::resume(vec![earlier]);
    assert_eq!(after(ranker, lists().chain([report("x", "a")])), ["linstor/x on a last old"]);
    assert_eq!(after(ranker, [attached("b", 2), attached("c", 1)]), NONE);
    let pv = volume("pv", handle(Driver::Linstor.name(), "X/0"), "any", "any");
    assert_eq!(after(ranker, [pv]), ["linstor/x on a last b"]);
    assert_eq!(after(ranker, [attached("c", 3)]), ["linstor/x on a last c"]);
}

#[test]
fn a_snapshot_stays_with_its_source_when_the_claims_name_is_reused() {
    let (ranker, driver) = (&mut VolumeRanker::default(), Driver::TopoLvm.name());
    let pv = |name, node| volume(name, handle(driver, name), drivers::topolvm::TOPOLOGY[0], node);
    assert_eq!(after(ranker, lists().chain([snapshot(None)])), NONE);
    assert_eq!(after(ranker, [pv("first", "a")]), ["snapshot//s on a"]);
    let content = Content { volume: Some(handle(driver, "first")), snapshot: Some(handle(driver, "id")) };
    assert_eq!(after(ranker, [snapshot(Some("c")), Input::Content(at("c"), Some(content))]), NONE);
    assert_eq!(after(ranker, [Input::Volume(at("first"), None), pv("second", "b")]), ["snapshot//s"]);
    let record = Record { handle: handle(driver, "id"), node: "a".into() };
    assert_eq!(after(ranker, [Input::Record(driver, at("lv"), Some(record))]), ["snapshot//s on a"]);
    assert_eq!(after(ranker, [Input::Snapshot(at("s"), None)]), ["snapshot//s removed"]);
}

#[test]
fn another_drivers_snapshot_is_tied_only_if_its_source_selects_one_node() {
    let ranker = &mut VolumeRanker::default();
    let pv = volume("pv", handle("disk.example.com", "1"), keys::ZONE[0], "z1");
    assert_eq!(after(ranker, lists().chain([pv, snapshot(None), node("a", "z1"), node("b", "z1")])), ["snapshot//s"]);
    assert_eq!(after(ranker, [node("b", "z2")]), ["snapshot//s on a"]);
}

#[test]
fn an_attachment_that_is_heard_before_its_pv_is_seen_still_counts() {
    let ranker = &mut VolumeRanker::default();
    assert_eq!(after(ranker, [report("x", "a"), attached("a", 1)].into_iter().chain(lists())), ["linstor/x on a"]);
    let pv = volume("pv", handle(Driver::Linstor.name(), "x"), "zone", "z1");
    assert_eq!(after(ranker, [pv]), ["linstor/x on a last a"]);
}
