//! Keeps fences in force: an entry can be removed by hand, or have been made for an hour by another client.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_ceph::{BlocklistEntry, Ceph};
use berth_crds::{ClientAddress, Fence, FenceState, NetworkVolume};
use berth_model::VolumeName;
use berth_runtime::{Events, Reminders, Service};
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};
use tracing::warn;

const PERIOD: Duration = Duration::from_secs(10);
/// While there is no fence, and Ceph is not asked; and while an entry is about to lapse.
const SHORT_PERIOD: Duration = Duration::from_millis(500);

/// The volumes that had a fence when the attacher last read them, which it does at every change and before it lifts one.
#[derive(Clone, Default)]
pub struct KnownFences(Arc<Mutex<HashMap<VolumeName, NetworkVolume>>>);

impl KnownFences {
    pub fn note(&self, name: &VolumeName, volume: Option<&NetworkVolume>) {
        match volume.filter(|volume| !volume.access().fences.is_empty()) {
            Some(volume) => self.0.lock().insert(name.clone(), volume.clone()),
            None => self.0.lock().remove(name),
        };
    }

    /// Those that another node may be relying on. A fence that is due is the attacher's, and keeps every node out.
    fn standing(&self) -> Vec<(NetworkVolume, Fence)> {
        let stands = |fence: &&Fence| !fence.clean && fence.state == FenceState::Blocklisted;
        let volumes = self.0.lock();
        let fences = volumes.values().flat_map(|volume| {
            volume.access().fences.iter().filter(stands).map(|fence| (volume.clone(), fence.clone()))
        });
        fences.collect()
    }
}

pub async fn run(service: Service, ceph: Ceph, known: KnownFences) -> Result<()> {
    let mut renewal = Renewal { ceph, known, events: service.events(), warned: Reminders::default() };
    loop {
        let pause;
        (renewal, pause) = spawn_blocking(move || {
            let pause = renewal.check();
            (renewal, pause)
        })
        .await?;
        sleep(pause).await;
    }
}

struct Renewal {
    ceph: Ceph,
    known: KnownFences,
    events: Events,
    warned: Reminders<ClientAddress>,
}

impl Renewal {
    /// Returns when to check again. It removes nothing, since the volume may have a new writer.
    fn check(&mut self) -> Duration {
        if self.known.standing().is_empty() {
            return SHORT_PERIOD;
        }
        let (listed, mut pause) = (self.ceph.blocklist(), PERIOD);
        // Read again, so that a fence that was lifted meanwhile does not pass for one whose entry is missing.
        for (volume, Fence { node, client, .. }) in self.known.standing() {
            let entry = match listed.as_ref().map(|entries| entries.get(&client)) {
                Ok(Some(entry)) => Ok(*entry),
                Ok(None) => {
                    warn!(%node, %client, "a fence's blocklist entry is missing; adding it again");
                    self.ceph.blocklist_add(&client).map_err(|error| error.to_string())
                }
                Err(error) => Err(error.to_string()),
            };
            let (reason, note) = match entry {
                Ok(BlocklistEntry::Lasting) => {
                    self.warned.forget(&client);
                    continue;
                }
                Ok(BlocklistEntry::Lapsing(until)) => {
                    // When it ends is by Ceph's clock, which this one may be far from.
                    pause = SHORT_PERIOD;
                    let note = format!(
                        "Ceph's entry for client {client} ends at {until}, and can be made again only a moment later. \
                         Power off or reboot node {node} before then"
                    );
                    ("FenceLapsing", note)
                }
                Err(error) => ("FenceNotRenewed", format!("Node {node}: {error}")),
            };
            if self.warned.is_due(client, reason, Instant::now()) {
                warn!(%node, reason, note, "a fence is in doubt");
                self.events.warning(&volume, reason, note);
            }
        }
        pause
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_fence_that_is_in_force_and_still_needed_is_renewed() {
        let fence = |node, state, clean| {
            let (attachment, boot) = (json!({"name": "n", "uid": "u"}), json!({"machine": "m", "id": "1"}));
            json!({"node": node, "attachment": attachment, "client": "10.0.0.1:0/1", "boot": boot, "state": state, "clean": clean})
        };
        let fences =
            [fence("old", "Blocklisted", false), fence("new", "Intended", false), fence("clean", "Blocklisted", true)];
        let spec = json!({"pool": "pool", "bytes": 1, "intent": "Keep"});
        let volume = json!({"metadata": {"name": "pv"}, "spec": spec, "status": {"access": {"fences": fences}}});
        let (volume, known): (NetworkVolume, _) = (from_value(volume).unwrap(), KnownFences::default());
        let renewed = || Vec::from_iter(known.standing().iter().map(|(_, fence)| fence.node.to_string()));

        known.note(&"pv".into(), Some(&volume));
        assert_eq!(renewed(), ["old"]);
        known.note(&"pv".into(), None);
        assert!(renewed().is_empty());
    }
}
