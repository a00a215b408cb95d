//! What a seat keeps of a node.

use std::{iter::Sum, ops::Add};

use berth_filters::Resources;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// In thousandths.
    pub cpu: u64,
    pub memory: u64,
    pub pods: u64,
}

impl Share {
    /// What it would overbook, in words. As for the scheduler, asking for none of something always fits.
    pub fn lacking(self, allocatable: Self, taken: Self) -> Option<&'static str> {
        let left = allocatable.combine(taken, u64::saturating_sub);
        let asked =
            [("CPU", self.cpu, left.cpu), ("memory", self.memory, left.memory), ("pod slot", self.pods, left.pods)];
        asked.into_iter().find(|(_, wanted, left)| wanted > left).map(|(name, ..)| name)
    }

    pub fn least(self, other: Self) -> Self {
        self.combine(other, u64::min)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: with(self.cpu, other.cpu),
            memory: with(self.memory, other.memory),
            pods: with(self.pods, other.pods),
        }
    }
}

impl From<Resources> for Share {
    fn from(all: Resources) -> Self {
        Self { cpu: all.get("cpu"), memory: all.get("memory"), pods: all.get("pods") }
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
