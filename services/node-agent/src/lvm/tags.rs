//! The tags of Berth's logical volumes. Volumes on disk depend on these names.

use anyhow::{Result, ensure};
use berth_model::VolumeName;

use super::report::Lv;
use crate::{backend::Record, config::is_plain_name};

/// Followed by the volume's name. A logical volume without it is not Berth's.
pub const VOLUME: &str = "berth.storage/volume=";
/// Removed once the volume is wiped and its whole batch has room.
pub const RESERVED: &str = "berth.storage/reserved";
/// Removed before a pod first gets the volume.
pub const BLANK: &str = "berth.storage/blank";

const MAX_NAME: usize = 253;

impl Lv {
    /// `None` for a logical volume that is not Berth's.
    pub fn volume_name(&self) -> Option<VolumeName> {
        self.tags.split(',').find_map(|tag| tag.strip_prefix(VOLUME)).map(VolumeName::from)
    }
}

pub fn of_new_volume(name: &VolumeName, record: &Record) -> Result<Vec<String>> {
    ensure!(is_plain_name(name.as_str(), MAX_NAME), "{name:?} cannot be the name of a logical volume");
    let claim = record.claim.iter().filter(|it| [&it.namespace, &it.name].iter().all(|it| is_plain_name(it, MAX_NAME)));
    let claim = claim.map(|claim| format!("berth.storage/claim={}/{}", claim.namespace, claim.name));
    Ok([format!("{VOLUME}{name}"), RESERVED.into(), BLANK.into()].into_iter().chain(claim).collect())
}
