//! Clears up what a move has left: its seats always, and its volumes' orders if it was deleted by force or a write came late.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_crds::{Intent, LocalVolume, Role, Seat, VolumeMove};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::protocol::{Write, undo, unlock};
use crate::{actions::Actions, csi::ClusterHandle};

const PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Orphans {
    /// When it last looked, and the moves that were under way then.
    last: Option<(Instant, HashSet<String>)>,
}

/// For a volume whose move is not under way. `handle` is that of its PV.
pub fn settle(volume: &LocalVolume, handle: Option<&str>) -> Option<Write> {
    match volume.spec.transfer.as_ref().filter(|_| volume.spec.intent != Intent::Erase)?.role {
        // A PV is replaced only after its target has been released.
        Role::Receive => Some(undo(volume)),
        Role::Import if volume.spec.intent == Intent::Create => Some(undo(volume)),
        // Otherwise the copy may be in use, and the source stays sealed for an admin to judge.
        Role::Send | Role::Import => (handle == Some(&volume.name_any())).then(|| unlock(volume)),
        Role::Lend | Role::Fill => None,
    }
}

fn under_way<'a>(moves: impl Iterator<Item = &'a VolumeMove>) -> HashSet<String> {
    moves.filter(|object| object.phase().is_under_way()).filter_map(VolumeMove::uid).collect()
}

impl Orphans {
    pub async fn round(
        &mut self,
        actions: &Actions,
        cluster: &ClusterHandle,
        moves: &BTreeMap<String, VolumeMove>,
    ) -> Result<()> {
        let watched = under_way(moves.values());
        if self.last.as_ref().is_some_and(|(when, before)| when.elapsed() < PERIOD && *before == watched) {
            return Ok(());
        }
        self.last = Some((Instant::now(), watched));
        cluster.change(None, |cluster| cluster.forget_old_admissions(Instant::now())).await?;
        let mut volumes = cluster.read(|cluster| Vec::from_iter(cluster.transferring().cloned())).await?;
        let seats =
            actions.list(|seat: Seat| seat.spec.volume_move.is_some().then_some(seat)).await.unwrap_or_default();
        if volumes.is_empty() && seats.is_empty() {
            return Ok(());
        }
        let live = match actions.list(Some::<VolumeMove>).await {
            Err(kube::Error::Api(status)) if status.code == 404 => HashSet::new(),
            listed => under_way(listed?.iter()),
        };
        let is_over = |uid: &String| !live.contains(uid);
        for seat in &seats {
            if seat.spec.volume_move.as_ref().is_some_and(is_over) {
                actions.remove(seat).await?;
            }
        }
        volumes.retain(|volume| volume.spec.transfer.as_ref().is_some_and(|it| is_over(&it.volume_move)));
        for volume in &volumes {
            let pv = actions.api::<PersistentVolume>().get_opt(volume.volume_name().pv().as_str()).await?;
            if let Some(write) = settle(volume, pv.as_ref().and_then(berth_k8s::pv::csi).map(|csi| &*csi.volume_handle))
            {
                actions.write_for_move(write).await?;
            }
        }
        Ok(())
    }
}
