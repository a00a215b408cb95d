//! A cluster in memory: an API server with conditional writes, watches that lag, disks, and two drivers.

use std::{collections::VecDeque, time::Instant};

use berth_placement::rank;

use super::*;

pub struct Disk {
    pub node: &'static str,
    pub driver: Driver,
    pub name: String,
    pub size: u64,
    pub outside: u64,
    pub volumes: BTreeMap<String, u64>,
}

impl Disk {
    pub fn free(&self) -> u64 {
        self.size - self.outside - self.volumes.values().sum::<u64>()
    }
}

pub enum Event {
    Claim(String, Option<Claim>),
    Pv(String, Option<Pv>),
    Pod(String, Option<Pod>),
    Ranking(NodeRanking),
}

const CLAIMS: usize = 0;
const VOLUMES: usize = 1;
const PODS: usize = 2;
const RANKINGS: usize = 3;

pub struct World {
    pub now: Instant,
    pub nodes: Vec<&'static str>,
    pub disks: Vec<Disk>,
    pub claims: BTreeMap<String, Claim>,
    pub volumes: BTreeMap<String, (Pv, Instant)>,
    pub pending: BTreeMap<String, Pod>,
    /// What the gateway has yet to see of each kind, in order, with when it happened.
    pub watches: [VecDeque<(Instant, Event)>; 4],
    /// The last ranking of each node that reached NATS.
    stored: BTreeMap<NodeName, NodeRanking>,
    classes: [Class; 2],
    revision: u64,
    /// How much older than they are the gateway's clock makes new PVs seem.
    pub skew: Duration,
}

impl World {
    pub fn new(nodes: Vec<&'static str>, disks: Vec<Disk>, classes: [Class; 2]) -> Self {
        let mut world = Self {
            now: Instant::now(),
            nodes: nodes.clone(),
            disks,
            claims: BTreeMap::new(),
            volumes: BTreeMap::new(),
            pending: BTreeMap::new(),
            watches: Default::default(),
            stored: BTreeMap::new(),
            classes,
            revision: 0,
            skew: Duration::ZERO,
        };
        nodes.into_iter().for_each(|node| world.report(node));
        world
    }

    pub fn put_claim(&mut self, name: &str, mut claim: Claim) {
        self.revision += 1;
        claim.resource_version = self.revision.to_string().into();
        self.claims.insert(name.into(), claim.clone());
        self.watches[CLAIMS].push_back((self.now, Event::Claim(name.into(), Some(claim))));
    }

    /// False if the claim is gone, or no longer has the given version.
    pub fn update_claim(&mut self, name: &str, version: Option<&str>, change: impl FnOnce(&mut Claim)) -> bool {
        let current =
            self.claims.get(name).filter(|claim| version.is_none_or(|version| *claim.resource_version == *version));
        let Some(mut claim) = current.cloned() else { return false };
        change(&mut claim);
        self.put_claim(name, claim);
        true
    }

    pub fn set_pod(&mut self, name: &str, pod: Option<Pod>) {
        match pod.clone() {
            Some(pod) => self.pending.insert(name.into(), pod),
            None => self.pending.remove(name),
        };
        self.watches[PODS].push_back((self.now, Event::Pod(name.into(), pod)));
    }

    pub fn disk_of(&self, claim: &str) -> Option<usize> {
        self.disks.iter().position(|disk| disk.volumes.contains_key(claim))
    }

    /// Takes a selected claim one step further: a volume on disk, then a PV, then bound.
    pub fn provision(&mut self, name: &str) -> Result<(), String> {
        let claim = self.claims[name].clone();
        let size = claim.request.get() >> 30;
        if claim.awaits_stand_in() {
            self.populate(name, claim);
        } else if self.volumes.contains_key(name) {
            self.update_claim(name, None, |claim| claim.volume = Some(pv_name(name)));
        } else if let Some(disk) = self.disk_of(name).map(|disk| &self.disks[disk]) {
            let volume = volume(name, disk.driver, disk.node, &disk.name, size);
            self.volumes.insert(name.into(), (volume.clone(), self.now));
            self.watches[VOLUMES].push_back((self.now, Event::Pv(name.into(), Some(volume))));
        } else {
            let is_local = claim.class == Some("local".into());
            let planned = claim.plan.as_ref().and_then(|plan| plan.volume_for(&claim.uid));
            if is_local && planned.is_none() {
                return Ok(());
            }
            let suits = |disk: &&mut Disk| {
                let named =
                    planned.map_or(disk.driver == Driver::OpenEbsLvm, |planned| planned.pool.as_str() == disk.name);
                named && claim.selected_node == Some(disk.node.into()) && disk.free() >= size
            };
            let disk = self.disks.iter_mut().filter(suits).min_by_key(|disk| disk.free());
            let disk = disk.ok_or_else(|| format!("claim {name} was sent to a node without room"))?;
            disk.volumes.insert(name.into(), size);
            let node = disk.node;
            self.report(node);
        }
        Ok(())
    }

    /// Takes a populator or a restore one step further: a second claim, its PV handed over, then the first claim bound.
    fn populate(&mut self, name: &str, claim: Claim) {
        let twin = format!("{name}-twin");
        match (self.claims.get(&twin).map(|twin| twin.volume.is_some()), self.volumes.get_mut(&twin)) {
            (None, None) => {
                let stands_for = claim.source.as_ref().map(|_| claim.uid.clone());
                let pinned = Claim { uid: twin.as_str().into(), pinned: true, stands_for, ..claim };
                self.put_claim(&twin, Claim { selector: None, source: None, plan: None, ..pinned });
            }
            (Some(true), Some((volume, _))) => {
                volume.claim = Some(ClaimLink { at: at(name), uid: claim.uid });
                self.watches[VOLUMES].push_back((self.now, Event::Pv(twin.clone(), Some(volume.clone()))));
                self.claims.remove(&twin);
                self.watches[CLAIMS].push_back((self.now, Event::Claim(twin, None)));
            }
            (None, Some(_)) => _ = self.update_claim(name, None, |claim| claim.volume = Some(pv_name(&twin))),
            (Some(_), _) => {}
        }
    }

    /// Grows a volume to its claim's request, unless that is more than its whole disk.
    pub fn grow(&mut self, name: &str) -> Result<(), String> {
        let (Some(disk), Some((volume, _))) = (self.disk_of(name), self.volumes.get(name).cloned()) else {
            return Ok(());
        };
        let Some(wanted) = self.claims.get(name).map(|claim| claim.request.get() >> 30) else { return Ok(()) };
        let disk = &mut self.disks[disk];
        if wanted > disk.size || wanted <= disk.volumes[name] {
            return Ok(());
        }
        if wanted - disk.volumes[name] > disk.free() {
            return Err(format!("the room for the growth of {name} was given away"));
        }
        disk.volumes.insert(name.into(), wanted);
        let (node, grown) = (disk.node, Pv { bytes: Bytes::gib(wanted), ..volume });
        self.report(node);
        self.volumes.insert(name.into(), (grown.clone(), self.now));
        self.watches[VOLUMES].push_back((self.now, Event::Pv(name.into(), Some(grown))));
        Ok(())
    }

    pub fn catch_up(&mut self, ledger: &mut Ledger) {
        for watch in 0..self.watches.len() {
            while !self.watches[watch].is_empty() {
                self.deliver(watch, ledger, false);
            }
        }
    }

    pub fn delete_claim(&mut self, name: &str) {
        self.claims.remove(name);
        self.watches[CLAIMS].push_back((self.now, Event::Claim(name.into(), None)));
        let Some(disk) = self.disk_of(name) else { return };
        self.disks[disk].volumes.remove(name);
        self.report(self.disks[disk].node);
        let released = self.volumes.remove(name).map(|(volume, _)| Pv { released: true, ..volume });
        self.watches[VOLUMES].extend([released, None].map(|volume| (self.now, Event::Pv(name.into(), volume))));
    }

    fn report(&mut self, node: &str) {
        let describe = |disk: &Disk| {
            let counted = |(claim, size): (&String, &u64)| CountedVolume {
                name: volume_name(claim),
                bytes: Bytes::gib(*size),
                unmade: false,
            };
            let volumes = disk.volumes.iter().filter(|_| disk.driver == Driver::Local).map(counted).collect();
            Pool { volumes, ..pool(disk.driver, &disk.name, disk.size, disk.free()) }
        };
        self.revision += 1;
        let pools = self.disks.iter().filter(|disk| disk.node == node).map(describe).collect();
        let report = NodeReport {
            node: node.into(),
            version: Version { epoch: 1, sequence: self.revision },
            facts: NodeFacts::default(),
            pools,
        };
        self.watches[RANKINGS].push_back((self.now, Event::Ranking(rank(&report, &self.classes))));
    }

    /// Shows the ledger the next event of one watch. A ranking may come again, after newer ones.
    pub fn deliver(&mut self, watch: usize, ledger: &mut Ledger, again: bool) {
        let Some((happened, event)) = self.watches[watch].pop_front() else { return };
        match event {
            Event::Claim(name, claim) => ledger.set_claim(at(&name), claim, self.now),
            Event::Pv(name, volume) => {
                ledger.set_pv(pv_name(&name), volume.map(|pv| Pv { age: self.skew, ..pv }), self.now)
            }
            Event::Pod(_, Some(pod)) => ledger.put_pod(pod),
            Event::Pod(name, None) => ledger.remove_pod(&name.into()),
            Event::Ranking(ranking) => {
                if again {
                    self.watches[watch].push_back((happened, Event::Ranking(ranking.clone())));
                }
                if self.stored.get(&ranking.node).is_none_or(|stored| stored.version < ranking.version) {
                    self.stored.insert(ranking.node.clone(), ranking.clone());
                }
                ledger.put_ranking(ranking, self.now);
            }
        }
    }

    /// The ledger of a gateway that has just started. What the last one had not seen is lost with it.
    pub fn new_ledger(&mut self, outside: &BTreeMap<(NodeName, PoolId), Bytes>) -> Ledger {
        let mut ledger = Ledger::default();
        for class in &self.classes {
            ledger.set_class(class.name.clone(), Some(ClassEntry::Known(Arc::new(class.clone()))));
        }
        self.watches[..RANKINGS].iter_mut().for_each(VecDeque::clear);
        self.nodes.iter().for_each(|node| ledger.set_node(&(*node).into(), Some(Labels::new())));
        outside.iter().for_each(|((node, pool), bytes)| ledger.restore_outside(node, pool.clone(), *bytes));
        self.stored.values().for_each(|ranking| ledger.put_ranking(ranking.clone(), self.now));
        self.pending.values().for_each(|pod| ledger.put_pod(pod.clone()));
        self.claims.iter().for_each(|(name, claim)| ledger.set_claim(at(name), Some(claim.clone()), self.now));
        for (name, (volume, created)) in &self.volumes {
            ledger.set_pv(pv_name(name), Some(Pv { age: self.now - *created, ..volume.clone() }), self.now);
        }
        ledger.caches_synced();
        ledger.rankings_complete();
        ledger.assume_offers(self.now);
        ledger
    }
}
