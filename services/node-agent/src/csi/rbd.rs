//! RBD volumes. A device is mapped only under a grant, and is not opened until its client is on record.

mod boot;
mod device;
mod record;
pub mod sweep;

use std::{collections::BTreeSet, path::Path};

use anyhow::Context;
use berth_ceph::{Ceph, Image};
use berth_crds::{Access, AccessMode, AccessRefusal, Boot, Grant, NetworkVolume};
use berth_csi::{Capability, Sharing};
use berth_model::{Driver, NodeName, VolumeName};
use kube::{Api, Client};
use parking_lot::Mutex;

use self::{device::Device, record::Records};
use super::{
    error::{Error, Result},
    stage,
    store::Store,
};
use crate::{
    mount_table::MountTable,
    volumes::{Opened, Unavailable},
};

pub struct Rbd {
    node: NodeName,
    boot: Boot,
    ceph: Ceph,
    records: Records,
    /// The volumes of which this node may have a client, in the kernel or on record.
    tracked: Mutex<BTreeSet<VolumeName>>,
}

impl Store for Rbd {
    fn driver(&self) -> Driver {
        Driver::Rbd
    }

    fn open(&self, name: &VolumeName) -> Result<Opened, Unavailable> {
        let device = Device::all_of(name)?.pop().ok_or_else(not_mapped)?;
        Ok(Opened::unpinned(device.source(false), device.bytes))
    }

    fn stage(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<()> {
        self.tracked.lock().insert(name.clone());
        self.map_and_mount(name, staging, how).inspect_err(|cause| {
            if let Err(error) = self.give_up(name, cause) {
                tracing::warn!(volume = %name, "cannot undo a failed staging: {error}");
            }
        })
    }

    /// Succeeds only once the unmap is on record, or the detach that follows would fence.
    fn unstage(&self, name: &VolumeName, staging: &Path) -> Result<()> {
        stage::unstage(staging)?;
        let volume = match self.records.get(name) {
            Err(Error::NoNetworkVolume) => {
                return Ok(Device::all_of(name)?.iter().try_for_each(|it| it.unmap(false))?);
            }
            volume => volume?,
        };
        Device::all_of(name)?.iter().try_for_each(|device| release(device, &volume))?;
        self.report(name).map(drop)
    }

    /// The kubelet does not know that a fence has ended its staging, so this stages again if need be.
    fn open_to_publish(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<Opened> {
        self.stage(name, staging, how)?;
        Ok(self.open(name)?)
    }

    /// The kubelet sends only the first of a PV's access modes. The grant was made from all of them.
    fn sharing(&self, name: &VolumeName, asked: Sharing) -> Result<Sharing> {
        if asked != Sharing::Readers {
            return Ok(asked);
        }
        Ok(match self.records.get(name)?.access().may_map(&self.node)?.mode {
            AccessMode::ReadWrite => Sharing::Writers,
            AccessMode::ReadOnly => Sharing::Readers,
        })
    }

    /// A fenced node's kubelet asks too, until it learns that its pod has gone. Its device has the size of old.
    fn open_to_expand(&self, name: &VolumeName) -> Result<Opened> {
        let volume = self.records.get(name)?;
        let device = recorded(volume.access(), &self.node, Device::all_of(name)?)?.ok_or_else(not_mapped)?;
        Ok(Opened::unpinned(device.source(false), device.refresh()?))
    }
}

impl Rbd {
    pub fn new(node: NodeName, ceph: Ceph, kube: Client) -> anyhow::Result<Self> {
        let boot = boot::read(Path::new("/"))?;
        Ok(Self { node, boot, ceph, records: Records(Api::all(kube)), tracked: Mutex::default() })
    }

    fn map_and_mount(&self, name: &VolumeName, staging: &Path, how: &Capability) -> Result<()> {
        let volume = self.settle(name)?;
        let grant = volume.access().may_map(&self.node)?;
        let device = match recorded(volume.access(), &self.node, Device::all_of(name)?)? {
            Some(device) => device,
            None => {
                // What an earlier mapping left mounted could pass for the new one, whose number may be the same.
                stage::unstage(staging)?;
                self.map(&volume, grant)?
            }
        };
        if grant.mode == AccessMode::ReadOnly {
            return stage::stage_read_only(&device.path(), staging, &how.access);
        }
        let is_blank = !volume.status.as_ref().is_some_and(|status| status.used);
        stage::stage(&device.source(is_blank), staging, &how.access, || self.mark_used(name, &device))
    }

    fn map(&self, volume: &NetworkVolume, grant: &Grant) -> Result<Device> {
        let name = volume.volume_name();
        let is_read_only = grant.mode == AccessMode::ReadOnly;
        let mapped = Image::new(&volume.spec.pool, name.as_str()).and_then(|image| self.ceph.map(&image, is_read_only));
        let path = mapped.context("cannot map the image")?;
        let device = Device::all_of(&name)?.into_iter().find(|device| device.path() == path);
        let device = device.with_context(|| format!("the kernel does not list {}", path.display()))?;
        self.records.edit(&name, |volume| {
            let mapping = device.mapping(&self.boot);
            Ok(volume.edit_access(|access| access.record_mapping(&self.node, &grant.attachment, mapping))?)
        })?;
        tracing::info!(volume = %name, device = %path.display(), client = %device.client, "mapped");
        Ok(device)
    }

    fn mark_used(&self, name: &VolumeName, device: &Device) -> Result<()> {
        let mark = |volume: &mut NetworkVolume| {
            if !volume.access().may_use(&self.node, device.client) {
                return Err(AccessRefusal::NotGranted(self.node.clone()).into());
            }
            volume.edit_status(|status| status.used = true);
            Ok(())
        };
        self.records.edit(name, mark).map(drop)
    }

    /// The kubelet does not unstage what failed to stage, so a device that nothing uses is unmapped here.
    fn give_up(&self, name: &VolumeName, cause: &Error) -> Result<()> {
        let table = MountTable::read()?;
        Device::all_of(name)?.iter().filter(|it| it.mounts(&table).is_empty()).try_for_each(|it| it.unmap(false))?;
        self.report(name)?;
        let explain = |volume: &mut NetworkVolume| {
            volume.edit_access(|access| access.report_error(&self.node, cause.to_string()));
            Ok(())
        };
        self.records.edit(name, explain).map(drop)
    }

    /// Removes every mapping but the one on record, and reports what is left.
    fn settle(&self, name: &VolumeName) -> Result<NetworkVolume> {
        let volume = self.records.get(name)?;
        let is_stray = |device: &&Device| !volume.access().may_use(&self.node, device.client);
        Device::all_of(name)?.iter().filter(is_stray).try_for_each(|device| release(device, &volume))?;
        self.report(name)
    }

    /// Confirms unmaps, and shows fenced clients gone.
    fn report(&self, name: &VolumeName) -> Result<NetworkVolume> {
        self.records.edit(name, |volume| {
            let present = Vec::from_iter(Device::all_of(name)?.iter().map(|device| device.client));
            volume.edit_access(|access| access.report_clients(&self.node, &self.boot, &present));
            Ok(())
        })
    }
}

/// The one device that the node may use, if it has mapped one under its grant.
fn recorded(access: &Access, node: &NodeName, devices: Vec<Device>) -> Result<Option<Device>> {
    access.may_map(node)?;
    Ok(devices.into_iter().find(|device| access.may_use(node, device.client)))
}

fn not_mapped() -> Unavailable {
    Unavailable::Lost("the volume is not mapped on this node".into())
}

/// Never from under a pod: the kernel would give the device's number to the next image, and the pod could open that.
fn release(device: &Device, volume: &NetworkVolume) -> Result<()> {
    let table = MountTable::read()?;
    let stagings = device.mounts(&table).into_iter().map(|mount| {
        stage::kubelet_staging_path(&mount.point).ok_or_else(|| Error::StillPublished(mount.point.clone()))
    });
    stagings.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(stage::unstage)?;
    let is_fenced = volume.access().fences.iter().any(|fence| fence.client == device.client);
    Ok(device.unmap(is_fenced)?)
}
