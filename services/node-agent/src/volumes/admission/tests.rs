//! The gateway's ledger and the agent, given one pool and one claim, must agree to the byte.

use std::time::Instant;

use berth_crds::{Intent, LocalVolumeSpec};
use berth_ledger::{Answer, Ledger, NodeVerdict};
use berth_model::*;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{from_value, json};

use super::{admit, admit_growth};
use crate::backend::ScannedPool;

const MIB: u64 = 1 << 20;

#[derive(Debug)]
struct Case {
    free: u64,
    shared: Option<u64>,
    reserve: u64,
    granularity: u64,
    filesystem: &'static str,
    request: u64,
}

prop_compose! {
    fn any_case()(
        free in 0..900 * MIB,
        shared in prop::option::of(0..900 * MIB),
        reserve in prop_oneof![Just(0), 0..200 * MIB],
        granularity in prop::sample::select(&[MIB, 4 * MIB, 32 * MIB][..]),
        filesystem in prop::sample::select(&["ext4", "xfs", " XFS"][..]),
        request in 1..600 * MIB,
    ) -> Case {
        Case { free, shared, reserve, granularity, filesystem, request }
    }
}

/// The node as its agent scans it, and a ledger that has its report.
struct Node {
    scanned: ScannedPool,
    policy: berth_crds::NodeStorageSpec,
    pool: Pool,
    class: Class,
    ledger: Ledger,
    now: Instant,
}

impl Node {
    /// With `made`, the claim's volume is there already.
    fn new(case: &Case, made: Option<Bytes>) -> Self {
        let status: berth_crds::PoolStatus = from_value(json!({
            "name": "p", "id": "p", "kind": "thick", "location": "p", "health": "healthy", "sizeEnforced": true,
            "sizeBytes": 4096 * MIB, "freeBytes": case.free, "granularityBytes": case.granularity,
            "shared": case.shared.map(|free| json!({"id": "s", "freeBytes": free})),
            "volumes": Vec::from_iter(made.map(|bytes| json!({"name": "pvc-c", "bytes": bytes}))),
        }))
        .unwrap();
        let policy: berth_crds::NodeStorageSpec =
            from_value(json!({"pools": {"p": {"reserve": case.reserve.to_string()}}})).unwrap();
        let mut pool = status.to_pool().unwrap().unwrap();
        policy.apply_to(&mut pool);
        assert_eq!(pool.reserve.get(), case.reserve);
        let class = json!({
            "metadata": {"name": "local", "uid": "u"},
            "provisioner": Driver::Local.name(),
            "parameters": {keys::FS_TYPE: case.filesystem},
        });
        let class = berth_k8s::class::parse(&from_value(class).unwrap()).unwrap().unwrap();
        let (version, facts) = Default::default();
        let report = NodeReport { node: "a".into(), version, facts, pools: vec![pool.clone()] };
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.set_class("local".into(), Some(ClassEntry::Known(class.clone().into())));
        ledger.set_node(&"a".into(), Some(Labels::new()));
        ledger.put_ranking(berth_placement::rank(&report, [&class]), now);
        ledger.caches_synced();
        ledger.rankings_complete();
        Self { scanned: ScannedPool { status, volumes: Default::default() }, policy, pool, class, ledger, now }
    }

    fn set_claim(&mut self, request: u64, node: Option<&str>, pv: Option<&str>) {
        let claim = json!({
            "metadata": {"namespace": "ns", "name": "c", "uid": "c", "annotations": node.map(|node| json!({keys::SELECTED_NODE: node}))},
            "spec": {"storageClassName": "local", "volumeName": pv, "resources": {"requests": {"storage": request.to_string()}}},
        });
        let mut claim = berth_k8s::claim::read(&from_value(claim).unwrap(), &mut Default::default());
        claim.delegated = true;
        self.ledger.set_claim(ObjectRef::new("ns", "c"), Some(claim), self.now);
    }

    /// What the ledger has taken off the pool's free space.
    fn held(&mut self) -> Bytes {
        self.pool.usable() - self.ledger.pools(self.now)[0].free.unwrap()
    }
}

fn volume(bytes: Bytes) -> berth_crds::LocalVolume {
    let (node, pool_id, intent) = ("a".into(), "p".into(), Intent::Create);
    let spec = LocalVolumeSpec::new(node, pool_id, bytes, intent, None);
    berth_crds::LocalVolume::new("pvc-c", spec)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_gateways_hold_is_what_the_agent_takes(case in any_case()) {
        let mut node = Node::new(&case, None);
        node.set_claim(case.request, None, None);
        let pod = json!({"metadata": {"namespace": "ns"}, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}});
        let pod = from_value::<berth_k8s::PodObject>(pod).unwrap().into_pod();
        let Ok(Answer::Nodes { verdicts, .. }) = node.ledger.verdicts(&pod, &["a"], node.now) else { panic!() };
        // Only the driver's part, so that the agent must do the pool's part for itself.
        let asked = volume(node.class.volume_size(Bytes::new(case.request)));
        let taken = admit(&[&asked], &[&node.scanned], &node.policy);
        if verdicts == [NodeVerdict::Fits] {
            node.set_claim(case.request, Some("a"), None);
            let held = node.held();
            prop_assert_eq!(taken, Ok(vec![held]));
            let plan = node.ledger.pending_writes(node.now).plans.remove(0).plan;
            prop_assert_eq!(plan.volumes[0].bytes, held);
            prop_assert_eq!(cost::cost(Bytes::new(case.request), node.class.filesystem.as_deref(), &node.pool), held);
        } else {
            prop_assert!(taken.is_err(), "the gateway says {verdicts:?}");
        }
    }

    #[test]
    fn a_growth_is_held_exactly_if_the_agent_will_make_it(case in any_case()) {
        let has = Bytes::mib(32);
        let mut node = Node::new(&case, Some(has));
        let wanted = has + Bytes::new(case.request);
        node.set_claim(wanted.get(), Some("a"), Some("pvc-c"));
        let pv = Pv {
            handle: None,
            bytes: has,
            class: Some("local".into()),
            claim: Some(ClaimLink { at: ObjectRef::new("ns", "c"), uid: "c".into() }),
            released: false,
            retained: false,
            age: Default::default(),
            location: Some(Location { node: "a".into(), pool: PoolKey::Id("p".into()) }),
            replicated: None,
            available: None,
        };
        node.ledger.set_pv("pvc-c".into(), Some(pv), node.now);
        let grown = admit_growth(&volume(wanted), has, &[&node.scanned], &node.policy);
        prop_assert_eq!(node.held(), grown.unwrap_or(has) - has);
    }
}
