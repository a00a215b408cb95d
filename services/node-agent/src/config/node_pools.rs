//! The pools that one node has, as its labels come to select them.

use berth_model::Labels;

use super::{Choice, Config, Entry, LvmConfig, PoolConfig, check_together};

/// In the file's order.
#[derive(Default)]
pub struct Pools {
    pub directories: Vec<PoolConfig>,
    pub lvm: Vec<LvmConfig>,
}

/// A pool that is chosen stays so until the agent ends, since its volumes may be in use.
pub struct NodePools {
    entries: Vec<(Entry, State)>,
}

#[derive(PartialEq)]
enum State {
    Unselected,
    Chosen,
    /// It cannot be had beside those that were chosen before it.
    Refused,
}

impl NodePools {
    /// Begins with the pools that need no label.
    pub fn new(config: Config) -> Self {
        let mut pools = Self { entries: config.entries.into_iter().map(|entry| (entry, State::Unselected)).collect() };
        pools.choose(&Labels::new());
        pools
    }

    pub fn depend_on_labels(&self) -> bool {
        self.entries.iter().any(|(_, state)| *state == State::Unselected)
    }

    /// Returns whether a pool was added.
    pub fn choose(&mut self, labels: &Labels) -> bool {
        let before = self.chosen().count();
        for index in 0..self.entries.len() {
            let (entry, state) = &self.entries[index];
            if *state != State::Unselected || !entry.selects(labels) {
                continue;
            }
            let state = match check_together(&Vec::from_iter(self.chosen().chain([entry]))) {
                Ok(()) => State::Chosen,
                Err(error) => {
                    tracing::error!(%error, "pool {} of agent.pools is left out on this node", entry.name());
                    State::Refused
                }
            };
            self.entries[index].1 = state;
        }
        self.chosen().count() > before
    }

    pub fn pools(&self) -> Pools {
        let mut pools = Pools::default();
        for entry in self.chosen() {
            match &entry.choice {
                Choice::Directory(pool) => pools.directories.push(pool.clone()),
                Choice::Lvm(groups) => pools.lvm.push(groups.clone()),
            }
        }
        pools
    }

    fn chosen(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|(_, state)| *state == State::Chosen).map(|(entry, _)| entry)
    }
}
