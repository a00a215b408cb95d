//! Takes one move to its end. It reads every object afresh for each step, and trusts no watch.

use std::time::{Duration, Instant};

use berth_crds::{LocalVolume, MovePhase, MovedVolume, VolumeMove};
use berth_model::{NodeName, ObjectRef, keys};
use berth_runtime::{if_unchanged, is_overtaken, patch_unchanged, save_finalizers};
use futures::future::try_join_all;
use k8s_openapi::{
    api::core::v1::{PersistentVolume, Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Error, ResourceExt, Result,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    Limits,
    protocol::{self, Facts, Member, User, Write},
};
use crate::{actions::Actions, csi::ClusterHandle};

const PAUSE: Duration = Duration::from_millis(500);
/// The pods are down meanwhile.
const SHORT_PAUSE: Duration = Duration::from_millis(50);
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Driver {
    pub actions: Actions,
    pub cluster: ClusterHandle,
    pub limits: Limits,
    pub name: String,
    pub uid: Option<String>,
}

impl Driver {
    pub async fn run(self) {
        let mut seen = (None, Instant::now());
        loop {
            let pause = match timeout(STEP_TIMEOUT, self.step(&mut seen)).await {
                Ok(Ok(None)) => return,
                Ok(Ok(Some(pause))) => pause,
                Ok(Err(error)) if is_overtaken(&error) => SHORT_PAUSE,
                failed => {
                    let error = failed.map_or_else(
                        |error| error.to_string(),
                        |it| it.err().map(|it| it.to_string()).unwrap_or_default(),
                    );
                    warn!(volume_move = self.name, error, "will try again");
                    PAUSE * 4
                }
            };
            sleep(pause).await;
        }
    }

    /// Returns how long to pause, or `None` once the move is over. `seen` is its version, and since when.
    async fn step(&self, seen: &mut (Option<String>, Instant)) -> Result<Option<Duration>> {
        let object = self.actions.api::<VolumeMove>().get_opt(&self.name).await?;
        let Some(object) = object.filter(|it| it.uid() == self.uid && it.phase().is_under_way()) else {
            return Ok(None);
        };
        if seen.0 != object.resource_version() {
            *seen = (object.resource_version(), Instant::now());
        }
        let facts = self.read(object, seen.1.elapsed()).await?;
        let is_urgent = !matches!(facts.object.phase(), MovePhase::Holding | MovePhase::Copying)
            && facts.waited < Duration::from_secs(10);
        let Some(write) = protocol::next(&facts, &self.limits) else {
            return Ok(Some(if is_urgent || facts.waited < PAUSE { SHORT_PAUSE } else { PAUSE }));
        };
        // These two are repeated until another controller has acted.
        let pause =
            if matches!(write, Write::PointClaim(..) | Write::DeletePod(..)) { SHORT_PAUSE } else { Duration::ZERO };
        let entered = if let Write::Status(new) = &write {
            Some(new.clone()).filter(|it| it.phase() != facts.object.phase())
        } else {
            None
        };
        self.actions.write_for_move(write).await?;
        entered.inspect(|entered| self.actions.announce(entered));
        Ok(Some(pause))
    }

    async fn read(&self, object: VolumeMove, waited: Duration) -> Result<Facts> {
        let status = object.status.clone().unwrap_or_default();
        let members = try_join_all(status.volumes.iter().map(|plan| self.member(plan))).await?;
        let target = status.volumes.first().map(|plan| plan.node.clone()).unwrap_or_default();
        let is_converged =
            |source: &LocalVolume| source.status.iter().flat_map(|it| &it.transfer).any(|it| it.progress.converged);
        let nodes = match status.phase {
            MovePhase::Copying if members.iter().flat_map(|it| &it.source).all(is_converged) => vec![&status.source],
            MovePhase::Holding if object.spec.import => vec![&status.source],
            MovePhase::Stopping => vec![&status.source],
            MovePhase::Committed if target == status.source => vec![&target],
            MovePhase::Committed => vec![&status.source, &target],
            _ => Vec::new(),
        };
        // After the volumes, so that a pod that mounted one before it was sealed is listed.
        let pods = try_join_all(nodes.into_iter().map(|node| self.users(node, &status.volumes))).await?.concat();
        let mut eviction_refusal = None;
        let is_due =
            |pod: &&User| !pod.is_terminating && status.stopping.as_ref().is_none_or(|noted| noted.contains(&pod.uid));
        for pod in Vec::from_iter(pods.iter().filter(|_| status.phase != MovePhase::Committed).filter(is_due)) {
            match self.actions.evict(pod, true).await {
                Err(Error::Api(refusal)) if !matches!(refusal.code, 404 | 409) => {
                    eviction_refusal = Some(format!("pod {}: {}", pod.at, refusal.message))
                }
                outcome => outcome?,
            }
        }
        let has_rivals = status.phase == MovePhase::Holding && {
            let rivals =
                self.cluster.read(move |it| it.waiting_on(&target).any(|claim| !it.is_begun(&claim.volume_name())));
            rivals.await.unwrap_or(true)
        };
        Ok(Facts { object, members, pods, eviction_refusal, has_rivals, waited, now: Timestamp::now() })
    }

    async fn member(&self, plan: &MovedVolume) -> Result<Member> {
        let (volumes, pvs) = (self.actions.api::<LocalVolume>(), self.actions.api::<PersistentVolume>());
        let claim = async {
            let Some(claim) = &plan.claim else { return Ok(None) };
            let found = self.actions.claims(&claim.namespace).get_opt(&claim.name).await?;
            Ok(found.filter(|found| found.metadata.uid.as_deref() == Some(claim.uid.as_str())))
        };
        // First, so that a target that is missing has not merely been overtaken by it.
        let pv = pvs.get_opt(plan.persistent_volume.as_str()).await?;
        let (source, target, claim) =
            tokio::try_join!(volumes.get_opt(plan.from.as_str()), volumes.get_opt(plan.to.as_str()), claim)?;
        Ok(Member { plan: plan.clone(), source, target, pv, claim })
    }

    async fn users(&self, node: &NodeName, volumes: &[MovedVolume]) -> Result<Vec<User>> {
        let claims =
            Vec::from_iter(volumes.iter().flat_map(|it| &it.claim).map(|it| ObjectRef::new(&it.namespace, &it.name)));
        let Some(first) = claims.first() else { return Ok(Vec::new()) };
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = Api::<Pod>::namespaced(self.actions.client.clone(), &first.namespace).list(&on_node).await?;
        let uses = |pod: &&Pod| {
            !berth_k8s::pod::has_ended(pod) && berth_k8s::pod::claims(pod).iter().any(|it| claims.contains(&it.at))
        };
        let user = |pod: &Pod| User {
            at: berth_k8s::address(&pod.metadata),
            uid: pod.uid().unwrap_or_default(),
            node: node.clone(),
            has_controller: super::plan::workload(pod).is_some(),
            has_started: berth_k8s::pod::phase(pod) != Some("Pending"),
            is_ready: pod
                .status
                .iter()
                .flat_map(|it| &it.conditions)
                .flatten()
                .any(|it| it.type_ == "Ready" && it.status == "True"),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
        };
        Ok(pods.iter().filter(uses).map(user).collect())
    }
}

impl Actions {
    pub(super) async fn write_for_move(&self, write: Write) -> Result<()> {
        let (params, pvs) = (&PostParams::default(), self.api::<PersistentVolume>());
        match write {
            Write::Status(object) => {
                self.api::<VolumeMove>().replace_status(&object.name_any(), params, &*object).await.map(drop)
            }
            Write::CreateVolume(volume) => self.create_volume(*volume).await,
            Write::UpdateVolume(volume) => self.api().replace(&volume.name_any(), params, &*volume).await.map(drop),
            Write::Evict(pod) => self.evict(&pod, false).await,
            Write::DeletePv(pv) => {
                pvs.delete(&pv.name_any(), &if_unchanged(pv.uid(), pv.resource_version())).await.map(drop)
            }
            Write::SetReclaimPolicy(pv, policy) => {
                patch_unchanged(&pvs, &*pv, json!({"spec": {"persistentVolumeReclaimPolicy": policy}})).await.map(drop)
            }
            Write::ReleasePv(pv) => save_finalizers(&pvs, &*pv, &[]).await.map(drop),
            Write::CreatePv(manifest) => {
                pvs.create(params, &serde_json::from_str(&manifest).map_err(Error::SerdeError)?).await.map(drop)
            }
            Write::PointClaim(claim, node) => {
                let annotations = json!({keys::SELECTED_NODE: node, keys::WAKE: claim.resource_version()});
                let claims = self.claims(&claim.namespace().unwrap_or_default());
                patch_unchanged(&claims, &*claim, json!({"metadata": {"annotations": annotations}})).await.map(drop)
            }
            Write::DeletePod(User { at, uid, .. }, at_once) => {
                let params = if_unchanged(Some(uid), None);
                let params = if at_once { params.grace_period(0) } else { params };
                Api::<Pod>::namespaced(self.client.clone(), &at.namespace).delete(&at.name, &params).await.map(drop)
            }
        }
    }

    async fn evict(&self, User { at, uid, .. }: &User, dry_run: bool) -> Result<()> {
        let options = json!({"preconditions": {"uid": uid}});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": at.name}, "deleteOptions": options});
        let (pods, params) = (
            Api::<Pod>::namespaced(self.client.clone(), &at.namespace),
            PostParams { dry_run, ..PostParams::default() },
        );
        pods.create_subresource::<_, Value>("eviction", &at.name, &params, &eviction).await.map(drop)
    }

    /// Tells the claims' owners, who may not be allowed to see the move.
    pub(super) fn announce(&self, object: &VolumeMove) {
        let Some(status) = &object.status else { return };
        info!(volume_move = object.name_any(), phase = ?status.phase, detail = status.message, "new phase");
        for (plan, claim) in status.volumes.iter().filter_map(|plan| Some((plan, plan.claim.as_ref()?))) {
            let claim: k8s_openapi::api::core::v1::PersistentVolumeClaim =
                berth_k8s::stub(&claim.namespace, &claim.name, Some(claim.uid.as_str()));
            let way = format!("from node {} to pool {} on node {}", status.source, plan.pool, plan.node);
            match status.phase {
                MovePhase::Succeeded if object.spec.import => {
                    let note =
                        format!("Berth has the volume now, in pool {}. A ClaimLost warning is harmless", plan.pool);
                    self.events.normal(&claim, "Imported", note);
                }
                MovePhase::Holding if object.spec.import => {}
                MovePhase::Holding => self.events.normal(
                    &claim,
                    "Moving",
                    format!("the volume is being moved {way}. Its pods will be evicted once"),
                ),
                MovePhase::Succeeded => self.events.normal(
                    &claim,
                    "Moved",
                    format!("the volume has moved {way}. A ClaimLost warning in between is harmless"),
                ),
                MovePhase::Failed => self.events.warning(
                    &claim,
                    "MoveFailed",
                    format!("the volume stays on node {}: {}", status.source, status.message),
                ),
                _ => {}
            }
        }
    }
}
