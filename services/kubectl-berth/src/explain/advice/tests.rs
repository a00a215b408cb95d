use std::{collections::BTreeMap, sync::Arc};

use berth_model::{
    AccessModes, Claim, Class, ClassEntry, ClassSource, Driver, NodeReport, ObjectRef, PodClaim, PoolKind, SharedSpace,
    Version, VolumeLimit,
};
use berth_placement::rank;

use super::*;

/// Sizes are in MiB.
#[derive(Clone, Debug)]
struct World {
    driver: Driver,
    nodes: Vec<(&'static str, Vec<Pool>)>,
    claims: Vec<u64>,
    /// Other claims that have been given the first node.
    holds: Vec<u64>,
}

impl World {
    fn new(driver: Driver, nodes: &[(&'static str, &[u64])], claims: &[u64]) -> Self {
        let pool = |(index, free): (usize, &u64)| {
            let (name, free) = (format!("p{index}"), Bytes::mib(*free));
            Pool::new(name.as_str().into(), name.as_str().into(), driver, PoolKind::Thick, free, free)
        };
        let nodes = nodes.iter().map(|(name, pools)| (*name, pools.iter().enumerate().map(pool).collect()));
        Self { driver, nodes: nodes.collect(), claims: claims.into(), holds: Vec::new() }
    }

    fn with(mut self, change: impl Fn(&mut Pool)) -> Self {
        self.nodes.iter_mut().flat_map(|(_, pools)| pools).for_each(change);
        self
    }

    fn build(&self) -> (Ledger, Vec<NodeRanking>, Pod) {
        let (mut ledger, now, none) = (Ledger::default(), Instant::now(), BTreeMap::new());
        let any_group = BTreeMap::from_iter((self.driver != Driver::Local).then(|| ("vgpattern".into(), "p.".into())));
        let provisioner = self.driver.name();
        let source = ClassSource { name: "c", uid: "c", provisioner, parameters: &any_group, annotations: &none };
        let class = Arc::new(Class::parse(source).unwrap().unwrap());
        ledger.set_class("c".into(), Some(ClassEntry::Known(class.clone())));
        let rankings = Vec::from_iter(self.nodes.iter().map(|(node, pools)| {
            let (version, facts) = (Version { epoch: 1, sequence: 1 }, Default::default());
            rank(&NodeReport { node: (*node).into(), version, facts, pools: pools.clone() }, [&*class])
        }));
        rankings.iter().for_each(|ranking| ledger.put_ranking(ranking.clone(), now));
        let mut claim = |name: String, size: u64, node: Option<&str>| {
            let at = ObjectRef::new("ns", &name);
            let claim = Claim {
                uid: name.into(),
                resource_version: "1".into(),
                class: Some("c".into()),
                request: Bytes::mib(size),
                modes: AccessModes::default(),
                selector: None,
                source: None,
                has_attributes_class: false,
                delegated: true,
                pinned: false,
                stands_for: None,
                reserved_node: None,
                selected_node: node.map(Into::into),
                plan: None,
                volume: None,
                lost: false,
                deleting: false,
                owner: None,
            };
            ledger.set_claim(at.clone(), Some(claim), now);
            PodClaim { at, ephemeral: false }
        };
        for (index, size) in self.holds.iter().enumerate() {
            claim(format!("h{index}"), *size, Some(self.nodes[0].0));
        }
        let pod = Pod {
            uid: "pod".into(),
            at: ObjectRef::new("ns", "pod"),
            claims: self
                .claims
                .iter()
                .enumerate()
                .map(|(index, size)| claim(format!("c{index}"), *size, None))
                .collect(),
            priority: 0,
            node_rule: Default::default(),
            preferences: Default::default(),
            is_replica: false,
            is_one_off: false,
            in_gang: false,
            local_only: false,
            ignores_locality: false,
            nominated_node: None,
            last_failure: None,
        };
        ledger.caches_synced();
        ledger.rankings_complete();
        (ledger, rankings, pod)
    }

    fn remedies(&self) -> Vec<Remedy> {
        let (mut ledger, rankings, pod) = self.build();
        let nodes = Vec::from_iter(self.nodes.iter().map(|(name, _)| *name));
        remedies(&mut ledger, &rankings, &pod, &nodes, Instant::now())
    }

    fn advice(&self) -> Vec<String> {
        let words = |remedy: Remedy| Vec::from_iter(remedy.changes.iter().map(Change::to_string)).join(" + ");
        self.remedies().into_iter().map(words).collect()
    }

    /// Asks a ledger that has known no other world.
    fn fits_after(&self, node: &str, changes: &[Change]) -> bool {
        let mut world = self.clone();
        world.nodes.retain(|(name, _)| *name == node);
        for change in changes {
            match change {
                Change::Shrink { claim, to_bytes, .. } => {
                    world.claims[claim.name[1..].parse::<usize>().unwrap()] = steps_in(*to_bytes);
                }
                Change::AddRoom { pool: at, bytes } => {
                    let pool = world.nodes[0].1.iter_mut().find(|pool| pool.id == at.id).unwrap();
                    (pool.size, pool.free) = (pool.size + *bytes, pool.free + *bytes);
                }
                other => panic!("{other} was not expected"),
            }
        }
        let (mut ledger, _, pod) = world.build();
        ledger.verdict_if(&pod, node, &Supposition::default(), Instant::now()) == Ok(NodeVerdict::Fits)
    }
}

#[test]
fn the_nearest_node_is_advised_wherever_it_stands() {
    let world = World::new(Driver::Local, &[("a", &[50]), ("b", &[128]), ("c", &[100])], &[48, 96]);
    assert_eq!(world.advice(), ["recreate claim c1 with 80Mi instead of 96Mi", "free or add 16Mi in pool p0 on b"]);
}

#[test]
fn room_in_pieces_and_rounding_are_allowed_for() {
    let world = World::new(Driver::Local, &[("a", &[100, 104])], &[150]).with(|pool| pool.granularity = Bytes::mib(4));
    assert_eq!(world.advice(), ["recreate claim c0 with 104Mi instead of 150Mi", "free or add 48Mi in pool p1 on a"]);
    let world = World::new(Driver::OpenEbsLvm, &[("a", &[2500])], &[4096]);
    assert_eq!(world.advice()[0], "recreate claim c0 with 2Gi instead of 4Gi");
}

#[test]
fn claims_shrink_together_if_one_is_not_enough() {
    let advice = World::new(Driver::Local, &[("a", &[60])], &[200, 100]).advice();
    assert_eq!(
        advice[0],
        "recreate claim c0 with 40Mi instead of 200Mi + recreate claim c1 with 20Mi instead of 100Mi"
    );
}

#[test]
fn shared_space_grows_for_every_pool_in_it() {
    let shared = |pool: &mut Pool| pool.shared = Some(SharedSpace { id: "disk".into(), free: Bytes::mib(100) });
    let world = World::new(Driver::Local, &[("a", &[100, 100])], &[80, 80]).with(shared);
    assert_eq!(world.advice()[1], "free or add 60Mi in pool p0 on a");
}

#[test]
fn closed_pools_are_opened_no_further_than_needed() {
    let world = || World::new(Driver::Local, &[("a", &[10, 100])], &[40, 40]);
    let only = |change: fn(&mut Pool)| world().with(change).advice().join(" | ");
    assert_eq!(only(|pool| pool.cordoned = true), "uncordon pool p1 on a");
    assert_eq!(only(|pool| pool.health = Health::MissingDisk), "repair pool p1 on a (missing-disk)");
    let limit = only(|pool| pool.volume_limit = Some(VolumeLimit { max: 3, used: 3 }));
    assert_eq!(limit, "raise the limit of volumes in pool p1 on a by 2");
    let reserved = world().with(|pool| pool.reserve = Bytes::mib(30)).advice();
    assert_eq!(reserved[0], "lower the reserve of pool p1 on a from 30Mi to 20Mi");
    let small = World::new(Driver::Local, &[("a", &[30])], &[40]).with(|pool| pool.cordoned = true);
    assert_eq!(small.advice()[1], "uncordon pool p0 on a + free or add 10Mi in pool p0 on a");
}

#[test]
fn the_smallest_hold_that_is_enough_is_named() {
    let world = World { holds: vec![50, 5, 20], ..World::new(Driver::Local, &[("a", &[100])], &[40]) };
    assert_eq!(world.advice()[2], "delete claim ns/h2, which holds 20Mi");
}

#[test]
fn a_node_without_a_pool_gets_no_advice() {
    assert_eq!(World::new(Driver::Local, &[("a", &[])], &[40]).remedies(), []);
}

#[test]
fn with_any_claims_and_pools_the_advice_fits_and_a_step_less_does_not() {
    let (sizes, mut refused) = ([7, 30, 64], 0);
    for driver in [Driver::Local, Driver::OpenEbsLvm] {
        for digits in 0..sizes.len().pow(5) {
            let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|place| sizes[digits / sizes.len().pow(place) % sizes.len()]);
            let world = World::new(driver, &[("a", &[a + 5, b + 9])], &[c, d + 1, e + 2]);
            if world.fits_after("a", &[]) {
                continue;
            }
            refused += 1;
            let remedies = world.remedies();
            assert_eq!(remedies.len(), 2, "{world:?}");
            for Remedy { node, changes } in remedies {
                assert!(world.fits_after(&node, &changes), "{changes:?} in {world:?}");
                for position in 0..changes.len() {
                    let mut less = changes.clone();
                    let change = less.remove(position);
                    less.extend(change.with_extent(change.extent() - 1));
                    assert!(!world.fits_after(&node, &less), "{less:?} would do in {world:?}");
                }
            }
        }
    }
    assert!(refused > 200, "{refused}");
}
