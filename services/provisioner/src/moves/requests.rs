//! Makes a VolumeMove for each volume that is being evacuated or has outgrown its node, and tries again if one fails.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_crds::{MovePhase, VolumeMove, VolumeMoveSpec};
use berth_runtime::{if_unchanged, is_overtaken};
use kube::ResourceExt;

use crate::{actions::Actions, cluster::Cluster, csi::ClusterHandle, pv::Pv};

/// A label: `evacuation` or `growth`.
const CAUSE: &str = "berth.storage/cause";
const EVACUATION: &str = "evacuation";
const RETRY: Duration = Duration::from_secs(15);
/// Each further attempt would stop the pods again.
const RETRY_AFTER_DOWNTIME: Duration = Duration::from_secs(1800);
/// It stays so long for people to see.
const KEEP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Requests {
    /// By UID: when each move was first seen to be over.
    ended: HashMap<Option<String>, Instant>,
}

fn wanted(cluster: &Cluster) -> BTreeMap<String, VolumeMove> {
    let request = |(cause, pv): (&str, &Pv)| {
        let spec = VolumeMoveSpec {
            volume: Some(pv.name.to_string()),
            leave: Some(pv.handle.to_string()),
            ..VolumeMoveSpec::default()
        };
        let mut object = VolumeMove::new(pv.handle.as_str(), spec);
        object.labels_mut().insert(CAUSE.into(), cause.into());
        (object.name_any(), object)
    };
    let causes = cluster.outgrown().map(|pv| ("growth", pv)).chain(cluster.evacuees().map(|pv| (EVACUATION, pv)));
    causes.filter(|(_, pv)| !pv.deleting).map(request).collect()
}

impl Requests {
    pub async fn round(
        &mut self,
        actions: &Actions,
        cluster: &ClusterHandle,
        moves: &BTreeMap<String, VolumeMove>,
    ) -> Result<()> {
        let (wanted, api, now) = (cluster.read(wanted).await?, actions.api::<VolumeMove>(), Instant::now());
        let mut outcomes = Vec::new();
        for (name, object) in &wanted {
            if !moves.contains_key(name) {
                outcomes.push(api.create(&Default::default(), object).await.map(drop));
            }
        }
        let mut ended = HashMap::new();
        for (name, object) in moves {
            let Some(cause) = object.labels().get(CAUSE) else { continue };
            let since = object.phase().is_over().then(|| self.ended.get(&object.uid()).copied().unwrap_or(now));
            ended.extend(since.map(|since| (object.uid(), since)));
            let was_down = object.status.as_ref().is_some_and(|status| status.stopped_at.is_some());
            let is_spent = match (since, wanted.contains_key(name)) {
                (None, is_wanted) => object.phase() == MovePhase::Pending && cause == EVACUATION && !is_wanted,
                (Some(since), true) => now >= since + if was_down { RETRY_AFTER_DOWNTIME } else { RETRY },
                (Some(since), false) => now >= since + KEEP,
            };
            if is_spent {
                outcomes.push(api.delete(name, &if_unchanged(object.uid(), object.resource_version())).await.map(drop));
            }
        }
        self.ended = ended;
        Ok(outcomes
            .into_iter()
            .filter(|outcome| !outcome.as_ref().is_err_and(is_overtaken))
            .collect::<Result<(), _>>()?)
    }
}
