//! Keeps fences in force. An entry can be removed by hand, or lapse because another client made it first, for an hour.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Result, ensure};
use berth_ceph::Ceph;
use berth_crds::{Fence, FenceState, NetworkVolume};
use berth_model::VolumeName;
use berth_runtime::Service;
use kube::{Api, api::ListParams};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

const PERIOD: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);

/// The volumes that had a fence when the attacher last read them, which it does at every change and before it fences.
#[derive(Clone, Default)]
pub struct KnownFences(Arc<Mutex<HashMap<VolumeName, NetworkVolume>>>);

impl KnownFences {
    pub fn note(&self, name: &VolumeName, volume: Option<&NetworkVolume>) {
        match volume.filter(|volume| !volume.access().fences.is_empty()) {
            Some(volume) => self.volumes().insert(name.clone(), volume.clone()),
            None => self.volumes().remove(name),
        };
    }

    /// Without a list, intended fences count too: the outage may have come between Ceph's answer and its record.
    fn to_renew(&self, listed: Option<Vec<NetworkVolume>>) -> Vec<(NetworkVolume, Fence)> {
        let is_current = listed.is_some();
        let stands = |fence: &&Fence| !fence.clean && (fence.state == FenceState::Blocklisted || !is_current);
        let volumes = listed.unwrap_or_else(|| self.volumes().values().cloned().collect());
        let fences = volumes.iter().flat_map(|volume| {
            volume.access().fences.iter().filter(stands).map(|fence| (volume.clone(), fence.clone()))
        });
        fences.collect()
    }

    fn volumes(&self) -> MutexGuard<'_, HashMap<VolumeName, NetworkVolume>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn run(service: Service, ceph: Ceph, known: KnownFences) -> Result<()> {
    loop {
        let listed = list(&service).await.inspect_err(|error| warn!(%error, "renewing the fences last seen"));
        let renewed = renew(&service, &ceph, known.to_renew(listed.ok())).await;
        let renewed = renewed.inspect_err(|error| warn!(%error, "cannot renew fences"));
        sleep(if renewed.is_ok() { PERIOD } else { RETRY_PAUSE }).await;
    }
}

async fn list(service: &Service) -> Result<Vec<NetworkVolume>> {
    Ok(timeout(LIST_TIMEOUT, Api::all(service.kube()).list(&ListParams::default())).await??.items)
}

async fn renew(service: &Service, ceph: &Ceph, fences: Vec<(NetworkVolume, Fence)>) -> Result<()> {
    let mut failures = 0;
    for (volume, Fence { node, client, .. }) in fences {
        let ceph = ceph.clone();
        if let Err(error) = spawn_blocking(move || ceph.blocklist_add(&client)).await? {
            failures += 1;
            service.events().warning(&volume, "FenceNotRenewed", format!("Node {node}: {error}"));
        }
    }
    ensure!(failures == 0, "Ceph failed for {failures}; see the volumes' events");
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn without_a_list_the_fences_last_seen_are_renewed() {
        let fence = |node, state, clean| {
            let (attachment, boot) = (json!({"name": "n", "uid": "u"}), json!({"machine": "m", "id": "1"}));
            json!({"node": node, "attachment": attachment, "client": "10.0.0.1:0/1", "boot": boot, "state": state, "clean": clean})
        };
        let fences =
            [fence("old", "Blocklisted", false), fence("new", "Intended", false), fence("clean", "Blocklisted", true)];
        let spec = json!({"pool": "pool", "bytes": 1, "intent": "Keep"});
        let volume = json!({"metadata": {"name": "pv"}, "spec": spec, "status": {"access": {"fences": fences}}});
        let (volume, known): (NetworkVolume, _) = (from_value(volume).unwrap(), KnownFences::default());
        let renewed = |listed| Vec::from_iter(known.to_renew(listed).iter().map(|(_, fence)| fence.node.to_string()));

        known.note(&"pv".into(), Some(&volume));
        assert_eq!(renewed(None), ["old", "new"]);
        assert_eq!(renewed(Some(vec![volume])), ["old"]);
        assert!(renewed(Some(Vec::new())).is_empty());
        known.note(&"pv".into(), None);
        assert!(renewed(None).is_empty());
    }
}
