//! The next thing to do for one volume. No I/O, and no clock.

use berth_ceph::BlocklistEntry;
use berth_crds::{AccessMode, AccessRefusal, AttachmentReference, Fence, Intent, NetworkVolume, Phase};
use berth_model::{Driver, NodeName};
use k8s_openapi::{
    api::{core::v1::PersistentVolume, storage::v1::VolumeAttachment},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, ResourceExt};

/// What an attacher is expected to put on attachments and PersistentVolumes.
pub const FINALIZER: &str = "external-attacher/rbd-berth-storage";

/// The attachments are read after the volume, and include those that its grants name. So a grant whose attachment is
/// missing has really lost it, and a write made from these facts cannot bring back a grant that was revoked since.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub volume: Option<NetworkVolume>,
    pub persistent: Option<PersistentVolume>,
    pub attachments: Vec<VolumeAttachment>,
    /// The fenced nodes that have no Node object. Looked up only while the volume is being deleted.
    pub gone_nodes: Vec<NodeName>,
}

/// A step with an object writes one part of it, conditional on its resourceVersion.
#[derive(Clone, Debug)]
pub enum Step {
    Access(NetworkVolume),
    VolumeFinalizers(NetworkVolume),
    PersistentFinalizers(PersistentVolume),
    AttachmentFinalizers(VolumeAttachment),
    Report(VolumeAttachment, Report),
    Ceph(Command),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Attached,
    AttachFailed(String),
    DetachFailed(String),
}

/// `Blocklist` and `Lift` can be repeated, and come at any later time: an address names one mapping, which never
/// returns once it is gone.
#[derive(Clone, Debug)]
pub enum Command {
    Blocklist(Fence),
    /// Ceph cannot extend an entry, so one that would lapse is removed and made anew. The old client can write in
    /// between, as it could before its fence, so this must happen while it is still the volume's only one.
    RemoveLapsing(Fence),
    Lift(Fence),
}

/// The entry that Ceph has for the client after a command.
pub type Answer = Result<Option<BlocklistEntry>, String>;

impl Command {
    pub fn fence(&self) -> &Fence {
        let (Self::Blocklist(fence) | Self::RemoveLapsing(fence) | Self::Lift(fence)) = self;
        fence
    }

    /// Returns a command to run once, if the volume is then written successfully.
    pub fn record(&self, answer: Answer, volume: &mut NetworkVolume) -> Option<Self> {
        let Fence { node, client, .. } = self.fence();
        // Otherwise another broker got through.
        let is_wanted = volume.access().fences.contains(self.fence());
        volume.edit_access(|access| {
            let error = match (self, answer) {
                (Self::Lift(_), Ok(_)) => {
                    access.confirm_lifted(*client);
                    return None;
                }
                (_, Ok(Some(BlocklistEntry::Lasting))) => {
                    access.confirm_blocklisted(*client);
                    return None;
                }
                (_, Ok(Some(BlocklistEntry::Lapsing(until)))) => match access.begin_removal(*client, Time(until)) {
                    Some(fence) => return Some(Self::RemoveLapsing(fence.clone())),
                    None => format!(
                        "fencing {node}: Ceph's entry for the client ends at {until}, and a broker has begun to replace \
                         it. If that broker has died, run `ceph osd blocklist rm {client}`, or wait until then"
                    ),
                },
                (_, Ok(None)) => return None,
                (Self::Blocklist(_), Err(error)) => format!("fencing {node}: {error}"),
                (Self::RemoveLapsing(_), Err(error)) => {
                    access.abandon_removal(*client);
                    format!("fencing {node}: {error}")
                }
                (Self::Lift(_), Err(error)) => format!("unfencing {node}: {error}"),
            };
            if is_wanted {
                access.error = Some(error);
            }
            None
        })
    }
}

pub fn is_ours(attachment: &VolumeAttachment) -> bool {
    attachment.spec.attacher == Driver::Rbd.name()
}

/// Ceph comes late, so that all that can be done or said without it is done before it has a chance to hang.
pub fn next_step(facts: &Facts) -> Option<Step> {
    let ours = facts.attachments.iter().filter(|attachment| is_ours(attachment));
    let (leaving, mut wanted): (Vec<_>, Vec<_>) = ours.partition(|attachment| is_deleting(*attachment));
    wanted.sort_by_key(|attachment| attachment.creation_timestamp());
    let volume = facts.volume.as_ref();
    let is_idle = wanted.is_empty() && volume.is_none_or(is_unused);
    volume
        .and_then(|volume| revoke(volume, &wanted))
        .or_else(|| {
            finalizer(facts.persistent.as_ref().filter(|_| is_idle)?, FINALIZER, false).map(Step::PersistentFinalizers)
        })
        .or_else(|| leaving.iter().find_map(|attachment| detach(volume, attachment)))
        .or_else(|| wanted.iter().find_map(|attachment| attach(facts, attachment)))
        .or_else(|| command(volume?).map(Step::Ceph))
        .or_else(|| release(volume?, &facts.gone_nodes))
}

fn is_unused(volume: &NetworkVolume) -> bool {
    volume.access().grants.is_empty() && volume.access().due_fence().is_none()
}

fn revoke(volume: &NetworkVolume, wanted: &[&VolumeAttachment]) -> Option<Step> {
    let mut granted = volume.access().grants.iter().map(|grant| &grant.attachment);
    let unwanted = granted.find(|granted| wanted.iter().all(|attachment| reference(attachment) != **granted))?;
    let mut volume = volume.clone();
    volume.edit_access(|access| access.revoke(unwanted));
    Some(Step::Access(volume))
}

fn detach(volume: Option<&NetworkVolume>, attachment: &VolumeAttachment) -> Option<Step> {
    let awaits = |fence: &Fence| fence.is_due() && fence.attachment == reference(attachment);
    match volume.map(NetworkVolume::access).filter(|access| access.fences.iter().any(awaits)) {
        Some(access) => report(attachment, Report::DetachFailed(access.error.clone()?)),
        None => finalizer(attachment, FINALIZER, false).map(Step::AttachmentFinalizers),
    }
}

fn attach(facts: &Facts, attachment: &VolumeAttachment) -> Option<Step> {
    let refuse = |reason: &str| report(attachment, Report::AttachFailed(reason.into()));
    if let Some(attachment) = finalizer(attachment, FINALIZER, true) {
        return Some(Step::AttachmentFinalizers(attachment));
    }
    let Some(volume) = &facts.volume else { return refuse("there is no NetworkVolume of this name") };
    if volume.access().grant_of(&reference(attachment)).is_some() {
        // Another broker may have found the PV idle just before the grant.
        let kept = facts.persistent.as_ref().filter(|persistent| !is_deleting(*persistent));
        let restored = kept.and_then(|persistent| finalizer(persistent, FINALIZER, true));
        return restored.map(Step::PersistentFinalizers).or_else(|| report(attachment, Report::Attached));
    }
    let Some(persistent) = &facts.persistent else { return refuse("the PersistentVolume does not exist") };
    let mode = match mode(volume, persistent) {
        Ok(mode) => mode,
        Err(reason) => return refuse(reason),
    };
    let (node, mut granted) = (attachment.spec.node_name.as_str().into(), volume.clone());
    match (granted.edit_access(|access| access.grant(&node, &reference(attachment), mode)), &volume.access().error) {
        (Ok(()), _) => (finalizer(persistent, FINALIZER, true).map(Step::PersistentFinalizers))
            .or_else(|| finalizer(volume, NetworkVolume::BROKER_FINALIZER, true).map(Step::VolumeFinalizers))
            .or(Some(Step::Access(granted))),
        // A fence on its way is no failure, and Kubernetes would back off from one.
        (Err(AccessRefusal::FenceDue(_)), None) => None,
        (Err(due @ AccessRefusal::FenceDue(_)), Some(error)) => refuse(&format!("{due}: {error}")),
        (Err(refusal), _) => refuse(&refusal.to_string()),
    }
}

/// How the volume may be attached, or why it may not.
fn mode(volume: &NetworkVolume, persistent: &PersistentVolume) -> Result<AccessMode, &'static str> {
    let spec = persistent.spec.as_ref();
    let csi = spec
        .and_then(|spec| spec.csi.as_ref())
        .filter(|csi| csi.driver == Driver::Rbd.name() && csi.volume_handle == volume.name_any())
        .ok_or("the PersistentVolume must have Berth's RBD driver, and its own name as its volume handle")?;
    if is_deleting(persistent) || volume.is_deleting() || volume.spec.intent == Intent::Erase {
        return Err("the volume is being deleted");
    }
    if volume.phase() != Phase::Ready {
        return Err("the volume's image is not ready");
    }
    let modes = spec.and_then(|spec| spec.access_modes.as_ref());
    let only_reads = modes.is_some_and(|modes| modes.iter().all(|mode| mode == "ReadOnlyMany"));
    Ok(if only_reads || csi.read_only == Some(true) { AccessMode::ReadOnly } else { AccessMode::ReadWrite })
}

fn command(volume: &NetworkVolume) -> Option<Command> {
    let clean = || volume.access().fences.iter().find(|fence| fence.clean).cloned().map(Command::Lift);
    volume.access().due_fence().cloned().map(Command::Blocklist).or_else(clean)
}

/// A machine that is gone or replaced will never report, so its client is left on the blocklist.
fn release(volume: &NetworkVolume, gone_nodes: &[NodeName]) -> Option<Step> {
    let awaits_node =
        volume.access().fences.iter().any(|fence| fence.awaits_node() && !gone_nodes.contains(&fence.node));
    if !volume.is_deleting() || !is_unused(volume) || awaits_node {
        return None;
    }
    finalizer(volume, NetworkVolume::BROKER_FINALIZER, false).map(Step::VolumeFinalizers)
}

fn report(attachment: &VolumeAttachment, report: Report) -> Option<Step> {
    let status = attachment.status.clone().unwrap_or_default();
    let is_shown = match &report {
        Report::Attached => status.attached && status.attach_error.is_none(),
        Report::AttachFailed(text) => status.attach_error.and_then(|error| error.message).as_ref() == Some(text),
        Report::DetachFailed(text) => status.detach_error.and_then(|error| error.message).as_ref() == Some(text),
    };
    (!is_shown).then(|| Step::Report(attachment.clone(), report))
}

/// The object with or without the finalizer, unless it is so already.
fn finalizer<K: Resource + Clone>(object: &K, name: &str, is_wanted: bool) -> Option<K> {
    (berth_k8s::has_finalizer(object.meta(), name) != is_wanted).then(|| {
        let mut object = object.clone();
        *object.finalizers_mut() = berth_k8s::with_finalizer(object.meta(), name, is_wanted);
        object
    })
}

fn reference(attachment: &VolumeAttachment) -> AttachmentReference {
    AttachmentReference { name: attachment.name_any(), uid: attachment.uid().unwrap_or_default() }
}

fn is_deleting(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn mode_of(intent: &str, phase: &str, persistent: &Value) -> Result<AccessMode, &'static str> {
        let spec = json!({"pool": "pool", "bytes": 1, "intent": intent});
        let volume = from_value(json!({"metadata": {"name": "pv"}, "spec": spec, "status": {"phase": phase}}));
        mode(&volume.unwrap(), &from_value(json!({"spec": persistent})).unwrap())
    }

    fn persistent(handle: &str, modes: &[&str], read_only: bool) -> Value {
        json!({"accessModes": modes, "csi": {"driver": Driver::Rbd.name(), "volumeHandle": handle, "readOnly": read_only}})
    }

    #[test]
    fn a_volume_is_shared_only_if_nothing_can_write_to_it() {
        let mode = |modes, read_only| mode_of("Keep", "Ready", &persistent("pv", modes, read_only)).unwrap();
        assert_eq!(mode(&["ReadOnlyMany"], false), AccessMode::ReadOnly);
        assert_eq!(mode(&["ReadOnlyMany", "ReadOnlyMany"], false), AccessMode::ReadOnly);
        assert_eq!(mode(&["ReadWriteOnce"], true), AccessMode::ReadOnly);
        assert_eq!(mode(&["ReadOnlyMany", "ReadWriteOnce"], false), AccessMode::ReadWrite);
        assert_eq!(mode(&["ReadWriteMany"], false), AccessMode::ReadWrite);
    }

    #[test]
    fn nothing_is_granted_of_an_image_that_is_unready_doomed_or_anothers() {
        let refusal = |intent, phase, handle| mode_of(intent, phase, &persistent(handle, &[], false)).unwrap_err();
        assert!(refusal("Create", "Pending", "pv").contains("not ready"));
        assert!(refusal("Erase", "Ready", "pv").contains("being deleted"));
        assert!(refusal("Keep", "Ready", "other").contains("volume handle"));
    }
}
