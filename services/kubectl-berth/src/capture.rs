//! A ledger built from the state, as the gateway builds its own. It has no offers.

use std::{collections::BTreeMap, rc::Rc, time::Instant};

use anyhow::Result;
use berth_k8s::{Names, PodObject, address, claim, class, pv};
use berth_ledger::Ledger;
use berth_model::{Bytes, NodeRanking, ObjectRef, VolumeRanking};
use berth_placement::rank;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use crate::state::State;

/// A search copies it at each step, so what rarely changes is shared.
#[derive(Clone)]
pub struct Capture {
    pub ledger: Ledger,
    pub now: Instant,
    pub rankings: Rc<[NodeRanking]>,
    /// By name.
    pub nodes: Rc<[Node]>,
    pub classes: Rc<BTreeMap<String, StorageClass>>,
    pub claims: BTreeMap<ObjectRef, Rc<PersistentVolumeClaim>>,
    pub volumes: Rc<BTreeMap<String, PersistentVolume>>,
}

impl Capture {
    pub fn of(state: &State) -> Result<Self> {
        let State { classes, claims, volumes, pods, time, .. } = state;
        let (mut ledger, mut names, mut nodes) = (Ledger::default(), Names::default(), state.nodes.clone());
        let now = Instant::now();
        for class in classes {
            ledger.set_class(class.name_any().into(), Some(class::read(class)));
        }
        nodes.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        for node in &nodes {
            ledger.set_node(&node.name_any().into(), Some(node.labels().clone()));
        }
        let claims = BTreeMap::from_iter(claims.iter().map(|claim| (address(&claim.metadata), Rc::new(claim.clone()))));
        for (at, claim) in &claims {
            ledger.set_claim(at.clone(), Some(claim::read(claim, &mut names)), now);
        }
        for volume in volumes {
            ledger.set_pv(volume.name_any().into(), Some(pv::read(volume, &mut names, *time)), now);
        }
        for pod in pods.iter().filter(|pod| berth_k8s::pod::node(pod).is_none()) {
            let pending = Some(pod_object(pod)?).filter(PodObject::is_pending);
            pending.into_iter().for_each(|pod| ledger.put_pod(pod.into_pod()));
        }

        let known = Vec::from_iter(classes.iter().filter_map(|class| class::parse(class).ok()?));
        let mut rankings = Vec::new();
        if let Some(figures) = &state.figures {
            rankings.extend(figures.node_reports()?.iter().map(|report| rank(report, &known)));
            for used in &figures.outside_use {
                ledger.restore_outside(
                    &used.node.as_str().into(),
                    used.pool_id.as_str().into(),
                    Bytes::new(used.bytes),
                );
            }
            rankings.iter().for_each(|ranking| ledger.put_ranking(ranking.clone(), now));
            for replicas in &figures.replicas {
                let ranking = VolumeRanking::try_from(replicas.clone())?;
                ledger.set_locality(ranking.volume.clone(), Some(ranking));
            }
        }
        ledger.caches_synced();
        ledger.rankings_complete();
        ledger.locality_complete();
        ledger.assume_reservations(now);
        ledger.review(now);
        Ok(Self {
            ledger,
            now,
            rankings: rankings.into(),
            nodes: nodes.into(),
            classes: Rc::new(classes.iter().map(|class| (class.name_any(), class.clone())).collect()),
            claims,
            volumes: Rc::new(volumes.iter().map(|volume| (volume.name_any(), volume.clone())).collect()),
        })
    }

    /// Adds a claim, or replaces the one of its name.
    pub fn put_claim(&mut self, claim: PersistentVolumeClaim) {
        let at = address(&claim.metadata);
        self.ledger.set_claim(at.clone(), Some(claim::read(&claim, &mut Names::default())), self.now);
        self.claims.insert(at, claim.into());
    }

    pub fn volume_of(&self, claim: &ObjectRef) -> Option<&PersistentVolume> {
        self.volumes.get(self.ledger.claim(claim)?.volume.as_ref()?.as_str())
    }

    pub fn class_of(&self, claim: &ObjectRef) -> Option<&StorageClass> {
        self.classes.get(self.ledger.claim(claim)?.class.as_ref()?.as_str())
    }
}

pub fn ledger_pod(pod: &Pod) -> Result<berth_model::Pod> {
    Ok(pod_object(pod)?.into_pod())
}

fn pod_object(pod: &Pod) -> Result<PodObject> {
    Ok(serde_json::from_value(serde_json::to_value(pod)?)?)
}
