//! Pools that are LVM volume groups or thin pools. All that is known of a volume is in its tags.

mod command;
mod device;
mod loops;
mod pools;
mod report;
mod tags;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use berth_crds::NodeStorageSpec;
use berth_model::{Bytes, PoolId, VolumeName};
use tokio::sync::Notify;

use self::{
    command::Program,
    pools::{Place, Rules},
    report::{Lv, Report},
};
use crate::{
    backend::{Backend, Depth, Record, ScannedPool, Source},
    config::LvmConfig,
};

pub struct Lvm {
    program: Program,
    rules: Rules,
    /// The latest that could be read. It outlasts a failure, which is no sign that volumes are lost.
    report: Report,
    state: State,
    wake: Arc<Notify>,
}

enum State {
    Outdated,
    Current,
    /// Not tried again until the next full scan.
    Failed(String),
}

impl Lvm {
    pub fn new(config: Vec<LvmConfig>, max_pools: usize, wake: Arc<Notify>) -> Self {
        let rules = Rules { config, max_pools, policy: NodeStorageSpec::default() };
        Self { program: Program::new("lvm"), rules, report: Report::default(), state: State::Outdated, wake }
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

    fn untag(&mut self, lv: &Lv, tag: &str) -> Result<()> {
        self.adjust("lvchange", &["--deltag", tag, &lv.path()])?;
        self.report.lvs.iter_mut().filter(|it| it.dm_uuid() == lv.dm_uuid()).for_each(|it| it.remove_tag(tag));
        Ok(())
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

    /// A thin pool cannot be measured until it is active, and after a reboot nothing else may activate it.
    fn activate_thin_pools(&mut self) {
        let dormant = self.rules.places(&self.report).filter(|place| self.rules.may_activate(place));
        for path in Vec::from_iter(dormant.filter_map(|place| place.thin_pool.map(Lv::path))) {
            if let Err(error) = self.change("lvchange", &["--activate", "y", &path]) {
                tracing::warn!(pool = path, error = format!("{error:#}"), "cannot activate a thin pool");
            }
        }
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

    fn remove(&mut self, lv: &Lv) -> Result<()> {
        ensure!(!lv.is_partial(), "the volume is on a missing disk, which may return with the data");
        ensure!(!lv.has_thick_snapshots(), "{} has snapshots, which would be removed with it", lv.path());
        device::ensure_unmounted(&lv.dm_uuid())?;
        self.change("lvremove", &["--yes", &lv.path()])
    }
}

impl Backend for Lvm {
    fn set_policy(&mut self, policy: &NodeStorageSpec) {
        self.rules.policy.clone_from(policy);
    }

    fn scan(&mut self, depth: Depth) -> Vec<ScannedPool> {
        if self.rules.config.is_empty() {
            return Vec::new();
        }
        if depth == Depth::Full {
            self.program.forget_configuration();
            self.state = State::Outdated;
            if self.read().is_ok() {
                self.activate_thin_pools();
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
        let (target, size) = (place.name(), format!("{}b", record.bytes.get()));
        let mut arguments = match place.thin_pool {
            Some(_) => vec!["--thin", "--virtualsize", &size],
            None => vec!["--zero", "y", "--wipesignatures", "y", "--size", &size],
        };
        let tags = tags::of_new_volume(name, record)?;
        arguments.extend(tags.iter().flat_map(|tag| ["--addtag", tag]));
        arguments.extend(["--yes", "--name", name.as_str(), target.as_str()]);
        self.change("lvcreate", &arguments)
    }

    fn release(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        self.find(pool, name)?.filter(|lv| lv.has_tag(tags::RESERVED)).map_or(Ok(()), |lv| self.remove(&lv))
    }

    /// Wipes again, because an `lvcreate` that was killed may have stopped short of that.
    fn make(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        let lv = self.volume(pool, name)?;
        if !lv.has_tag(tags::RESERVED) {
            return Ok(());
        }
        if !self.place(pool)?.thin_pool.is_some_and(Lv::zeroes_new_blocks) {
            let node = self.activate(&lv)?;
            device::wipe(&node).with_context(|| format!("cannot wipe {}", node.display()))?;
        }
        self.untag(&lv, tags::RESERVED)
    }

    fn grow(&mut self, pool: &PoolId, name: &VolumeName, bytes: Bytes) -> Result<Bytes> {
        let lv = self.volume(pool, name)?;
        if lv.size < bytes {
            self.change("lvextend", &["--size", &format!("{}b", bytes.get()), &lv.path()])?;
        }
        Ok(lv.size.max(bytes))
    }

    fn is_blank(&mut self, pool: &PoolId, name: &VolumeName) -> Result<bool> {
        Ok(self.find(pool, name)?.is_none_or(|lv| lv.has_tag(tags::BLANK)))
    }

    fn open(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Source> {
        let lv = self.volume(pool, name)?;
        Ok(Source::Device { path: self.activate(&lv)?, is_blank: lv.has_tag(tags::BLANK) })
    }

    fn mark_used(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        let lv = self.volume(pool, name)?;
        if !lv.has_tag(tags::BLANK) {
            return Ok(());
        }
        self.untag(&lv, tags::BLANK)
    }

    fn erase(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        // Nothing is destroyed on the word of an old report.
        self.state = State::Outdated;
        if let Some(lv) = self.find(pool, name)? {
            self.remove(&lv)?;
        }
        self.wake.notify_one();
        Ok(())
    }
}
