//! Logical volumes that another driver made.

use anyhow::{Context, Result, ensure};
use berth_model::{PoolId, VolumeName};

use super::{Lvm, State, report::Lv, tags};
use crate::backend::VolumeMode;

impl Lvm {
    /// After a crash it may have its new name, and no tags yet.
    pub(super) fn foreign(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> Result<Lv> {
        // Its driver may have made it since the last report.
        self.state = State::Outdated;
        let place = self.place(pool)?;
        let found = place.members().find(|lv| lv.name == origin || lv.name == name.as_str());
        let lv = found.with_context(|| format!("pool {} has no logical volume {origin}", place.name()))?;
        ensure!(lv.volume_name().is_none(), "{} is Berth's already", lv.path());
        ensure!(!lv.has_thick_snapshots(), "{} has snapshots; delete them first", lv.path());
        ensure!(lv.stands_alone() && !lv.is_partial(), "{} is not a plain, whole volume", lv.path());
        Ok(lv.clone())
    }

    /// The name comes first, so that no volume with Berth's tag can be erased by the other driver.
    pub(super) fn rename_and_tag(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        origin: &str,
        mode: VolumeMode,
    ) -> Result<()> {
        let (tag, lv) = (tags::of_volume(name)?, self.foreign(pool, name, origin)?);
        if lv.name != name.as_str() {
            self.change("lvrename", &[&lv.path(), name.as_str()])?;
        }
        let used = if mode == VolumeMode::Block { tags::RAW } else { tags::UNZEROED };
        self.change("lvchange", &["--addtag", &tag, "--addtag", used, &format!("{}/{name}", lv.group)])
    }
}
