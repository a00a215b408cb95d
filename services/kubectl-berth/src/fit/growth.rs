//! Claims that exist, and are to be made larger.

use anyhow::Result;
use berth_ledger::Growth;
use berth_model::{Bytes, ObjectRef, cost::NoGrowth, keys, parse_go_bool};
use berth_placement::Reason;
use kube::ResourceExt;

use super::admission::Admission;
use crate::trial::{ClaimOutcome, ClaimState, Placement, Refused, Task, Trial, set_request};

pub struct Grown {
    pub placement: Placement,
    /// Empty unless it fits.
    pools: Vec<Growth>,
}

/// `None` if the claim has that much already. Otherwise it holds its room, if there is any.
pub fn grow(trial: &mut Trial, admission: &mut Admission, at: &ObjectRef, wanted: Bytes) -> Result<Option<Grown>> {
    let (capture, outcome) = (&trial.capture, trial.outcome_of(at));
    let has = capture.volume_of(at).and_then(berth_k8s::pv::capacity);
    let Some(before) = capture.claims.get(at).filter(|_| wanted > has.unwrap_or(outcome.bytes)).cloned() else {
        return Ok(None);
    };
    let mut claim = (*before).clone();
    set_request(&mut claim, wanted);
    let class = capture.class_of(at);
    let may_move = class.and_then(|class| parse_go_bool(class.annotations().get(keys::MOVE_TO_GROW)?)) == Some(true);
    let refusal = match class {
        _ if has.is_none() => Some(Placement::refused(format!("claim {} cannot grow until it is bound", at.name))),
        Some(class) if class.allow_volume_expansion == Some(true) => admission.admit_claim(&claim, Some(&before))?,
        _ => Some(Placement::refused(format!("the class of claim {} does not have allowVolumeExpansion", at.name))),
    };
    let mut pools = trial.capture.ledger.growth_to(at, wanted, trial.capture.now);
    let mut placement = refusal
        .unwrap_or_else(|| Placement { refusals: pools.iter().filter_map(refusal_of).collect(), ..<_>::default() });
    if placement.refusals.is_empty() {
        trial.capture.put_claim(claim);
        placement.node = pools.first().map(|growth| growth.node.clone());
        placement.doubts.extend(pools.is_empty().then(|| "Berth does not know the room in its volume's pool".into()));
    } else if may_move && placement.refusals.iter().all(Refused::is_for_room) {
        placement.doubts.push("its class lets the volume move to a pool where it can grow".into());
    }
    let pool = pools.first().map(|growth| growth.pool.name.clone());
    placement.claims = vec![ClaimOutcome { bytes: wanted, state: ClaimState::Growing, pool, ..outcome }];
    pools.retain(|_| placement.refusals.is_empty());
    Ok(Some(Grown { placement, pools }))
}

fn refusal_of(Growth { node, pool, extra, outcome }: &Growth) -> Option<Refused> {
    let (reason, free) = match outcome.err()? {
        NoGrowth::NoRoom { room } => (Reason::NoRoom, Some(room)),
        NoGrowth::Unhealthy(health) => (Reason::Unhealthy(health), None),
    };
    let message = format!("it cannot grow in pool {}: {reason}", pool.name);
    Some(Refused { reason: reason.code(), message, nodes: vec![node.clone()], needed: free.map(|_| *extra), free })
}

impl Grown {
    /// The tasks are placed after it. If they were applied first, they could take its room.
    pub fn doubt_beside(&mut self, trial: &Trial, tasks: &[Task]) {
        let needs = Vec::from_iter(tasks.iter().flat_map(|task| trial.new_needs(task)));
        let is_at_risk = |growth: &Growth| {
            let rivals = needs.iter().filter(|need| {
                trial
                    .capture
                    .ledger
                    .pools_for(growth.node.as_str(), need)
                    .iter()
                    .any(|(_, pool)| pool.id == growth.pool.id)
            });
            growth.outcome.is_ok_and(|left| rivals.map(|need| need.bytes).sum::<Bytes>() > left)
        };
        if self.pools.iter().any(is_at_risk) {
            self.placement.doubts.push("the new claims can take its room, unless it grows first".into());
        }
    }
}
