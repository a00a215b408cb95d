//! Drives the ledger through random schedules of offers, decisions, late reports, deletions and restarts, with refused
//! writes, a wrong clock, growth and stand-in claims.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Instant,
};

use berth_placement::{Bins, Item, fits};
use fastrand::Rng;

use super::{world::*, *};

const SCHEDULES: u64 = 10_000;
const STEPS: usize = 250;
/// Watches and reports are late by less than this.
const MAX_LAG: Duration = Duration::from_secs(40);

/// The scheduler's, after a few failures.
const BACKOFF: Duration = Duration::from_secs(4);

/// A rule to leave out, to show that the simulation notices.
#[derive(Clone, Copy, PartialEq)]
enum Without {
    Nothing,
    Fencing,
    Doubt,
}

enum Write {
    Revocation(Revocation),
    Plan(PlanWrite),
    Wake(ObjectRef),
}

/// A pod's claims that the scheduler has yet to write, each with the version that it read before filter.
struct Binding {
    node: &'static str,
    began: Instant,
    claims: VecDeque<(String, Box<str>)>,
}

struct Run {
    rng: Rng,
    without: Without,
    world: World,
    ledger: Ledger,
    saved: BTreeMap<(NodeName, PoolId), Bytes>,
    writes: Vec<Write>,
    bindings: BTreeMap<String, Binding>,
    /// Refused pods. Only the gateway's wake brings them back.
    asleep: BTreeSet<String>,
    /// Claims that a policy lets the gateway not write, and whether it stops the scheduler too.
    locked: BTreeMap<String, bool>,
    /// Until when the scheduler leaves a pod alone whose claim it keeps failing to write.
    backoffs: BTreeMap<String, Instant>,
    placed: Vec<Pod>,
    pods_made: usize,
}

impl Run {
    fn new(seed: u64, without: Without, classes: [Class; 2]) -> Self {
        let mut rng = Rng::with_seed(seed);
        // Short lists need more nodes than contention does.
        let count = if seed.is_multiple_of(16) { 10 } else { rng.usize(1..=3) };
        let nodes = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"][..count].to_vec();
        let mut disks = Vec::new();
        for (node, driver) in nodes.iter().flat_map(|node| [(*node, Driver::Local), (*node, Driver::OpenEbsLvm)]) {
            for index in 0..rng.usize(1..=2) {
                let (name, outside) = (format!("{}{index}", class_name(driver)), rng.u64(0..2) * rng.u64(0..6));
                disks.push(Disk { node, driver, name, size: rng.u64(6..20), outside, volumes: BTreeMap::new() });
            }
        }
        let (mut world, saved) = (World::new(nodes, disks, classes), BTreeMap::new());
        world.skew = Duration::from_secs(120) * u32::from(rng.bool());
        let ledger = world.new_ledger(&saved);
        let (bindings, asleep) = Default::default();
        Self {
            rng,
            without,
            world,
            ledger,
            saved,
            writes: Vec::new(),
            bindings,
            asleep,
            locked: BTreeMap::new(),
            backoffs: BTreeMap::new(),
            placed: Vec::new(),
            pods_made: 0,
        }
    }

    fn play(mut self) -> Result<(), String> {
        for _ in 0..STEPS {
            match self.rng.u8(0..104) {
                0..8 => self.create_pod(),
                8..10 => self.delete_pod(),
                10..26 => self.schedule(),
                26..38 => self.bind(),
                38..50 => self.provision()?,
                50..84 => self.world.deliver(self.rng.usize(0..6) % 4, &mut self.ledger, self.rng.u8(0..10) == 0),
                84..88 => {
                    let time = Duration::from_millis(1 << self.rng.u8(4..15));
                    self.pass(time);
                }
                88..92 => self.pass(Duration::ZERO),
                92..99 => self.write(),
                99 => self.restart(),
                100 => _ = self.locked.pop_first(),
                101 => self.ask_for_growth(),
                _ => self.grow()?,
            }
        }
        self.calm_down()?;
        self.check_nothing_that_fits_is_left()
    }

    fn create_pod(&mut self) {
        self.pods_made += 1;
        let name = format!("p{}", self.pods_made);
        let claims: Vec<String> = (0..self.rng.usize(1..=3)).map(|index| format!("{name}-{index}")).collect();
        let usual = self.rng.bool();
        for name in &claims {
            let driver = if usual ^ (self.rng.u8(0..6) == 0) { Driver::Local } else { Driver::OpenEbsLvm };
            let mut claim = claim(name, driver, self.rng.u64(1..8));
            match self.rng.u8(0..6) {
                0 if claims.len() == 1 => claim.source = Some(Box::new(DataSource::Populator)),
                1 if claims.len() == 1 => claim.selector = Some(Box::new(LabelSelector::any_of("restore", ["x"]))),
                _ => {}
            }
            self.world.put_claim(name, claim);
        }
        if self.rng.u8(0..10) == 0 {
            self.locked.insert(claims[0].clone(), self.rng.bool());
        }
        self.world.set_pod(&name, Some(Pod { is_one_off: !self.pods_made.is_multiple_of(3), ..pod(&name, claims) }));
    }

    /// Freed space changes which group OpenEBS picks, which no proof made earlier can allow for. So a volume goes
    /// only from a node with one group, or while no claim is on its way anywhere.
    fn delete_pod(&mut self) {
        let untouched = |pod: &&Pod| pod.claims.iter().all(|claim| self.world.claims[&*claim.at.name].is_open());
        let is_idle = self.bindings.is_empty()
            && self.world.pending.values().all(|pod| untouched(&pod))
            && self.world.watches.iter().all(VecDeque::is_empty);
        let groups = |node| {
            self.world.disks.iter().filter(|disk| disk.node == node && disk.driver == Driver::OpenEbsLvm).count()
        };
        let is_plain = |pod: &&Pod| {
            self.world.disk_of(&pod.claims[0].at.name).is_some_and(|disk| groups(self.world.disks[disk].node) == 1)
        };
        let placed = self.placed.iter().filter(|pod| is_idle || is_plain(pod));
        let Some(pod) =
            self.rng.choice(placed.chain(self.world.pending.values().filter(untouched)).collect::<Vec<_>>()).cloned()
        else {
            return;
        };
        self.placed.retain(|other| other.uid != pod.uid);
        self.bindings.remove(pod.uid.as_str());
        self.world.set_pod(pod.uid.as_str(), None);
        pod.claims.iter().for_each(|claim| self.world.delete_claim(&claim.at.name));
    }

    /// A growth bypasses the scheduler, so it is sure of its room only if nothing is on its way when it is asked for.
    /// It also changes which group OpenEBS picks.
    fn ask_for_growth(&mut self) {
        let Some(name) = self.rng.choice(&self.placed).map(|pod| pod.claims[0].at.name.to_string()) else { return };
        let Some(disk) = self.world.disk_of(&name).map(|disk| &self.world.disks[disk]) else { return };
        let is_alone =
            self.world.disks.iter().filter(|it| (it.node, it.driver) == (disk.node, disk.driver)).count() == 1;
        let is_growing = |(name, has): (&String, &u64)| {
            self.world
                .claims
                .get(name)
                .is_some_and(|claim| (has + 1..=disk.size).contains(&(claim.request.get() >> 30)))
        };
        let claims = self.world.pending.values().flat_map(|pod| &pod.claims);
        let is_quiet = claims.into_iter().all(|claim| self.world.claims[&*claim.at.name].is_open())
            && self.bindings.is_empty()
            && !disk.volumes.iter().any(is_growing);
        let size = match self.rng.bool() {
            true => disk.size + 1,
            false if is_quiet && (is_alone || disk.driver == Driver::Local) => {
                disk.volumes[&name] + self.rng.u64(0..=disk.free())
            }
            false => return,
        };
        if size > disk.size && is_growing((&name, &disk.volumes[&name])) {
            return;
        }
        self.world.update_claim(&name, None, |claim| claim.request = Bytes::gib(size));
        self.world.catch_up(&mut self.ledger);
    }

    fn grow(&mut self) -> Result<(), String> {
        let names = Vec::from_iter(self.world.volumes.keys().cloned());
        names.iter().try_for_each(|name| self.world.grow(name))
    }

    fn schedule(&mut self) {
        self.backoffs.retain(|_, until| *until > self.world.now);
        let is_ready = |name: &&String| {
            !self.bindings.contains_key(*name) && !self.asleep.contains(*name) && !self.backoffs.contains_key(*name)
        };
        let Some(name) = self.rng.choice(self.world.pending.keys().filter(is_ready).collect::<Vec<_>>()).cloned()
        else {
            return;
        };
        let pod = self.world.pending[&name].clone();
        let claims: Vec<_> =
            pod.claims.iter().map(|claim| (claim.at.name.to_string(), &self.world.claims[&*claim.at.name])).collect();
        let planned = claims.iter().find_map(|(_, claim)| claim.selected_node.clone());
        let mut nodes = self.world.nodes.clone();
        nodes.retain(|node| planned.as_ref().is_none_or(|planned| planned.as_str() == *node));
        let deadline = self.world.now + DECISION_WAIT * u32::from(self.without != Without::Doubt && self.rng.bool());
        let verdicts = match self.ledger.filter(&pod, &nodes, self.world.now, deadline) {
            Ok(Answer::Nodes { verdicts, .. }) => verdicts,
            Ok(Answer::Indifferent) => vec![NodeVerdict::Fits; nodes.len()],
            Err(Unanswerable::Unwritable(..)) => {
                self.asleep.insert(name);
                return;
            }
            Ok(Answer::Wait(_)) | Err(_) => return,
        };
        let passes = |verdict| {
            verdict == NodeVerdict::Fits || (verdict == NodeVerdict::Doubtful && self.without == Without::Doubt)
        };
        let passing: Vec<_> = nodes.iter().zip(&verdicts).filter(|(_, verdict)| passes(**verdict)).collect();
        match self.rng.choice(passing) {
            // The cycle is abandoned without a word.
            Some(_) if self.rng.u8(0..8) == 0 => {}
            Some((node, _)) => {
                let open = claims.into_iter().filter(|(_, claim)| claim.is_open());
                let claims = open.map(|(name, claim)| (name, claim.resource_version.clone())).collect();
                self.bindings.insert(name, Binding { node, began: self.world.now, claims });
            }
            None if verdicts.contains(&NodeVerdict::Doubtful) => {}
            None => _ = self.asleep.insert(name),
        }
    }

    fn bind(&mut self) {
        let Some((name, binding)) = self.rng.choice(self.bindings.iter_mut()) else { return };
        let (name, node) = (name.clone(), binding.node);
        let pod = self.world.pending[&name].clone();
        if let Some((claim, version)) = binding.claims.pop_front() {
            let select = |claim: &mut Claim| claim.selected_node = Some(node.into());
            if self.locked.get(&claim) != Some(&true) && self.world.update_claim(&claim, Some(&version), select) {
                self.locked.remove(&claim);
            } else {
                self.backoffs.extend(self.locked.get(&claim).map(|_| (name.clone(), self.world.now + BACKOFF)));
                self.bindings.remove(&name);
                self.world.set_pod(&name, Some(Pod { last_failure: Some(version.into()), ..pod }));
            }
        } else if pod.claims.iter().all(|claim| self.world.claims[&*claim.at.name].volume.is_some()) {
            self.bindings.remove(&name);
            self.world.set_pod(&name, None);
            self.placed.push(pod);
        }
    }

    fn provision(&mut self) -> Result<(), String> {
        let selected =
            self.world.claims.iter().filter(|(_, claim)| claim.selected_node.is_some() && claim.volume.is_none());
        let name = self.rng.choice(selected.map(|(name, _)| name).collect::<Vec<_>>()).cloned();
        name.map_or(Ok(()), |name| self.world.provision(&name))
    }

    fn pass(&mut self, time: Duration) {
        self.world.now += time;
        let now = self.world.now;
        for watch in 0..self.world.watches.len() {
            while self.world.watches[watch].iter().any(|(happened, _)| now - *happened > MAX_LAG) {
                self.world.deliver(watch, &mut self.ledger, false);
            }
        }
        // An offer that cannot be revoked is trusted to be dead after its life. This is that assumption.
        let is_late = |pod: &String, it: &Binding| {
            now >= it.began + OFFER_LIFE && it.claims.iter().any(|(claim, _)| *claim == format!("{pod}-0"))
        };
        self.bindings.retain(|pod, binding| {
            !(is_late(pod, binding) && self.ledger.unwritable.contains_key(&at(&format!("{pod}-0"))))
        });
        self.ledger.review(now);
        let PendingWrites { revocations, plans, probes, outside, .. } = self.ledger.pending_writes(now);
        self.writes.extend(revocations.into_iter().map(Write::Revocation).chain(plans.into_iter().map(Write::Plan)));
        self.writes.extend(probes.into_iter().chain(self.ledger.wake(now)).map(Write::Wake));
        for OutsideChange { node, pool, bytes } in outside {
            _ = bytes.map(|bytes| self.saved.insert((node, pool), bytes));
        }
    }

    fn write(&mut self) {
        let Some(next) = self.rng.choice(0..self.writes.len()) else { return };
        let is_lost = self.rng.u8(0..10) == 0;
        let write = self.writes.swap_remove(next);
        let (Write::Revocation(Revocation { claim, .. }) | Write::Plan(PlanWrite { claim, .. }) | Write::Wake(claim)) =
            &write;
        if let Some(&stops_scheduler) = self.locked.get(&*claim.name) {
            let failure = WriteFailure { cause: "denied".into(), is_refusal: true, stops_scheduler };
            self.ledger.wrote(claim, Err(failure), self.world.now);
            if let Write::Revocation(revocation @ Revocation { is_attempt_over: true, resource_version, .. }) = &write
                && self.world.claims.get(&*claim.name).is_some_and(|claim| claim.resource_version == *resource_version)
            {
                self.ledger.revoked(revocation);
            }
            return;
        }
        let claim = claim.clone();
        let is_written = match write {
            Write::Revocation(revocation) if self.without == Without::Fencing => {
                return self.ledger.revoked(&revocation);
            }
            Write::Revocation(revocation) => {
                let is_written = self.world.update_claim(&claim.name, Some(&revocation.resource_version), |_| ());
                if is_written && !is_lost {
                    self.ledger.revoked(&revocation);
                }
                is_written
            }
            Write::Plan(_) if is_lost => false,
            Write::Plan(PlanWrite { resource_version, plan, .. }) => {
                self.world.update_claim(&claim.name, Some(&resource_version), |claim| claim.plan = Some(plan))
            }
            Write::Wake(_) => {
                self.asleep.clear();
                self.world.update_claim(&claim.name, None, |_| ())
            }
        };
        if is_written {
            // Any write wakes every pod, but the ledger may count on that only for the pod of an unwritable claim.
            if self.ledger.unwritable.contains_key(&claim) {
                self.asleep.retain(|pod| *claim.name != format!("{pod}-0"));
            }
            self.ledger.wrote(&claim, Ok(()), self.world.now);
        }
    }

    /// The new gateway's revocations change the claims of every pending pod, which wakes them all.
    fn restart(&mut self) {
        if self.rng.u8(0..3) == 0 {
            self.saved.clear();
        }
        self.ledger = self.world.new_ledger(&self.saved);
        self.writes.clear();
        self.asleep.clear();
    }

    /// Runs everything promptly until nothing has moved for longer than any of the ledger's timers.
    fn calm_down(&mut self) -> Result<(), String> {
        let mut quiet = 0;
        for _ in 0..2000 {
            self.grow()?;
            self.world.catch_up(&mut self.ledger);
            // A pod whose claim the scheduler may not write is retried for ever, as it is without Berth.
            let is_stopped = |pod: &String| self.locked.get(&format!("{pod}-0")) == Some(&true);
            let is_busy = self.world.pending.keys().any(|pod| !self.asleep.contains(pod) && !is_stopped(pod));
            quiet = if is_busy { 0 } else { quiet + 1 };
            if quiet > 4 {
                return Ok(());
            }
            self.pass(if is_busy { Duration::from_millis(100) } else { REPORT_AGE });
            (0..self.writes.len()).for_each(|_| self.write());
            self.schedule();
            for _ in 0..6 {
                self.bind();
                self.provision()?;
            }
        }
        let awake = self.world.pending.keys().filter(|pod| !self.asleep.contains(*pod));
        let claims =
            awake.flat_map(|pod| self.world.claims.iter().filter(move |it| it.0.starts_with(&format!("{pod}-"))));
        Err(format!("the cluster never came to rest: {:?}, locked: {:?}", Vec::from_iter(claims), self.locked))
    }

    fn check_nothing_that_fits_is_left(&self) -> Result<(), String> {
        let totals = self.ledger.totals();
        let retried = self.ledger.offers.open.keys().filter(|pod| self.locked.contains_key(&format!("{pod}-0")));
        if totals.offers + totals.holds > retried.count() {
            return Err(format!("the ledger is not empty at rest: {totals:?}"));
        }
        for (pod, node) in
            self.world.pending.values().flat_map(|pod| self.world.nodes.iter().map(move |node| (pod, node)))
        {
            let claims = || pod.claims.iter().map(|claim| &self.world.claims[&*claim.at.name]);
            if self.locked.contains_key(&*pod.claims[0].at.name) {
                continue;
            }
            if !claims().all(Claim::is_open) {
                return Err(format!("pod {} is stranded", pod.at));
            }
            let disks: Vec<&Disk> = self.world.disks.iter().filter(|disk| disk.node == *node).collect();
            let pools: Vec<Pool> =
                disks.iter().map(|disk| pool(disk.driver, &disk.name, disk.size, disk.free())).collect();
            let item = |claim: &Claim| {
                let class = self.ledger.class_of(claim).unwrap();
                Item::new(
                    class,
                    claim.request,
                    (0..disks.len()).filter(|disk| disks[*disk].driver == class.driver).collect(),
                )
            };
            if fits(&Bins::of(&pools), &claims().map(item).collect::<Vec<_>>(), &[]).is_ok() {
                return Err(format!("pod {} fits on {node} and was never placed", pod.at));
            }
        }
        Ok(())
    }
}

/// `BERTH_SEED` replays one schedule.
fn first_failure(without: Without) -> Option<String> {
    let seeds =
        std::env::var("BERTH_SEED").map_or(0..=SCHEDULES - 1, |seed| seed.parse().map(|seed| seed..=seed).unwrap());
    let classes = [Driver::Local, Driver::OpenEbsLvm].map(class);
    let play = |seed| Run::new(seed, without, classes.clone()).play().err().map(|it| format!("seed {seed}: {it}"));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| seeds.clone().skip(first).step_by(threads).find_map(play);
    std::thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().find_map(|share| share.join().unwrap())
    })
}

#[test]
fn no_byte_is_promised_twice_and_all_that_fits_is_placed() {
    assert_eq!(first_failure(Without::Nothing), None);
}

#[test]
fn the_simulation_fails_without_revocation_or_without_the_doubt_rule() {
    for without in [Without::Fencing, Without::Doubt] {
        assert!(first_failure(without).is_some());
    }
}
