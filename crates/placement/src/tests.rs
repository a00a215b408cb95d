use std::collections::BTreeMap;

use berth_model::*;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::*;

fn class(driver: Driver, parameters: &[(&str, &str)]) -> Class {
    let parameters = &parameters.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let annotations = &BTreeMap::new();
    let source = ClassSource { name: "c", uid: "u", provisioner: driver.name(), parameters, annotations };
    Class::parse(source).unwrap().unwrap()
}

fn pool(driver: Driver, name: &str, free: u64) -> Pool {
    let kind = if name.contains('/') { PoolKind::Thin } else { PoolKind::Thick };
    Pool::new(name.into(), name.into(), driver, kind, Bytes::gib(free), Bytes::gib(free))
}

fn pools(driver: Driver, frees: &[u64]) -> Vec<Pool> {
    frees.iter().enumerate().map(|(index, free)| pool(driver, &format!("vg{index}"), *free)).collect()
}

fn verdict(pools: &[Pool], sizes: &[u64]) -> Result<(), Reason> {
    let class = class(pools[0].driver, &[]);
    let item = |size: &u64| Item::new(&class, Bytes::gib(*size), (0..pools.len()).collect());
    fits(&Bins::of(pools), &sizes.iter().map(item).collect::<Vec<_>>(), &[]).map_err(|refusal| refusal.reason)
}

#[test]
fn free_space_does_not_add_up_across_pools() {
    assert_eq!(verdict(&pools(Driver::Local, &[10, 10]), &[15]), Err(Reason::Fragmented));
    assert_eq!(verdict(&pools(Driver::OpenEbsLvm, &[10, 10]), &[6, 6, 6]), Err(Reason::Fragmented));
}

/// kubernetes/kubernetes#111755
#[test]
fn claims_that_each_fit_alone_are_refused_together() {
    let class = class(Driver::Local, &[]);
    let item = Item::new(&class, Bytes::gib(60), PoolSet::only(0));
    let refusal = pack(&Bins::of(&pools(Driver::Local, &[100])), &[item; 2], &[]).unwrap_err();
    assert_eq!(refusal.to_string(), "not enough room: 120Gi needed, 100Gi free");
}

#[test]
fn berth_packs_what_a_driver_that_chooses_could_miss() {
    assert_eq!(verdict(&pools(Driver::Local, &[10, 6]), &[6, 5, 5]), Ok(()));
    assert_eq!(verdict(&pools(Driver::OpenEbsLvm, &[10, 6]), &[6, 5, 5]), Err(Reason::DriverChoice));
    assert_eq!(verdict(&pools(Driver::OpenEbsLvm, &[10, 20]), &[8, 15]), Ok(()));
}

#[test]
fn a_closed_pool_says_why() {
    let with = |change: fn(&mut Pool)| {
        let mut pools = pools(Driver::Local, &[10]);
        change(&mut pools[0]);
        verdict(&pools, &[5]).unwrap_err()
    };
    assert_eq!(with(|pool| pool.cordoned = true), Reason::Cordoned);
    assert_eq!(with(|pool| pool.reserve = Bytes::gib(6)), Reason::NoRoom);
    assert_eq!(with(|pool| pool.health = Health::MissingDisk), Reason::Unhealthy(Health::MissingDisk));
    assert_eq!(with(|pool| pool.volume_limit = Some(VolumeLimit { max: 2, used: 2 })), Reason::VolumeLimit);
}

#[test]
fn a_node_is_refused_if_its_driver_would_pick_a_cordoned_pool() {
    let mut pools = pools(Driver::OpenEbsLvm, &[10, 100]);
    pools[0].cordoned = true;
    assert_eq!(verdict(&pools, &[5]), Err(Reason::DriverChoice));
    assert_eq!(verdict(&pools, &[11]), Ok(()));
}

#[test]
fn many_volumes_on_many_like_pools_stay_within_the_search_limit() {
    for driver in [Driver::Local, Driver::OpenEbsLvm] {
        assert_eq!(verdict(&pools(driver, &[100; 16]), &[25; 64]), Ok(()));
    }
    assert_eq!(verdict(&pools(Driver::Local, &[100; 16]), &[30; 49]), Err(Reason::Fragmented));
}

#[test]
fn a_search_that_is_too_long_refuses() {
    let frees: Vec<u64> = (0..12).map(|pool| 201 + 2 * pool).collect();
    let mut sizes: Vec<u64> = (0..39).map(|volume| 26 + 2 * volume).collect();
    sizes.push(frees.iter().sum::<u64>() - sizes.iter().sum::<u64>() - 2);
    assert_eq!(verdict(&pools(Driver::Local, &frees), &sizes), Err(Reason::SearchLimit));
}

#[test]
fn an_openebs_thin_class_gets_the_pool_that_the_driver_would_use() {
    let thin = class(Driver::OpenEbsLvm, &[("vgpattern", "^vg"), ("thinProvision", "yes")]);
    let served = |pools: &[(&str, u64)]| {
        let pools = pools.iter().map(|(name, free)| pool(Driver::OpenEbsLvm, name, *free)).collect();
        let ranking = rank(
            &NodeReport { node: "a".into(), version: Version::default(), facts: NodeFacts::default(), pools },
            [&thin],
        );
        class_capacity(&ranking, &thin.uid).map(|capacity| capacity.total)
    };
    assert_eq!(served(&[("vg0", 0), ("vg0/vg0_thinpool", 30), ("vg1", 50)]), Some(Bytes::gib(30)));
    assert_eq!(served(&[("os", 1), ("vg0", 70), ("vg1", 50)]), Some(Bytes::gib(50)));
    assert_eq!(served(&[("os", 1)]), None);
}

/// Small pools with every kind of restriction. Sizes are plain bytes, to make ties and near misses common.
fn any_pools() -> impl Strategy<Value = Vec<Pool>> {
    let odds = |chance| prop::bool::weighted(chance);
    let pool = (0..40u64, 1..4u64, odds(0.1), odds(0.1), odds(0.2), odds(0.2), odds(0.25));
    (prop::collection::vec(pool, 1..5), 0..50u64).prop_map(|(pools, shared)| {
        let build =
            |(free, granularity, cordoned, sick, reserve, limited, shares): (u64, u64, _, bool, bool, bool, bool)| {
                Pool {
                    free: Bytes::new(free),
                    granularity: Bytes::new(granularity),
                    cordoned,
                    largest_volume: (free % 7 == 0).then_some(Bytes::new(9)),
                    health: if sick { Health::MissingDisk } else { Health::Healthy },
                    reserve: Bytes::new(if reserve { 5 } else { 0 }),
                    volume_limit: limited.then_some(VolumeLimit { max: 3, used: 1 }),
                    shared: shares.then(|| SharedSpace { id: "fs".into(), free: Bytes::new(shared) }),
                    ..self::pool(Driver::Local, "p", 1)
                }
            };
        pools.into_iter().map(build).collect()
    })
}

fn any_case(chooser: Chooser) -> impl Strategy<Value = (Vec<Pool>, Vec<Item>)> {
    (any_pools(), prop::collection::vec((1..16u64, prop_oneof![Just(15u8), 1..16u8]), 1..6)).prop_map(
        move |(pools, items)| {
            let item = |(bytes, mask): (u64, u8)| Item {
                as_directory: Bytes::new(bytes),
                bytes: Bytes::new(bytes),
                pools: (0..pools.len()).filter(|pool| mask >> pool & 1 == 1).collect(),
                chooser,
            };
            let items = items.into_iter().map(item).collect();
            (pools, items)
        },
    )
}

/// The bytes that these placements leave free in a pool, negative if they overfill it or its shared space.
fn left(pools: &[Pool], placed: &[(usize, Item)], pool: usize) -> i64 {
    let size = |(pool, item): &(usize, Item)| item.bytes.round_up_to(pools[*pool].granularity).as_i64();
    let own = pools[pool].free.as_i64() - placed.iter().filter(|(other, _)| *other == pool).map(size).sum::<i64>();
    let sharing: i64 = placed.iter().filter(|(other, _)| pools[*other].shared.is_some()).map(size).sum();
    pools[pool].shared.as_ref().map_or(own, |space| own.min(space.free.as_i64() - sharing))
}

/// Whether the last placement can physically be made, and whether the admin allows it too.
fn last_is_possible(pools: &[Pool], placed: &[(usize, Item)]) -> (bool, bool) {
    let (pool, item) = placed[placed.len() - 1];
    let count = placed.iter().filter(|(other, _)| *other == pool).count() as u32;
    let possible = item.pools.contains(pool)
        && pools[pool].health == Health::Healthy
        && pools[pool].largest_volume.is_none_or(|largest| item.bytes.round_up_to(pools[pool].granularity) <= largest)
        && pools[pool].volume_limit.is_none_or(|limit| limit.used + count <= limit.max)
        && left(pools, placed, pool) >= 0;
    (possible, possible && !pools[pool].cordoned && left(pools, placed, pool) >= pools[pool].reserve.as_i64())
}

fn is_valid(pools: &[Pool], placed: &[(usize, Item)]) -> bool {
    (0..placed.len()).all(|last| {
        let mut reordered = placed.to_vec();
        reordered.swap(last, placed.len() - 1);
        last_is_possible(pools, &reordered).1
    })
}

fn some_packing(pools: &[Pool], placed: &[(usize, Item)], items: &[Item]) -> bool {
    let Some((item, rest)) = items.split_first() else { return is_valid(pools, placed) };
    (0..pools.len()).any(|pool| some_packing(pools, &[placed, &[(pool, *item)]].concat(), rest))
}

fn every_order(pools: &[Pool], placed: &[(usize, Item)], items: &[Item]) -> bool {
    (0..items.len()).all(|next| {
        let mut rest = items.to_vec();
        let item = rest.remove(next);
        let then = |pool| [placed, &[(pool, item)]].concat();
        let possible: Vec<usize> = (0..pools.len()).filter(|pool| last_is_possible(pools, &then(*pool)).0).collect();
        let least = possible.iter().map(|pool| left(pools, placed, *pool)).min();
        let mut picks = possible
            .into_iter()
            .filter(|pool| item.chooser == Chooser::Any || Some(left(pools, placed, *pool)) == least);
        least.is_some()
            && picks.all(|pool| last_is_possible(pools, &then(pool)).1 && every_order(pools, &then(pool), &rest))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn packing_agrees_with_brute_force((pools, items) in any_case(Chooser::Berth(Policy::Spread))) {
        let packed = pack(&Bins::of(&pools), &items, &[]);
        prop_assert_eq!(packed.is_ok(), some_packing(&pools, &[], &items));
        if let Ok(chosen) = packed {
            prop_assert!(is_valid(&pools, &chosen.into_iter().zip(items).collect::<Vec<_>>()));
        }
    }

    #[test]
    fn a_choosing_driver_agrees_with_playing_every_order((pools, items) in prop_oneof![any_case(Chooser::LeastFree), any_case(Chooser::Any)]) {
        prop_assert_eq!(fits(&Bins::of(&pools), &items, &[]).is_ok(), every_order(&pools, &[], &items));
    }

    #[test]
    fn headroom_never_covers_what_does_not_fit((pools, items) in any_case(Chooser::Any), split in 0..5usize) {
        let (bins, (promised, new)) = (Bins::of(&pools), items.split_at(split.min(items.len() - 1)));
        let classes: Vec<PoolSet> = items.iter().map(|item| item.pools).collect();
        let total = new.iter().map(|item| item.bytes).sum();
        if new.iter().all(|item| headroom(&bins, item.pools, &classes, promised).covers(total, new.len() as u32)) {
            prop_assert_eq!(fits(&bins, new, promised), Ok(()));
        }
    }
}
