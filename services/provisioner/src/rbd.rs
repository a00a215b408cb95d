//! Volumes of the RBD driver. Each is a NetworkVolume, whose image the provisioner itself makes in Ceph.

pub mod actions;
pub mod lifecycle;
pub mod objects;
pub mod snapshots;

use self::lifecycle::{Facts, Step};
use crate::decision::Decision;

pub fn decide(facts: &Facts, is_on: bool) -> Decision {
    let off = "the RBD driver is off: the provisioner was started without --ceph-config";
    match facts.next_step() {
        _ if !is_on => facts.claim.clone().map_or(Decision::Idle, |claim| Decision::Explain(claim, off.into())),
        None => Decision::Idle,
        Some(Step::Explain(claim, note)) if claim.source.is_some() => Decision::NoSource(claim.clone(), note),
        Some(Step::Explain(claim, note)) if facts.objection.is_some() => Decision::NoRoom(claim.clone(), note),
        Some(Step::Explain(claim, note)) => Decision::Explain(claim.clone(), note),
        Some(_) => Decision::Advance,
    }
}
