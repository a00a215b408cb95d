use berth_model::Bytes;
use berth_proto::v1;
use serde_json::{Value, json};

use super::{Capacity, View};
use crate::{selector, state::State, trial::fixtures::*};

fn pools(state: &mut State) -> impl Iterator<Item = &mut v1::Pool> {
    state.figures.iter_mut().flat_map(|figures| &mut figures.reports).flat_map(|report| &mut report.pools)
}

fn shown(state: &State, view: View) -> Value {
    json!(Capacity::new(state, &view).unwrap())
}

/// Of its 1,010Gi, only the 10Gi of a1 are on a node that takes every pod.
fn mostly_closed(more: &[Value]) -> State {
    let tainted = with(&node("a2"), [("spec/taints", json!([{"key": "gpu", "effect": "NoSchedule"}]))]);
    let objects = [&[tainted, with(&node("b1"), [("spec/unschedulable", json!(true))])], more].concat();
    let mut state = state(&[("a1", &[10]), ("a2", &[100]), ("b1", &[300]), ("b2", &[600])], &objects);
    state.nodes.retain(|node| node.metadata.name.as_deref() != Some("b2"));
    state
}

#[test]
fn room_that_no_pod_can_use_is_shown_apart_and_gives_no_time() {
    let mut state = mostly_closed(&[]);
    let (days_until_full, growth_bytes_per_day) = (Some(202.0), Some(5 << 30));
    let forecast = v1::Forecast {
        class: "fast".into(),
        outlook: v1::Outlook::Filling.into(),
        days_until_full,
        growth_bytes_per_day,
        ..<_>::default()
    };
    state.figures.as_mut().unwrap().forecasts.push(forecast);
    let text = words(&Capacity::new(&state, &View::default()).unwrap());
    assert!(text.contains("1010Gi 0 0 10Gi 1000Gi 10Gi 2d"), "{text}");
    assert!(
        text.contains("Unusable in fast: 300Gi (node cordoned), 600Gi (node deleted), 100Gi (node tainted)"),
        "{text}"
    );
}

#[test]
fn a_taint_that_every_pod_of_the_class_tolerates_closes_nothing() {
    let tolerant = with(&pod("db", &["data"]), [("spec/tolerations", json!([{"key": "gpu", "operator": "Exists"}]))]);
    let mut objects = vec![with(&claim("data", "1Gi"), [("spec/storageClassName", json!("fast"))]), tolerant];
    assert_eq!(shown(&mostly_closed(&objects), View::default())["classes"][0]["usableBytes"], json!(Bytes::gib(110)));
    objects.push(pod("other", &["data"]));
    assert_eq!(shown(&mostly_closed(&objects), View::default())["classes"][0]["usableBytes"], json!(Bytes::gib(10)));
}

#[test]
fn pools_are_summed_by_label_and_claims_by_namespace() {
    let waiting = with(&claim("new", "7Gi"), [("spec/storageClassName", json!("fast"))]);
    let state =
        state(&[("a1", &[10]), ("a2", &[20]), ("b1", &[40])], &[&bound("data", "4Gi", "a2")[..], &[waiting]].concat());
    let text = |by: &str, labels: Option<&str>| {
        let view =
            View { by: Some(by.into()), selector: labels.map(|it| selector::parse(it).unwrap()), ..View::default() };
        words(&Capacity::new(&state, &view).unwrap())
    };
    let zones = shown(&state, View { by: Some(ZONE.into()), ..View::default() })["groups"].take();
    let figures = [0, 1].map(|zone| json!([zones[zone]["value"], zones[zone]["usableBytes"]]));
    assert_eq!(figures, [json!(["a", Bytes::gib(26)]), json!(["b", Bytes::gib(40)])]);
    assert!(text(ZONE, None).contains("CLASS ZONE POOLS"));
    assert!(text("Namespace", None).ends_with("shop fast 2 4Gi 7Gi"));
    assert!(text("ns", Some(&format!("{ZONE}=a"))).ends_with("shop fast 1 4Gi 0"));
    assert!(text("ns", Some(&format!("{ZONE}!=a"))).ends_with("WAITING"));
}

#[test]
fn a_pool_that_its_agent_does_not_find_is_shown_as_missing() {
    let pool =
        berth_crds::PoolStatus::unavailable("nvme".into(), berth_model::PoolKind::Thick, "vg".into(), "gone".into());
    let storage = json!({"apiVersion": "berth.storage/v1", "kind": "NodeStorage", "metadata": {"name": "a"}, "spec": {}, "status": {"pools": [pool]}});
    let text = words(
        &Capacity::new(&state(&[("a", &[])], &[storage]), &View { nodes: vec!["a".into()], ..View::default() })
            .unwrap(),
    );
    assert!(text.contains("a nvme - - - 0 - - - unknown missing") && !text.contains("No pools"), "{text}");
}

#[test]
fn room_is_never_shown_as_more_than_it_is() {
    let mut state = state(&[("a", &[200])], &[]);
    pools(&mut state).for_each(|pool| pool.free_bytes = (123 << 30) - (1 << 20));
    assert!(words(&Capacity::new(&state, &View::default()).unwrap()).contains("122.99Gi 0 122.99Gi"));
}

#[test]
fn a_class_counts_the_free_space_of_one_filesystem_once() {
    let mut state = state(&[("a", &[8, 6]), ("b", &[9])], &[]);
    pools(&mut state).for_each(|pool| pool.shared = Some(v1::SharedSpace { id: "disk".into(), free_bytes: 9 << 30 }));
    let class = &shown(&state, View::default())["classes"][0];
    assert_eq!(json!([class["freeBytes"], class["largestBytes"]]), json!([Bytes::gib(18), Bytes::gib(9)]));
}

#[test]
fn of_many_nodes_one_screen_shows_those_in_trouble() {
    let names = Vec::from_iter((0..500).map(|node| format!("node-{node}")));
    let mut state = state(&Vec::from_iter(names.iter().map(|name| (name.as_str(), &[10][..]))), &[]);
    pools(&mut state).nth(400).unwrap().free_bytes = 1 << 30;
    pools(&mut state).nth(498).unwrap().health = v1::Health::MissingDisk.into();
    let text = words(&Capacity::new(&state, &View::default()).unwrap());
    let nodes = Vec::from_iter(text.split(' ').filter(|word| word.starts_with("node-")));
    assert_eq!((nodes.len(), &nodes[..2]), (30, &["node-498", "node-400"][..]));
}
