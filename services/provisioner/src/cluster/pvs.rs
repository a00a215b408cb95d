//! One driver's PVs, and the volumes that they go with.

use std::collections::HashMap;

use berth_model::{MultiMap, PvName, VolumeName};

use crate::pv::Pv;

#[derive(Default)]
pub struct Pvs {
    by_name: HashMap<PvName, Pv>,
    by_handle: MultiMap<VolumeName, PvName>,
}

impl Pvs {
    /// Returns the volumes to look at.
    pub fn set(&mut self, name: &PvName, pv: Option<Pv>) -> Vec<VolumeName> {
        let old = self.by_name.remove(name);
        old.iter().for_each(|old| self.by_handle.remove(&old.handle, name));
        pv.iter().for_each(|new| self.by_handle.insert(&new.handle, name));
        let woken =
            old.iter().flat_map(|old| [old.volume(), old.handle.clone()]).chain(pv.iter().map(Pv::volume)).collect();
        self.by_name.extend(pv.map(|pv| (name.clone(), pv)));
        woken
    }

    pub fn all(&self) -> impl Iterator<Item = &Pv> {
        self.by_name.values()
    }

    pub fn get(&self, name: &PvName) -> Option<&Pv> {
        self.by_name.get(name)
    }

    /// `None` also for a copy other than the one that its PV refers to.
    pub fn of(&self, volume: &VolumeName) -> Option<&Pv> {
        let named = self.by_name.get(volume.as_str()).or_else(|| self.get(&volume.pv()));
        named.filter(|pv| pv.volume() == *volume)
    }

    /// Whether a PV other than its own refers to the volume's data.
    pub fn is_aliased(&self, volume: &VolumeName) -> bool {
        self.by_handle.get(volume).any(|name| self.of(volume).is_none_or(|own| own.name != *name))
    }
}
