//! Asks a thin pool which blocks a volume has, and which have changed between two snapshots.

use std::{
    io::{BufRead, BufReader},
    ops::Range,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use berth_model::{PoolId, VolumeName};
use parking_lot::Mutex;

use super::{Lvm, report::Lv, tags};
use crate::{copy::Regions, tool};

/// A pool has one snapshot of its metadata at a time.
static METADATA_SNAPSHOT: Mutex<()> = Mutex::new(());

/// A thin volume or snapshot, as its pool knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThinDevice {
    /// A pool uses a number again, but not this.
    uuid: String,
    number: String,
    /// The pool's name in device-mapper.
    pool: String,
}

impl Lvm {
    pub(super) fn thin_device_of(&mut self, lv: &Lv) -> Result<ThinDevice> {
        let pool = [&lv.group, &lv.thin_pool].map(|name| name.replace('-', "--")).join("-");
        Ok(ThinDevice { uuid: lv.uuid.clone(), number: self.program.field(&lv.path(), "thin_id")?, pool })
    }

    /// Removes every snapshot but `base`, and takes a new one. Returns `base` too, if it is still there.
    pub(super) fn take_snapshot(
        &mut self,
        pool: &PoolId,
        lv: &Lv,
        base: Option<&ThinDevice>,
    ) -> Result<(Option<ThinDevice>, ThinDevice)> {
        let name = &lv.volume_name().context("the volume is not Berth's")?;
        let kept = self.remove_snapshots(pool, name, base.map(|base| &*base.uuid))?;
        let is_free = |new: &String| kept.as_ref().is_none_or(|kept| kept.name != *new);
        let new =
            ["a", "b"].map(|turn| format!("{}.base-{turn}", lv.name)).into_iter().find(is_free).unwrap_or_default();
        self.create(&new, &lv.path(), &["--snapshot", "--addtag", &format!("{}{name}", tags::SNAPSHOT_OF)])?;
        let made =
            self.place(pool)?.snapshots_of(name).find(|it| it.name == new).cloned().context("the snapshot has gone")?;
        Ok((base.filter(|_| kept.is_some()).cloned(), self.thin_device_of(&made)?))
    }

    /// Returns the one that is spared.
    pub(super) fn remove_snapshots(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        spared: Option<&str>,
    ) -> Result<Option<Lv>> {
        let place = self.place(pool)?;
        let (mut kept, others): (Vec<_>, Vec<_>) =
            place.snapshots_of(name).cloned().partition(|lv| Some(&*lv.uuid) == spared);
        others.iter().try_for_each(|lv| self.remove(lv)).map(|()| kept.pop())
    }
}

impl ThinDevice {
    /// Where it has blocks, and their size.
    pub fn mapped(&self, size: u64) -> Result<(Regions, u64)> {
        let mut mapped = Regions::none(size);
        let block = self.compare(self, |_, bytes| mapped.add(bytes))?;
        Ok((mapped, block))
    }

    /// Where it has blocks, and where it differs from an earlier snapshot.
    pub fn since(&self, base: Option<&Self>, size: u64) -> Result<(Regions, Option<Regions>)> {
        let (mut mapped, mut changed) = (Regions::none(size), Regions::none(size));
        self.compare(base.unwrap_or(self), |kind, bytes| {
            if kind != "left_only" {
                mapped.add(bytes.clone());
            }
            if kind != "same" {
                changed.add(bytes);
            }
        })?;
        Ok((mapped, base.map(|_| changed)))
    }

    fn compare(&self, left: &Self, found: impl FnMut(&str, Range<u64>)) -> Result<u64> {
        let _turn = METADATA_SNAPSHOT.lock();
        let tell = |message| {
            tool::run(Command::new("dmsetup").args(["message", &format!("{}-tpool", self.pool), "0", message]))
        };
        // A crash leaves it reserved.
        tell("reserve_metadata_snap")
            .or_else(|_| tell("release_metadata_snap").and_then(|_| tell("reserve_metadata_snap")))?;
        let delta = || {
            // Its output grows with the volume, so it is read as it comes.
            let mut command = Command::new("timeout");
            command.args(["600", "thin_delta", "--metadata-snap", "--snap1", &left.number, "--snap2", &self.number]);
            command.arg(format!("/dev/mapper/{}_tmeta", self.pool)).stdin(Stdio::null()).stdout(Stdio::piped());
            let mut child = command.spawn().context("cannot run thin_delta")?;
            let block = child.stdout.take().context("no output").and_then(|output| read(BufReader::new(output), found));
            let status = child.wait()?;
            ensure!(status.success(), "thin_delta failed ({status})");
            block
        };
        let block = delta();
        tell("release_metadata_snap").and(block)
    }
}

/// Returns the size of a block. Anything that is not understood is an error, since a missed change would lose data.
fn read(output: impl BufRead, mut found: impl FnMut(&str, Range<u64>)) -> Result<u64> {
    let (mut block, mut is_complete) = (None, false);
    for line in output.lines() {
        let line = line?;
        let number = |name: &str| {
            let value = line
                .split_once(&format!(" {name}=\""))
                .and_then(|(_, rest)| rest.split('"').next()?.parse::<u64>().ok());
            value.with_context(|| format!("thin_delta gave no {name} in {line:.200}"))
        };
        match line.trim().trim_matches(['<', '>']).split(' ').next().unwrap_or_default() {
            "superblock" => block = Some(number("data_block_size")? * 512),
            "/superblock" => is_complete = true,
            "" | "diff" | "/diff" => {}
            kind => {
                ensure!(
                    ["same", "different", "left_only", "right_only"].contains(&kind),
                    "thin_delta said {line:.200}"
                );
                let (block, begin) = (block.context("thin_delta gave no block size")?, number("begin")?);
                found(kind, begin * block..(begin + number("length")?) * block);
            }
        }
    }
    block.filter(|_| is_complete).context("thin_delta's output is cut short")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_in_the_pools_blocks_and_output_that_is_cut_or_strange_is_refused() {
        let output = "<superblock uuid=\"\" data_block_size=\"128\">\n  <diff left=\"1\" right=\"2\">\n    \
                      <right_only begin=\"2\" length=\"1\"/>\n  </diff>\n</superblock>\n";
        let mut ranges = Vec::new();
        assert_eq!(read(output.as_bytes(), |kind, bytes| ranges.push((kind.to_owned(), bytes))).unwrap(), 64 << 10);
        assert_eq!(ranges, [("right_only".into(), 128 << 10..192 << 10)]);
        for broken in [output.replace("</superblock>", ""), output.replace("right_only", "range")] {
            assert!(read(broken.as_bytes(), |_, _| {}).is_err());
        }
    }
}
