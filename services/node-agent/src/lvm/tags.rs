//! The tags of Berth's logical volumes. Volumes on disk depend on these names.

use anyhow::{Result, ensure};
use berth_crds::Seal;
use berth_model::{Bytes, VolumeName};

use super::report::Lv;
use crate::{backend::Record, config::is_plain_name};

/// Followed by the volume's name. A logical volume without it is not Berth's.
pub const VOLUME: &str = "berth.storage/volume=";
/// Removed once the volume is wiped and its whole batch has room.
pub const RESERVED: &str = "berth.storage/reserved";
/// Removed before a pod first gets the volume.
pub const BLANK: &str = "berth.storage/blank";
/// Has been given to a pod as a raw device, so every byte that it gains must be zero.
pub const RAW: &str = "berth.storage/raw";
/// Was formatted without being zeroed. What its filesystem has not written may be an earlier tenant's.
pub const UNZEROED: &str = "berth.storage/unzeroed";
/// Followed by the number of bytes at the start of a blank volume, or of a growth, that are zeroed.
pub const ZEROED: &str = "berth.storage/zeroed=";
/// Followed by a volume's name. This logical volume holds the extents that it will gain, while they are zeroed.
pub const GROWTH_OF: &str = "berth.storage/growth-of=";
/// Followed by a volume's name. This is a snapshot of it, which lasts only while it is moved or copied.
pub const SNAPSHOT_OF: &str = "berth.storage/move-base-of=";
pub const SEALS: [(Seal, &str); 3] =
    [(Seal::Outgoing, "berth.storage/outgoing"), (Seal::Incoming, INCOMING), (Seal::Partial, "berth.storage/partial")];
const INCOMING: &str = "berth.storage/incoming";

const MAX_NAME: usize = 253;

impl Lv {
    /// `None` for a logical volume that is not Berth's.
    pub fn volume_name(&self) -> Option<VolumeName> {
        self.tag_value(VOLUME).map(VolumeName::from)
    }

    pub fn seal(&self) -> Option<Seal> {
        SEALS.into_iter().find(|(_, tag)| self.has_tag(tag)).map(|(seal, _)| seal)
    }

    pub fn zeroed(&self) -> Bytes {
        self.tag_value(ZEROED).and_then(|text| text.parse().ok()).map_or(Bytes::ZERO, Bytes::new)
    }

    pub fn tag_value(&self, key: &str) -> Option<&str> {
        self.tags.split(',').find_map(|tag| tag.strip_prefix(key))
    }
}

pub fn of_volume(name: &VolumeName) -> Result<String> {
    ensure!(is_plain_name(name.as_str(), MAX_NAME), "{name:?} cannot be the name of a logical volume");
    Ok(format!("{VOLUME}{name}"))
}

pub fn of_new_volume(name: &VolumeName, record: &Record) -> Result<Vec<String>> {
    let claim = record.claim.iter().filter(|it| [&it.namespace, &it.name].iter().all(|it| is_plain_name(it, MAX_NAME)));
    let claim = claim.map(|claim| format!("berth.storage/claim={}/{}", claim.namespace, claim.name));
    Ok([of_volume(name)?, RESERVED.into(), BLANK.into()].into_iter().chain(claim).collect())
}

/// What says how the source's bytes may be shown holds for the clone's too.
pub fn of_clone(name: &VolumeName, record: &Record, source: &Lv) -> Result<Vec<String>> {
    let own = of_new_volume(name, record)?.into_iter().filter(|tag| tag != BLANK);
    let inherited = [BLANK, RAW, UNZEROED].into_iter().filter(|tag| source.has_tag(tag));
    Ok(own.chain(inherited.chain([INCOMING]).map(str::to_owned)).collect())
}
