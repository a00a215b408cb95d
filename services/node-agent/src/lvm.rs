//! Pools that are LVM volume groups or thin pools. All that is known of a volume is in its tags.

mod command;
mod device;
mod filter;
mod foreign;
mod pools;
mod raw;
mod report;
mod snapshots;
mod tags;
mod tenants;
#[cfg(test)]
mod tests;
mod thin;
mod zeroing;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use berth_crds::{Layout, NodeStorageSpec, Seal};
use berth_model::{Bytes, MAX_POOLS_PER_NODE, PoolId, VolumeName};
use tokio::sync::Notify;

use self::{
    command::Program,
    pools::{Place, Rules},
    report::{Lv, Report},
    zeroing::Zeroing,
};
pub use self::{device::is_wiped, thin::ThinDevice};
use crate::{
    backend::{Backend, Contents, Depth, Record, ScannedPool, Source, Still, VolumeMode, Zeroed},
    config::{LvmConfig, Pools},
};

pub struct Lvm {
    program: Program,
    rules: Rules,
    /// The latest that could be read. It outlasts a failure, which is no sign that volumes are lost.
    report: Report,
    state: State,
    /// By [`Lv::dm_uuid`].
    zeroings: HashMap<String, Zeroing>,
    wake: Arc<Notify>,
}

enum State {
    Outdated,
    Current,
    /// Not tried again until the next full scan.
    Failed(String),
}

impl Lvm {
    pub fn new(config: Vec<LvmConfig>, max_pools: usize, host_proc: Option<PathBuf>, wake: Arc<Notify>) -> Self {
        let program = Program::new("lvm", named_devices(&config), host_proc);
        let rules = Rules { config, max_pools, policy: NodeStorageSpec::default() };
        Self { program, rules, report: Report::default(), state: State::Outdated, zeroings: HashMap::new(), wake }
    }

    fn read(&mut self) -> Result<()> {
        if matches!(self.state, State::Outdated) {
            self.state = match self.program.read() {
                Ok(report) => {
                    self.report = report;
                    State::Current
                }
                Err(error) => State::Failed(format!("{error:#}")),
            };
        }
        match &self.state {
            State::Failed(cause) => Err(anyhow!("{cause}")),
            _ => Ok(()),
        }
    }

    fn change(&mut self, command: &str, arguments: &[&str]) -> Result<()> {
        self.state = State::Outdated;
        self.program.change(command, arguments)
    }

    /// For a change that takes and frees no room, and so is not worth a new report unless it fails.
    fn adjust(&mut self, command: &str, arguments: &[&str]) -> Result<()> {
        self.program.change(command, arguments).inspect_err(|_| self.state = State::Outdated)
    }

    /// In one step. Removes the tags that begin as any of `removed`.
    fn retag(&mut self, lv: &Lv, removed: &[&str], added: Option<&str>) -> Result<()> {
        let is_removed = |tag: &&str| removed.iter().any(|start| tag.starts_with(start));
        let removed = Vec::from_iter(lv.tags.split(',').filter(is_removed).map(str::to_owned));
        let added = Vec::from_iter(added.filter(|tag| !lv.has_tag(tag)).map(str::to_owned));
        let flags = removed.iter().map(|tag| ["--deltag", tag]).chain(added.iter().map(|tag| ["--addtag", tag]));
        let arguments = Vec::from_iter(flags.flatten());
        if !arguments.is_empty() {
            self.adjust("lvchange", &[&arguments[..], &[&lv.path()]].concat())?;
            self.report.lvs.iter_mut().filter(|it| it.uuid == lv.uuid).for_each(|it| it.retag(&removed, &added));
        }
        Ok(())
    }

    /// Under a stricter policy than `normal`, a group would not give all the room that it reports.
    fn create_thick(&mut self, name: &str, group: &str, arguments: &[&str]) -> Result<()> {
        self.create(name, group, &[&["--alloc", "normal", "--ignoreactivationskip"], arguments].concat())
    }

    /// Only the agent activates a volume. The host would show what a tenant wrote in it to udev as it boots.
    fn create(&mut self, name: &str, target: &str, arguments: &[&str]) -> Result<()> {
        self.change("lvcreate", &[arguments, &["--setactivationskip", "y", "--yes", "--name", name, target]].concat())
    }

    fn place(&mut self, pool: &PoolId) -> Result<Place<'_>> {
        self.read()?;
        let place = self.rules.places(&self.report).find(|place| place.id() == *pool);
        place.with_context(|| format!("pool {pool} is not on this node"))
    }

    fn find(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Option<Lv>> {
        Ok(self.place(pool)?.volumes().remove(name).cloned())
    }

    fn volume(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Lv> {
        self.find(pool, name)?.with_context(|| format!("no logical volume is tagged as {name}"))
    }

    /// Puts right what a reboot, an admin or an earlier release left otherwise than the agent needs it.
    fn maintain(&mut self) {
        self.resume_suspended();
        let (mut dormant, mut unzeroed, mut unguarded) = (Vec::new(), Vec::new(), Vec::new());
        for place in self.rules.places(&self.report).filter(Place::can_be_changed) {
            let volumes = place.volumes();
            // A volume that has been in use since before these tags existed has neither.
            let is_raw = |lv: &&Lv| {
                lv.has_tag(tags::RAW) || (!lv.has_tag(tags::UNZEROED) && device::is_raw_in_use(&lv.dm_uuid()))
            };
            // A thin pool cannot be measured until it is active, and after a reboot nothing else may activate it.
            dormant.extend(place.thin_pool.filter(|_| self.rules.may_activate(&place)).map(Lv::path));
            unzeroed.extend(
                place.thin_pool.filter(|pool| !pool.zeroes_new_blocks() && volumes.values().any(is_raw)).map(Lv::path),
            );
            unguarded.extend(volumes.values().filter(|lv| !lv.skips_activation()).map(|lv| lv.path()));
        }
        let mut outcomes =
            Vec::from_iter(dormant.iter().map(|pool| self.change("lvchange", &["--activate", "y", pool])));
        outcomes.extend(unzeroed.iter().map(|pool| self.turn_on_zeroing(pool)));
        if !unguarded.is_empty() {
            let arguments = ["--setactivationskip", "y"].into_iter().chain(unguarded.iter().map(String::as_str));
            outcomes.push(self.change("lvchange", &Vec::from_iter(arguments)));
        }
        outcomes.into_iter().filter_map(Result::err).for_each(|error| tracing::warn!("{error:#}"));
        self.record_zeroings();
    }

    fn activate(&mut self, lv: &Lv) -> Result<PathBuf> {
        let (path, node, uuid) = (lv.path(), lv.device_node(), lv.dm_uuid());
        device::remove_if_stale(&node, &uuid).with_context(|| format!("cannot remove {}", node.display()))?;
        if !lv.is_suspended() && device::leads_to(&node, &uuid) && device::probe(&node).is_ok() {
            return Ok(node);
        }
        if !lv.is_suspended() {
            self.adjust("lvchange", &["--activate", "y", "--ignoreactivationskip", &path])?;
        }
        // Activation makes no node for a volume that was active already.
        if !device::leads_to(&node, &uuid) {
            self.adjust("vgmknodes", &[&path])?;
        }
        ensure!(device::leads_to(&node, &uuid), "{} is not the device of {path}", node.display());
        // A disk that returns has a new number, and a command that was killed may leave its volume suspended.
        if lv.is_suspended() || device::probe(&node).is_err() {
            self.change("lvchange", &["--refresh", &path])?;
        }
        device::probe(&node).with_context(|| format!("cannot read {}", node.display()))?;
        Ok(node)
    }

    fn ensure_idle(&mut self, lv: &Lv) -> Result<()> {
        device::ensure_unmounted(&lv.dm_uuid())?;
        device::ensure_unheld(&self.activate(lv)?)
    }

    fn remove(&mut self, lv: &Lv) -> Result<()> {
        ensure!(!lv.is_partial(), "the volume is on a missing disk, which may return with the data");
        ensure!(!lv.has_thick_snapshots(), "{} has snapshots, which would be removed with it", lv.path());
        device::ensure_unmounted(&lv.dm_uuid())?;
        self.zeroings.remove(&lv.dm_uuid());
        self.change("lvremove", &["--yes", &lv.path()])
    }
}

fn named_devices(config: &[LvmConfig]) -> Vec<PathBuf> {
    config.iter().flat_map(|pools| pools.devices.clone()).collect()
}

impl Backend for Lvm {
    fn add_pools(&mut self, all: &Pools) {
        self.program.name_devices(named_devices(&all.lvm));
        (self.rules.config, self.rules.max_pools) = (all.lvm.clone(), MAX_POOLS_PER_NODE - all.directories.len());
        self.state = State::Outdated;
    }

    fn set_policy(&mut self, policy: &NodeStorageSpec) {
        self.rules.policy.clone_from(policy);
    }

    fn recover(&mut self) {
        if !self.rules.config.is_empty() && self.read().is_ok() {
            self.resume_suspended();
        }
        self.state = State::Outdated;
    }

    fn scan(&mut self, depth: Depth) -> Vec<ScannedPool> {
        if self.rules.config.is_empty() {
            return Vec::new();
        }
        if depth == Depth::Full {
            self.program.forget_host_if_old();
            self.state = State::Outdated;
            if self.read().is_ok() {
                self.maintain();
            }
        }
        let failure = self.read().err().map(|error| error.to_string());
        self.rules.scan(&self.report, failure.as_deref())
    }

    /// The reservation is the logical volume itself, made in one step with the tag that keeps pods from it.
    fn reserve(&mut self, pool: &PoolId, name: &VolumeName, record: &Record) -> Result<()> {
        let place = self.place(pool)?;
        if place.volumes().contains_key(name) {
            return Ok(());
        }
        let (target, is_thin, size) = (place.name(), place.thin_pool.is_some(), format!("{}b", record.bytes.get()));
        let tags = tags::of_new_volume(name, record)?;
        let tags = Vec::from_iter(tags.iter().flat_map(|tag| ["--addtag", tag]));
        let (name, target) = (name.as_str(), target.as_str());
        match is_thin {
            // It stays inactive, so LVM writes nothing to it, and it has no block of an earlier tenant's.
            true => self.create(name, target, &[&["--thin", "--virtualsize", &size], &tags[..]].concat()),
            false => {
                let wiped = ["--zero", "y", "--wipesignatures", "y", "--size", &size];
                self.create_thick(name, target, &[&wiped, &tags[..]].concat())
            }
        }
    }

    fn reserve_clone(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        record: &Record,
        source: &VolumeName,
    ) -> Result<bool> {
        self.clone_thin(pool, name, record, source)
    }

    fn release(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        self.find(pool, name)?.filter(|lv| lv.has_tag(tags::RESERVED)).map_or(Ok(()), |lv| self.remove(&lv))
    }

    /// Wipes again, because an `lvcreate` that was killed may have stopped short of that.
    fn make(&mut self, pool: &PoolId, name: &VolumeName, _: Option<Layout>) -> Result<()> {
        let lv = self.volume(pool, name)?;
        if !lv.has_tag(tags::RESERVED) {
            return Ok(());
        }
        if !lv.is_thin() {
            let node = self.activate(&lv)?;
            device::wipe(&node).with_context(|| format!("cannot wipe {}", node.display()))?;
        }
        self.retag(&lv, &[tags::RESERVED], None)
    }

    fn grow(&mut self, pool: &PoolId, name: &VolumeName, bytes: Bytes) -> Result<Bytes> {
        let lv = self.volume(pool, name)?;
        let may_be_raw = !lv.is_thin() && !lv.has_tag(tags::BLANK) && !lv.has_tag(tags::UNZEROED);
        if (may_be_raw && lv.size < bytes) || self.place(pool)?.growth_of(name).is_some() {
            return self.grow_zeroed(pool, name, bytes);
        }
        if lv.size < bytes {
            self.change("lvextend", &["--alloc", "normal", "--size", &format!("{}b", bytes.get()), &lv.path()])?;
        }
        Ok(lv.size.max(bytes))
    }

    fn is_blank(&mut self, pool: &PoolId, name: &VolumeName) -> Result<bool> {
        Ok(self.find(pool, name)?.is_none_or(|lv| lv.has_tag(tags::BLANK)))
    }

    fn prepare(&mut self, pool: &PoolId, name: &VolumeName, mode: VolumeMode) -> Result<Option<Zeroed>> {
        match mode {
            VolumeMode::Block => self.prepare_raw(pool, name),
            VolumeMode::Filesystem => self.prepare_filesystem(pool, name).map(|()| None),
        }
    }

    fn open(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Source> {
        let lv = self.volume(pool, name)?;
        Ok(Source::Device { path: self.activate(&lv)?, is_blank: lv.has_tag(tags::BLANK) })
    }

    fn mark_used(&mut self, pool: &PoolId, name: &VolumeName, mode: VolumeMode) -> Result<()> {
        let is_raw = mode == VolumeMode::Block;
        ensure!(!is_raw || self.prepare_raw(pool, name)?.is_none(), "the volume has grown, and is being zeroed");
        let lv = self.volume(pool, name)?;
        let is_unzeroed = !lv.has_tag(tags::RAW) && self.inherits_bytes(pool)?;
        let tag = if is_raw { Some(tags::RAW) } else { is_unzeroed.then_some(tags::UNZEROED) };
        self.retag(&lv, &[tags::BLANK, tags::ZEROED], tag)
    }

    fn erase(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        // Nothing is destroyed on the word of an old report.
        self.state = State::Outdated;
        self.drop_snapshots(pool, name)?;
        if let Some(growth) = self.place(pool)?.growth_of(name).cloned() {
            self.remove(&growth)?;
        }
        if let Some(lv) = self.find(pool, name)? {
            self.remove(&lv)?;
        }
        self.wake.notify_one();
        Ok(())
    }

    fn seal(&mut self, pool: &PoolId, name: &VolumeName, seal: Option<Seal>) -> Result<()> {
        let (lv, (own, others)): (_, (Vec<_>, Vec<_>)) =
            (self.volume(pool, name)?, tags::SEALS.into_iter().partition(|(kind, _)| Some(*kind) == seal));
        self.retag(&lv, &Vec::from_iter(others.into_iter().map(|(_, tag)| tag)), own.first().map(|(_, tag)| *tag))
    }

    fn ensure_unused(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        let lv = self.volume(pool, name)?;
        self.ensure_idle(&lv)
    }

    fn contents(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Contents> {
        let lv = self.volume(pool, name)?;
        let path = self.activate(&lv)?;
        // An admin may have copied data onto a volume that no pod has had.
        let is_blank = lv.has_tag(tags::BLANK) && device::is_wiped(&path)?;
        Ok(Contents::Blocks { sector_size: device::sector_size(&path)?, is_blank, path })
    }

    /// A filesystem works on smaller sectors than it was made for. What a pod put on a raw device may not.
    fn fit_sectors(&mut self, pool: &PoolId, name: &VolumeName, size: u32, mode: VolumeMode) -> Result<()> {
        let lv = self.volume(pool, name)?;
        let own = device::sector_size(&self.activate(&lv)?)?;
        let fits = own == size || (own < size && mode == VolumeMode::Filesystem);
        ensure!(fits, "the volume was written with sectors of {size} bytes, and the target's disk has {own}");
        Ok(())
    }

    fn find_foreign(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> Result<Option<Bytes>> {
        Ok(Some(self.foreign(pool, name, origin)?.size))
    }

    fn ensure_foreign_unused(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> Result<()> {
        let lv = self.foreign(pool, name, origin)?;
        self.ensure_idle(&lv)
    }

    fn take_over(&mut self, pool: &PoolId, name: &VolumeName, origin: &str, mode: VolumeMode) -> Result<()> {
        self.rename_and_tag(pool, name, origin, mode)
    }

    fn thin_device(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Option<ThinDevice>> {
        Some(self.volume(pool, name)?).filter(Lv::is_thin).map(|lv| self.thin_device_of(&lv)).transpose()
    }

    fn snapshot(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        base: Option<&ThinDevice>,
    ) -> Result<Option<(Option<ThinDevice>, ThinDevice)>> {
        Some(self.volume(pool, name)?).filter(Lv::is_thin).map(|lv| self.take_snapshot(pool, &lv, base)).transpose()
    }

    fn still(&mut self, pool: &PoolId, name: &VolumeName, failures: u32) -> Result<Option<Still>> {
        self.take_still(pool, name, failures)
    }

    fn drop_snapshots(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        self.remove_snapshots(pool, name, None).map(drop)
    }
}
