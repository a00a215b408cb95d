//! Where a claim's data is, and what is happening to it.

use anyhow::Result;
use berth_crds::{MovePhase, NodeStorage, VolumeMove};
use berth_k8s::pv;
use berth_ledger::Growth;
use berth_model::{Bytes, Driver, NodeName, ObjectRef, PoolKey, cost::NoGrowth};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    Present,
    advice::{Advice, Change, PoolAt, Step},
    explanation::Account,
};
use crate::trial::successor;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub claim: String,
    pub volume: String,
    pub bytes: Bytes,
    /// Those that have the data. It is empty for a volume that any node can reach over the network.
    pub nodes: Vec<String>,
    pub pool: Option<String>,
    /// Why its data cannot be found.
    pub lost: Option<String>,
}

impl Present<'_> {
    /// `None` until the claim has a volume.
    pub(super) fn volume(&self, at: &ObjectRef) -> Option<Volume> {
        let (capture, claim) = (&self.trial.capture, self.trial.capture.ledger.claim(at)?);
        let mut found = Volume {
            claim: at.name.to_string(),
            volume: claim.volume.as_ref()?.to_string(),
            bytes: claim.request,
            nodes: Vec::new(),
            pool: None,
            lost: Some(
                "its PersistentVolume is gone. The data may still be on a disk, which `kubectl berth doctor` shows"
                    .into(),
            ),
        };
        let Some(volume) = capture.volume_of(at) else { return Some(found) };
        let replicas = capture.ledger.replicas(at).iter().filter(|replica| replica.current);
        found.nodes.extend(replicas.map(|replica| replica.node.to_string()));
        if found.nodes.is_empty() {
            found.nodes.extend(pv::node(volume).map(|node| node.name.to_string()).or_else(|| self.only_node(volume)));
        }
        let storage = self.state.storages.iter().find(|it| found.nodes.first() == it.metadata.name.as_ref());
        (found.pool, found.lost) = storage.and_then(|storage| on_disk(volume, storage)).unwrap_or_default();
        Some(Volume { bytes: pv::capacity(volume).unwrap_or(found.bytes), ..found })
    }

    /// For a driver that Berth does not know, such as local-path.
    fn only_node(&self, volume: &PersistentVolume) -> Option<String> {
        let terms = pv::affinity(volume).ok()??;
        let mut hosts = self.trial.cluster.hosts().iter().filter(|it| terms.matches_node(it.name.as_str(), &it.labels));
        match (hosts.next(), hosts.next()) {
            (None, _) => pv::affinity_values(volume).next().map(Into::into),
            (Some(only), None) => Some(only.name.to_string()),
            (Some(_), Some(_)) => None,
        }
    }

    /// Adds its volume, and says so if that is lost, is being moved or cannot grow.
    pub(super) fn describe_claim(&mut self, at: &ObjectRef, account: &mut Account) -> Result<()> {
        let Some(volume) = self.volume(at) else { return Ok(()) };
        if let Some(text) = volume.loss().filter(|text| account.findings.iter().all(|known| known.text != *text)) {
            account.find("volume-lost", text);
        }
        if let Some((name, status)) = self.move_of(at).and_then(|it| Some((it.name_any(), it.status.as_ref()?))) {
            let to = status.volumes.first().map(|volume| format!(" to {}", volume.node)).unwrap_or_default();
            let progress = crate::moves::progress(status);
            account.find("moving", format!("Claim {} is being moved{to} by volumemove/{name}: {progress}.", at.name));
        } else {
            self.describe_growth(at, &volume, account)?;
        }
        account.volumes.push(volume);
        Ok(())
    }

    pub(super) fn move_of(&self, at: &ObjectRef) -> Option<&VolumeMove> {
        let is_it = |namespace: &str, name: &str| ObjectRef::new(namespace, name) == *at;
        let going = self.state.moves.iter().filter(|it| it.phase().is_under_way() || it.phase() == MovePhase::Pending);
        going.filter(|it| !it.spec.dry_run).find(|object| {
            let mut claims = object.status.iter().flat_map(|status| &status.volumes).flat_map(|volume| &volume.claim);
            claims.any(|it| is_it(&it.namespace, &it.name))
                || object.spec.claim.as_ref().is_some_and(|it| is_it(&it.namespace, &it.name))
        })
    }

    fn describe_growth(&mut self, at: &ObjectRef, volume: &Volume, account: &mut Account) -> Result<()> {
        let capture = &mut self.trial.capture;
        let Some(wanted) = capture.ledger.claim(at).map(|claim| claim.request).filter(|it| *it > volume.bytes) else {
            return Ok(());
        };
        let growing = format!("from {} to {}", volume.bytes, wanted.shown_as_need());
        let growths = capture.ledger.growth_to(at, wanted, capture.now);
        let stuck = Vec::from_iter(growths.iter().filter_map(|growth| Some((growth, growth.outcome.err()?))));
        let Some((Growth { node, pool, extra, .. }, why)) = stuck.first() else {
            let said = capture.claims.get(at).and_then(|claim| berth_k8s::claim::resize_error(claim));
            account.find(
                if said.is_some() { "growth-stuck" } else { "growing" },
                match said {
                    Some(said) => format!("Claim {} has not grown {growing}. Its driver says: {said}", at.name),
                    None => format!("Claim {} is growing {growing}.", at.name),
                },
            );
            return Ok(());
        };
        let cause = match why {
            NoGrowth::NoRoom { room } => {
                format!("needs {} more, and has {} free", extra.shown_as_need(), room.shown_as_room())
            }
            NoGrowth::Unhealthy(health) => format!("is {}", health.into_str()),
        };
        account.find(
            "growth-stuck",
            format!("Claim {} cannot grow {growing}: pool {} on {node} {cause}.", at.name, pool.name),
        );

        let mut rooms = Vec::new();
        for (Growth { node, pool, extra, .. }, why) in &stuck {
            let NoGrowth::NoRoom { room } = *why else { return Ok(()) };
            let pool = PoolAt { node: node.to_string(), pool: pool.name.to_string(), id: pool.id.clone() };
            rooms.push((room, Change::AddRoom { pool, bytes: *extra - room }));
        }
        let mut remedies =
            vec![Advice::new(node, rooms.iter().map(|(_, change)| Step::Room(change.clone())).collect())];
        // Kubernetes lets a request be lowered only to more than the volume has.
        let most = volume.bytes
            + rooms
                .iter()
                .map(|(room, _)| *room)
                .min()
                .unwrap_or_default()
                .round_down_to(pool.granularity.max(Bytes::mib(1)));
        let to_bytes = Bytes::from_quantity(&most.shown_as_room())?;
        if to_bytes > volume.bytes
            && capture.ledger.growth_to(at, to_bytes, capture.now).iter().all(|it| it.outcome.is_ok())
        {
            remedies.push(Advice::new(node, vec![Step::LowerRequest { claim: at.clone(), to_bytes }]));
        }
        if let Some(target) = self.target_for(at, node)? {
            remedies.push(Advice::new(&target, vec![Step::MoveClaim { claim: at.clone(), node: target.to_string() }]));
        }
        account.growth_remedies.extend(remedies);
        Ok(())
    }

    /// Another node that has room for the claim at its new size, and for its pod and that pod's other volumes.
    fn target_for(&self, at: &ObjectRef, source: &NodeName) -> Result<Option<NodeName>> {
        let uses =
            |pod: &&_| berth_k8s::pod::claims(pod).iter().any(|used| used.at == *at) && !berth_k8s::pod::has_ended(pod);
        let (users, mut trial) = (Vec::from_iter(self.state.pods.iter().filter(uses)), self.trial.clone());
        let lasting =
            users.iter().flat_map(|pod| berth_k8s::pod::claims(pod)).filter(|used| !used.ephemeral).map(|used| used.at);
        let local = Vec::from_iter(
            lasting.chain([at.clone()]).filter(|at| self.volume(at).is_some_and(|it| !it.nodes.is_empty())),
        );
        // A move does not evict a pod that would not come back.
        let is_bare = users.iter().any(|pod| crate::trial::controller(pod).is_none());
        if users.len() > 1 || is_bare || !local.contains(at) || !local.iter().all(|at| self.can_move(at)) {
            return Ok(None);
        }
        local.iter().for_each(|at| trial.unbind(at));
        trial.position_of(source.as_str()).into_iter().for_each(|host| trial.cluster.host_mut(host).is_leaving = true);
        let task = match users.first() {
            Some(pod) => trial.task_for_pod(&successor(pod, "successor".into()))?,
            None => trial.task_for_claim(at)?,
        };
        Ok(trial.place(&task)?.node)
    }

    /// Berth moves its own local volumes, from a node that is up.
    pub(super) fn can_move(&self, at: &ObjectRef) -> bool {
        let is_up = |node: &String| {
            self.trial.position_of(node).is_some_and(|host| self.trial.cluster.hosts()[host].is_ready())
        };
        self.trial.capture.volume_of(at).is_some_and(|volume| pv::driver(volume) == Driver::Local)
            && self.volume(at).is_some_and(|volume| volume.lost.is_none() && volume.nodes.iter().all(is_up))
    }
}

impl Volume {
    pub fn loss(&self) -> Option<String> {
        let node = self.nodes.first().map(|node| format!(" on {node}")).unwrap_or_default();
        Some(format!("The data of claim {}{node} cannot be found: {}.", self.claim, self.lost.as_ref()?))
    }
}

/// The pool of a volume of Berth's local driver, and why the agent does not find the data.
fn on_disk(volume: &PersistentVolume, storage: &NodeStorage) -> Option<(Option<String>, Option<String>)> {
    let PoolKey::Id(id) = pv::pool(volume).filter(|_| pv::driver(volume) == Driver::Local)? else { return None };
    let Some(pool) = storage.status.as_ref()?.pools.iter().find(|pool| pool.id.as_ref() == Some(&id)) else {
        return Some((
            None,
            Some("the node's agent does not find its pool. If the disk is put back, the volume returns".into()),
        ));
    };
    let handle = &pv::csi(volume)?.volume_handle;
    let is_missing = pool.volumes.iter().any(|listed| listed.missing && listed.name.as_str() == handle);
    Some((
        Some(pool.name.to_string()),
        is_missing.then(|| format!("it is missing from pool {}. If it is put back, the volume returns", pool.name)),
    ))
}
