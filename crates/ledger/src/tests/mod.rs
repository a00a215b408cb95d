mod rules;
mod simulation;
mod world;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_model::*;

use crate::*;

fn class_name(driver: Driver) -> &'static str {
    if driver == Driver::Local { "local" } else { "lvm" }
}

fn class(driver: Driver) -> Class {
    let (name, none) = (class_name(driver), &BTreeMap::new());
    let source = ClassSource { name, uid: name, provisioner: driver.name(), parameters: none, annotations: none };
    Class::parse(source).unwrap().unwrap()
}

fn add_classes(ledger: &mut Ledger) {
    for driver in [Driver::Local, Driver::OpenEbsLvm] {
        ledger.set_class(class_name(driver).into(), Some(ClassEntry::Known(Arc::new(class(driver)))));
    }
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
        is_copy: false,
        selected_node: None,
        plan: None,
        volume: None,
        lost: false,
        deleting: false,
        owner: None,
    }
}

fn volume(claim: &str, driver: Driver, node: &str, pool: &str, size: u64) -> Volume {
    let pool = if driver == Driver::Local { PoolKey::Id(pool.into()) } else { PoolKey::Group(pool.into()) };
    Volume {
        bytes: Bytes::gib(size),
        class: Some(class_name(driver).into()),
        claim: Some(ClaimLink { at: at(claim), uid: claim.into() }),
        released: false,
        age: Duration::ZERO,
        home: Some(Home { driver, node: node.into(), pool }),
        available: None,
    }
}

fn volume_name(claim: &str) -> VolumeName {
    VolumeName::for_claim(&claim.into())
}

fn pod(name: &str, claims: impl IntoIterator<Item = String>) -> Pod {
    Pod {
        uid: name.into(),
        at: at(name),
        claims: claims.into_iter().map(|claim| PodClaim { at: at(&claim), ephemeral: false }).collect(),
        preferences: Default::default(),
        in_gang: false,
        nominated_node: None,
        last_failure: None,
    }
}
