//! What a content of the local driver calls for next.

use std::time::Instant;

use berth_crds::{Intent, LocalVolume, LocalVolumeSpec, Phase};
use berth_model::VolumeName;

use super::{api::Content, placement};
use crate::{cluster::Cluster, copies::Write, decision::Decision};

pub fn decide(cluster: &Cluster, content: &Content, now: Instant) -> Decision {
    let handle = content.local_handle();
    if content.is_guarded() && cluster.awaits_reports(&handle) {
        return Decision::Idle;
    }
    if let Some(until) = cluster.copy_names(&handle).find_map(|name| cluster.admitted_until(name)) {
        return Decision::WaitUntil(until);
    }
    let write = match (content.is_deleting(), content.is_guarded()) {
        (true, _) if content.may_go() => release(cluster, content, &handle),
        (true, _) => None,
        (false, false) => Some(Write::Guard(content.clone(), true)),
        (false, true) => match provide(cluster, content, &handle, now) {
            Ok(write) => write,
            Err(why) => {
                return content
                    .as_failed(why)
                    .map_or(Decision::AwaitRoom, |it| Write::Report(content.clone(), it).into());
            }
        },
    };
    write.map_or(Decision::Idle, Decision::from)
}

/// The host's LVM and udev know a snapshot's device by such a name, and keep out of it.
pub fn is_handle(name: &VolumeName) -> bool {
    let id = name.as_str().split_once('-').map_or("", |(_, id)| id);
    let is_plain = |letter: char| matches!(letter, '0'..='9' | 'a'..='f' | '-');
    name.is_snapshot()
        && (32..=36).contains(&id.len())
        && id.chars().all(is_plain)
        && !id[..8].contains('-')
        && !id.ends_with('-')
}

fn provide(cluster: &Cluster, content: &Content, handle: &VolumeName, now: Instant) -> Result<Option<Write>, String> {
    if !is_handle(handle) {
        return Err(format!("{handle:?} is not the handle of a snapshot of Berth's local driver"));
    }
    if let Some(whole) = cluster.snapshot(handle) {
        let bytes = whole.spec.snapshot.as_ref().map_or(whole.size(), |snapshot| snapshot.bytes);
        let status = content.as_ready(handle.to_string(), bytes, taken_at(whole));
        return Ok(status.map(|status| Write::Report(content.clone(), status)));
    }
    if let Some(setback) = cluster.copies.setback(handle, now) {
        return Err(format!("no snapshot was taken, and Berth will try again: {}", setback.reason));
    }
    if let Some(volume) = cluster.copies_of(handle).next() {
        let node = &volume.spec.node;
        return match volume.phase() {
            // etcd may have forgotten that it was evacuated.
            Phase::Lost => on_disk(cluster, handle)
                .map(Some)
                .ok_or(format!("the snapshot on node {node} is lost: {}", volume.message())),
            _ if volume.spec.intent == Intent::Erase && content.handle().is_some() => {
                Err("the snapshot has been deleted".into())
            }
            _ => Ok(None),
        };
    }
    if let Some(found) = on_disk(cluster, handle) {
        return Ok(Some(found));
    }
    let source = content.due_source().ok_or_else(|| format!("no node has the snapshot {handle}"))?;
    let spec = placement::of_new(cluster, &source, content.metadata.name.clone())?;
    Ok(Some(Write::Create(handle.clone(), spec)))
}

/// One that was found on a disk has only the time of its finding.
pub fn taken_at(snapshot: &LocalVolume) -> i64 {
    let found = || Some(snapshot.metadata.creation_timestamp.as_ref()?.0.as_nanosecond() as i64);
    snapshot.spec.snapshot.as_ref().and_then(|it| it.taken_at).or_else(found).unwrap_or_default()
}

/// The handle alone leads to the data, as after a loss of etcd.
fn on_disk(cluster: &Cluster, handle: &VolumeName) -> Option<Write> {
    let (name, place) = cluster.listed_copy_of(handle)?;
    Some(Write::Create(name, LocalVolumeSpec::new(place.node, place.pool, place.bytes, Intent::Keep, None)))
}

/// The content may go once the intent to erase is recorded, which then outlasts it.
fn release(cluster: &Cluster, content: &Content, handle: &VolumeName) -> Option<Write> {
    let let_go = Write::Guard(content.clone(), false);
    if !content.erases() || !is_handle(handle) {
        return Some(let_go);
    }
    if cluster.copy_names(handle).flat_map(|name| cluster.copies.awaiting(name)).any(|copy| !copy.is_snapshot()) {
        return None;
    }
    Some(match cluster.copies_of(handle).find(|volume| volume.spec.intent != Intent::Erase) {
        Some(volume) => Write::Erase(volume.clone(), content.clone()),
        None => on_disk(cluster, handle).unwrap_or(let_go),
    })
}
