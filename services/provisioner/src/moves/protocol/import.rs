//! The steps of an import. Berth cannot seal another driver's volume, so it takes the PV away instead: no pod starts while
//! its claim is Lost. Nothing on the disk changes before the commit, and until then the old PV can be put back.

use berth_crds::{Intent, LocalVolume, MovePhase, Phase, Role, Transfer, TransferStage};
use berth_model::Bytes;
use k8s_openapi::api::core::v1::PersistentVolume;

use super::{Member, Move, Write, change, order, target, unlock};
use crate::{
    moves::import::origin,
    pv::{imported, manifest_of},
};

const RETAIN: &str = "Retain";

impl Move<'_> {
    pub(super) fn import(&self) -> Option<Write> {
        let member = self.facts.members.first()?;
        match (self.status.phase, self.import_trouble(member)) {
            (MovePhase::Committed, _) => self.take_over(member),
            (MovePhase::Returning, _) => self.give_back(member),
            (_, Some(why)) => self.enter(MovePhase::Returning, why, |_| {}),
            (MovePhase::Holding, None) => self.seek(member),
            (MovePhase::Stopping, None) => self.withdraw_pv(member).or_else(|| self.stop_pods()),
            // GitOps or a restore has put it back, and a pod may have started since.
            (_, None) if member.pv.is_some() => {
                self.enter(MovePhase::Returning, "the PersistentVolume was created again", |_| {})
            }
            (_, None) => self.await_disuse(member.target.as_ref()?),
        }
    }

    fn import_trouble(&self, member: &Member) -> Option<String> {
        let is_holding = self.status.phase == MovePhase::Holding;
        if self.facts.object.metadata.deletion_timestamp.is_some() {
            Some("the import was cancelled".into())
        } else if member.claim.as_ref().is_none_or(|claim| claim.metadata.deletion_timestamp.is_some()) {
            Some("the claim is being deleted".into())
        } else if member.pv.as_ref().map_or(is_holding, |pv| {
            member.old_pv().is_none() || (is_holding && pv.metadata.deletion_timestamp.is_some())
        }) {
            Some("the PersistentVolume has been deleted or replaced".into())
        } else if member.target.as_ref().map_or(!is_holding, |it| it.spec.intent != Intent::Create || it.is_deleting())
        {
            Some("its LocalVolume has been deleted".into())
        } else {
            None
        }
    }

    /// Asks the agent about one pool after another.
    fn seek(&self, member: &Member) -> Option<Write> {
        let Some(probe) = &member.target else {
            let mut probe = target(&member.plan, self.uid.clone(), false);
            let orders = Transfer::new(self.uid.clone(), Role::Import, member.is_block());
            // The volume has its room already, but a size cannot be zero.
            probe.spec.bytes = Bytes::new(1);
            probe.spec.transfer = Some(Transfer { origin: member.plan.origin.clone(), ..orders });
            return Some(Write::CreateVolume(probe.into()));
        };
        if matches!(probe.phase(), Phase::Refused | Phase::Lost) {
            return match self.facts.members.len() {
                1 => self.enter(MovePhase::Returning, probe.message(), |_| {}),
                _ => self.enter(MovePhase::Holding, probe.message(), |status| _ = status.volumes.remove(0)),
            };
        }
        let Some(bytes) = probe.status.as_ref().and_then(|status| status.bytes) else {
            return self.await_agents("looking for the volume");
        };
        if let Some(why) = self.unreplaced().or(self.facts.eviction_refusal.clone()) {
            return self.wait(format!("waiting to stop the pods: {why}"));
        }
        self.enter(MovePhase::Stopping, "withdrawing the PersistentVolume", |status| {
            status.volumes.truncate(1);
            let plan = &mut status.volumes[0];
            // A logical volume keeps its size. A directory gets at least what its claim was promised.
            plan.bytes = if plan.layout.is_some() { plan.bytes.max(bytes) } else { bytes };
            plan.replacement = member.pv.as_ref().map(|pv| manifest_of(pv).to_string());
        })
    }

    /// It is retained first, or its driver would take the deletion for an order to erase.
    fn withdraw_pv(&self, member: &Member) -> Option<Write> {
        let pv = Box::new(member.old_pv()?.clone());
        Some(match pv.metadata.deletion_timestamp {
            _ if policy(&pv) != RETAIN => Write::SetReclaimPolicy(pv, RETAIN.into()),
            Some(_) => Write::ReleasePv(pv),
            None => Write::DeletePv(pv),
        })
    }

    fn await_disuse(&self, probe: &LocalVolume) -> Option<Write> {
        if self.orders(probe)?.stage != TransferStage::Final {
            Some(order(probe, |orders| orders.stage = TransferStage::Final))
        } else if probe.reason() == LocalVolume::UNUSED {
            self.enter(MovePhase::Committed, "taking the volume over", |_| {})
        } else {
            self.await_agents(&format!("waiting for the volume to be unused. {}", probe.message()))
        }
    }

    fn take_over(&self, member: &Member) -> Option<Write> {
        let volume = member.target.as_ref().filter(|volume| volume.spec.intent != Intent::Erase);
        let Some(old) = member.saved_pv() else {
            return volume.filter(|volume| self.orders(volume).is_some()).map(unlock).or_else(|| self.go_forward());
        };
        match volume {
            _ if member.old_pv().is_some() => self.withdraw_pv(member),
            Some(volume) if volume.spec.intent == Intent::Create => {
                Some(change(volume, |it| (it.spec.intent, it.spec.bytes) = (Intent::Keep, member.plan.bytes)))
            }
            Some(volume) if volume.phase() != Phase::Ready => {
                self.wait(format!("waiting for the agent to take the volume over. {}", volume.message()))
            }
            Some(_) if member.pv.is_none() => {
                let class = self.facts.object.spec.class.as_deref()?;
                Some(Write::CreatePv(imported(&old, &member.plan, class).to_string()))
            }
            // Its PV has come and been reclaimed, unless the claim still waits for it.
            None if member.claim.is_some() && member.pv.is_none() => self.wait("its LocalVolume has been deleted"),
            _ => self.enter(MovePhase::Committed, &self.status.message, |it| it.volumes[0].replacement = None),
        }
    }

    fn give_back(&self, member: &Member) -> Option<Write> {
        let Some(saved) = member.saved_pv() else { return self.go_back() };
        match (member.old_pv(), &member.pv) {
            (Some(pv), _) if pv.metadata.deletion_timestamp.is_some() => self.withdraw_pv(member),
            (Some(pv), _) if policy(pv) != policy(&saved) => {
                Some(Write::SetReclaimPolicy(pv.clone().into(), policy(&saved).into()))
            }
            (_, None) => member.plan.replacement.clone().map(Write::CreatePv),
            _ => member
                .lost_claim()
                .map(|claim| Write::PointClaim(claim.clone().into(), member.plan.node.clone()))
                .or_else(|| {
                    self.enter(MovePhase::Returning, &self.status.message, |it| it.volumes[0].replacement = None)
                }),
        }
    }
}

impl Member {
    fn old_pv(&self) -> Option<&PersistentVolume> {
        self.pv.as_ref().filter(|pv| origin(pv) == self.plan.origin.as_deref())
    }

    fn saved_pv(&self) -> Option<PersistentVolume> {
        serde_json::from_str(self.plan.replacement.as_ref()?).ok()
    }
}

fn policy(pv: &PersistentVolume) -> &str {
    pv.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or(RETAIN)
}
