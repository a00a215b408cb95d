//! One driver's PVs, and the volumes that they go with.

use std::collections::HashSet;

use berth_model::{MultiMap, PvName, VolumeName};

use super::shelf::Shelf;
use crate::pv::Pv;

#[derive(Default)]
pub struct Pvs {
    by_name: Shelf<PvName, Pv>,
    /// Those whose name is not their handle.
    by_handle: MultiMap<VolumeName, PvName>,
    available: HashSet<PvName>,
}

impl Pvs {
    /// Returns the volumes to look at.
    pub fn set(&mut self, name: &PvName, pv: Option<Pv>) -> Vec<VolumeName> {
        let old = self.by_name.remove(name);
        old.iter().for_each(|old| self.by_handle.remove(&old.handle, name));
        self.available.remove(name);
        let woken =
            old.iter().flat_map(|old| [old.volume(), old.handle.clone()]).chain(pv.iter().map(Pv::volume)).collect();
        if let Some(new) = pv {
            if new.handle != name.volume() {
                self.by_handle.insert(&new.handle, name);
            }
            self.available.extend(new.available.is_some().then(|| name.clone()));
            self.by_name.insert(name.clone(), new);
        }
        woken
    }

    pub fn fold(&mut self) {
        self.by_name.fold();
    }

    pub fn name(&self, name: &str) -> Option<&PvName> {
        self.by_name.key(name)
    }

    /// Those that a claim could bind.
    pub fn available(&self) -> impl Iterator<Item = &Pv> {
        self.available.iter().filter_map(|name| self.get(name))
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
        let namesake = self.by_name.get(volume.as_str()).filter(|pv| pv.handle == *volume).map(|pv| &pv.name);
        self.by_handle.get(volume).chain(namesake).any(|name| self.of(volume).is_none_or(|own| own.name != *name))
    }
}
