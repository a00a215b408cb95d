//! Sees to it that a pod with a raw device reads only zeros or its own data.
//!
//! A filesystem shows only what it wrote, so a volume is zeroed only once it is known to be used raw. Thick extents are
//! zeroed before they are reachable. A thin volume begins with no blocks, and its pool zeroes each that it gains.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_model::{Bytes, PoolId, VolumeName};

use super::{Lvm, device, report::Lv, tags, zeroing::Zeroing};
use crate::{backend::Zeroed, tool};

impl Lvm {
    pub(super) fn prepare_raw(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Option<Zeroed>> {
        let lv = self.volume(pool, name)?;
        let advice = |tag| format!("To give it to the pod as it is, run: lvchange --deltag {tag} {}", lv.path());
        ensure!(
            !lv.has_tag(tags::UNZEROED),
            "the volume was formatted without being zeroed, so as a raw device it may show an earlier tenant's data. {}",
            advice(tags::UNZEROED)
        );
        if let Some(thin_pool) = self.unzeroed_thin_pool(pool)? {
            self.turn_on_zeroing(&thin_pool)?;
        }
        if !lv.has_tag(tags::BLANK) {
            return Ok(None);
        }
        ensure!(
            self.is_untouched(pool, name, &lv)?,
            "the volume was written to before any pod had it, so it cannot be zeroed. {}",
            advice(tags::BLANK)
        );
        if lv.is_thin() { Ok(None) } else { self.zero(&lv) }
    }

    pub(super) fn prepare_filesystem(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        let lv = self.volume(pool, name)?;
        self.zeroings.remove(&lv.dm_uuid());
        // A block that mkfs writes in part could otherwise show an earlier filesystem's signature.
        if lv.has_tag(tags::BLANK) && self.unzeroed_thin_pool(pool)?.is_some() {
            let node = self.activate(&lv)?;
            if device::is_wiped(&node)? {
                device::wipe(&node).with_context(|| format!("cannot wipe {}", node.display()))?;
            }
        }
        Ok(())
    }

    /// Whether the volume's new blocks can hold what was there before.
    pub(super) fn inherits_bytes(&mut self, pool: &PoolId) -> Result<bool> {
        Ok(self.place(pool)?.thin_pool.is_none_or(|thin_pool| !thin_pool.zeroes_new_blocks()))
    }

    /// Zeroing a thin volume would not do: the pod could discard a block, write a part of it, and read the rest.
    pub(super) fn turn_on_zeroing(&mut self, thin_pool: &str) -> Result<()> {
        tracing::warn!(pool = thin_pool, "turning on zeroing, since the thin pool has a raw block volume");
        self.change("lvchange", &["--zero", "y", thin_pool])
    }

    /// `lvextend` shows new extents to the pod at once. So they are first taken by a logical volume of their own, zeroed
    /// there, and then handed over. Returns the volume's size, which stays as it is until then.
    pub(super) fn grow_zeroed(&mut self, pool: &PoolId, name: &VolumeName, bytes: Bytes) -> Result<Bytes> {
        let lv = self.volume(pool, name)?;
        if self.place(pool)?.growth_of(name).is_none() {
            ensure!(!lv.has_thick_snapshots(), "{} has snapshots, and LVM does not grow it", lv.path());
            let (size, tag) = (format!("{}b", (bytes - lv.size).get()), format!("{}{name}", tags::GROWTH_OF));
            let unwiped = ["--zero", "n", "--wipesignatures", "n", "--size", &size, "--addtag", &tag];
            self.create_thick(&format!("{}.growth", lv.name), &lv.group, &unwiped)?;
        }
        let growth = self.place(pool)?.growth_of(name).cloned().context("the room for the growth has gone")?;
        match self.zero(&growth) {
            Ok(Some(_)) => Ok(lv.size),
            Ok(None) => self.hand_over(&growth, &lv).map(|()| lv.size + growth.size),
            Err(error) => self.remove(&growth).and(Err(error)),
        }
    }

    /// After a crash between the two commands, the growth begins again.
    fn hand_over(&mut self, growth: &Lv, lv: &Lv) -> Result<()> {
        let extents = self.program.extents(&growth.path())?;
        ensure!(!extents.is_empty(), "LVM lists no extents for {}", growth.path());
        self.state = super::State::Outdated;
        // What a disk returns after a discard need not be zeros.
        self.program.change_with("lvremove", &["--yes", &growth.path()], "issue_discards=0")?;
        let (size, path) = (format!("+{}b", growth.size.get()), lv.path());
        let arguments =
            ["--alloc", "normal", "--size", &size, &path].into_iter().chain(extents.iter().map(String::as_str));
        self.change("lvextend", &Vec::from_iter(arguments))
    }

    /// Starts or carries on. `None` once all of it is zeroed.
    fn zero(&mut self, lv: &Lv) -> Result<Option<Zeroed>> {
        let mut bytes = lv.zeroed();
        if let Some(running) = self.zeroings.get(&lv.dm_uuid()).filter(|zeroing| !zeroing.has_ended()) {
            return Ok(Some(Zeroed { bytes: running.reached(), of: lv.size }));
        }
        if let Some(mut ended) = self.zeroings.remove(&lv.dm_uuid()) {
            bytes = ended.stop().with_context(|| format!("cannot zero {}", lv.path()))?;
            self.record_zeroed(lv, bytes)?;
        }
        if bytes >= lv.size {
            return Ok(None);
        }
        let zeroing = Zeroing::start(&self.activate(lv)?, bytes, lv.size, self.wake.clone())?;
        tracing::info!(volume = lv.path(), from = %bytes, to = %lv.size, "zeroing");
        self.zeroings.insert(lv.dm_uuid(), zeroing);
        Ok(Some(Zeroed { bytes, of: lv.size }))
    }

    /// So that a restart goes on from there.
    pub(super) fn record_zeroings(&mut self) {
        let reached = |lv: &Lv| Some((lv.clone(), self.zeroings.get(&lv.dm_uuid())?.reached()));
        for (lv, bytes) in Vec::from_iter(self.report.lvs.iter().filter_map(reached)) {
            if let Err(error) = self.record_zeroed(&lv, bytes) {
                tracing::warn!(volume = lv.path(), error = format!("{error:#}"), "cannot record how much is zeroed");
            }
        }
    }

    fn record_zeroed(&mut self, lv: &Lv, bytes: Bytes) -> Result<()> {
        if bytes <= lv.zeroed() {
            return Ok(());
        }
        self.retag(lv, &[tags::ZEROED], Some(&format!("{}{}", tags::ZEROED, bytes.get())))
    }

    fn unzeroed_thin_pool(&mut self, pool: &PoolId) -> Result<Option<String>> {
        Ok(self.place(pool)?.thin_pool.filter(|thin_pool| !thin_pool.zeroes_new_blocks()).map(Lv::path))
    }

    /// False if an admin has copied data onto a blank volume.
    fn is_untouched(&mut self, pool: &PoolId, name: &VolumeName, lv: &Lv) -> Result<bool> {
        if lv.zeroed() > Bytes::ZERO || self.zeroings.contains_key(&lv.dm_uuid()) {
            return Ok(true);
        }
        let node = self.activate(lv)?;
        let is_wiped = device::is_wiped(&node)?;
        if !is_wiped || !lv.is_thin() {
            return Ok(is_wiped);
        }
        // Blocks that a wipe took may hold earlier bytes beside its zeros.
        tool::run_accepting(Command::new("blkdiscard").arg(&node), &[0, 1, 2])?;
        // Only an active volume is measured, and LVM rounds no use down to zero.
        self.state = super::State::Outdated;
        Ok(self.volume(pool, name)?.data_percent == Some(0.0))
    }
}
