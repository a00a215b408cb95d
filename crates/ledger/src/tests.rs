mod bench;
mod drivers;
mod locality;
mod priority;
mod queries;
mod rules;
mod simulation;
mod stand_ins;
mod starvation;
mod trouble;
mod what_if;
mod world;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_model::*;

use crate::*;

fn class_name(driver: Driver) -> &'static str {
    match driver {
        Driver::Local => "local",
        Driver::OpenEbsLvm => "lvm",
        _ => "p0",
    }
}

fn class(driver: Driver) -> Class {
    class_with(driver, &[])
}

fn class_with(driver: Driver, parameters: &[(&str, &str)]) -> Class {
    let map = |pairs: &[(&str, &str)]| pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let (name, parameters, annotations) = (class_name(driver), &map(parameters), &map(&[(keys::MANAGED, "true")]));
    let source = ClassSource { name, uid: name, provisioner: driver.name(), parameters, annotations };
    Class::parse(source).unwrap().unwrap()
}

fn pool(driver: Driver, name: &str, size: u64, free: u64) -> Pool {
    Pool::new(name.into(), name.into(), driver, PoolKind::Thick, Bytes::gib(size), Bytes::gib(free))
}

fn at(name: &str) -> ObjectRef {
    ObjectRef::new("ns", name)
}

fn claim(name: &str, driver: Driver, size: u64) -> Claim {
    Claim {
        uid: name.into(),
        resource_version: "0".into(),
        class: Some(class_name(driver).into()),
        request: Bytes::gib(size),
        modes: AccessModes::default(),
        selector: None,
        source: None,
        has_attributes_class: false,
        selected_node: None,
        delegated: true,
        pinned: false,
        stands_for: None,
        reserved_node: None,
        plan: None,
        volume: None,
        lost: false,
        deleting: false,
        owner: None,
    }
}

fn volume(claim: &str, driver: Driver, node: &str, pool: &str, size: u64) -> Pv {
    let pool = match driver {
        Driver::Local => Some(PoolKey::Id(pool.into())),
        Driver::OpenEbsLvm => Some(PoolKey::Group(driver, pool.into())),
        _ => None,
    };
    Pv {
        handle: None,
        bytes: Bytes::gib(size),
        class: Some(class_name(driver).into()),
        claim: Some(ClaimLink { at: at(claim), uid: claim.into() }),
        released: false,
        retained: false,
        age: Duration::ZERO,
        location: pool.map(|pool| Location { node: node.into(), pool }),
        replicated: None,
        available: None,
    }
}

fn volume_name(claim: &str) -> VolumeName {
    VolumeName::for_claim(&claim.into())
}

fn pv_name(claim: &str) -> PvName {
    volume_name(claim).pv()
}

fn pod(name: &str, claims: impl IntoIterator<Item = String>) -> Pod {
    Pod {
        uid: name.into(),
        at: at(name),
        claims: claims.into_iter().map(|claim| PodClaim { at: at(&claim), ephemeral: false }).collect(),
        priority: 0,
        node_rule: NodeRule::default(),
        preferences: Default::default(),
        is_replica: false,
        is_one_off: false,
        in_gang: false,
        local_only: false,
        ignores_locality: false,
        nominated_node: None,
        last_failure: None,
    }
}
