//! LVM's own snapshots: as copies that last, and as a view of one instant to copy from.

use anyhow::{Context, Result};
use berth_model::{Bytes, PoolId, VolumeName};

use super::{Lvm, pools::Place, report::Lv, tags};
use crate::backend::{Record, Still};

const LEAST_OVERWRITES: Bytes = Bytes::mib(16);

impl Lvm {
    /// A thin snapshot is a volume like any other, and needs nothing of its origin.
    pub(super) fn clone_thin(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        record: &Record,
        source: &VolumeName,
    ) -> Result<bool> {
        // One that is sealed may have moved, and be out of date.
        let is_whole = |lv: &Lv| lv.seal().is_none() && !lv.has_tag(tags::RESERVED);
        let source = self.find(pool, source)?.filter(|lv| lv.is_thin() && is_whole(lv) && lv.size <= record.bytes);
        let (Some(source), None) = (source, self.find(pool, name)?) else { return Ok(false) };
        let tags = tags::of_clone(name, record, &source)?;
        let arguments = ["--snapshot"].into_iter().chain(tags.iter().flat_map(|tag| ["--addtag", tag]));
        if let Err(error) = self.create(name.as_str(), &source.path(), &Vec::from_iter(arguments)) {
            // As when a backup's hook has frozen the filesystem. It can then be copied as it is.
            tracing::warn!(volume = %source.name, "cannot take a thin snapshot: {error:#}");
            return self.find(pool, name)?.map_or(Ok(false), |_| Err(error));
        }
        if source.size < record.bytes {
            self.change(
                "lvextend",
                &["--size", &format!("{}b", record.bytes.get()), &format!("{}/{name}", source.group)],
            )?;
        }
        Ok(true)
    }

    /// A thick snapshot slows its origin's writes and keeps it from growing, so it serves only to be copied from.
    pub(super) fn take_still(&mut self, pool: &PoolId, name: &VolumeName, failures: u32) -> Result<Option<Still>> {
        self.remove_snapshots(pool, name, None)?;
        let lv = self.volume(pool, name)?;
        let thin = if lv.is_thin() {
            Some(self.take_snapshot(pool, &lv, None)?.1)
        } else {
            let room = room_for_overwrites(lv.size, self.place(pool)?.free_in_group(), failures);
            let Some(room) = room.filter(|_| self.ensure_idle(&lv).is_err()) else { return Ok(None) };
            let (size, tag) = (format!("{}b", room.get()), format!("{}{name}", tags::SNAPSHOT_OF));
            let arguments = ["--snapshot", "--chunksize", "64k", "--size", &size, "--addtag", &tag];
            self.create_thick(&format!("{}.base-a", lv.name), &lv.path(), &arguments)?;
            None
        };
        let still = self.place(pool)?.snapshots_of(name).next().cloned().context("the snapshot has gone")?;
        Ok(Some(Still { path: self.activate(&still)?, thin }))
    }

    /// LVM suspends a volume to take or remove a snapshot. Killed then, it leaves the volume's writers waiting.
    pub(super) fn resume_suspended(&mut self) {
        let volumes = self.rules.places(&self.report).filter(Place::can_be_changed).flat_map(|place| place.volumes());
        for path in Vec::from_iter(volumes.filter(|(_, lv)| lv.is_suspended()).map(|(_, lv)| lv.path())) {
            let outcome = self.change("lvchange", &["--refresh", &path]);
            tracing::warn!(volume = path, ?outcome, "found a volume suspended, and refreshed it");
        }
    }
}

/// An eighth of the volume at first, and all of it at the third attempt. It leaves half of what is free to new volumes.
fn room_for_overwrites(size: Bytes, free: Bytes, failures: u32) -> Option<Bytes> {
    // Beside the data it holds a table of it.
    let all = size.get() + size.get() / 64;
    let wanted = Bytes::new(all >> 3_u32.saturating_sub(2 * failures)).max(LEAST_OVERWRITES);
    Some(wanted.min(Bytes::new(free.get() / 2)).round_down_to(Bytes::mib(1))).filter(|room| *room >= LEAST_OVERWRITES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_for_overwrites_grows_with_each_overflow_and_leaves_some_free() {
        let room = |size, free, failures| room_for_overwrites(Bytes::mib(size), Bytes::mib(free), failures);
        assert_eq!([0, 1, 2].map(|failures| room(6400, 99_000, failures)), [812, 3250, 6500].map(Bytes::mib).map(Some));
        assert_eq!(
            [room(6400, 200, 2), room(8, 200, 0), room(6400, 20, 0)],
            [Some(Bytes::mib(100)), Some(Bytes::mib(16)), None]
        );
    }
}
