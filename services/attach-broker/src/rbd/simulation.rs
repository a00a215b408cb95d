//! Crashes, partitions and races, over the transitions and decisions that the broker and the agent run.

mod actors;
mod world;

use std::collections::BTreeSet;

use berth_crds::AccessMode;
use fastrand::Rng;

use self::{
    actors::{Broker, Node},
    world::{Flaw, World},
};

const SEEDS: u64 = 300;
const TICKS: usize = 3000;
/// Far more than any recovery takes.
const CALM_TICKS: usize = 200;
const NODES: [&str; 3] = ["a", "b", "c"];
const TWO_WRITERS: &str = "a writer is not alone";

struct Simulation {
    world: World,
    brokers: [Broker; 3],
    nodes: [Node; 3],
}

impl Simulation {
    fn new(flaw: Option<Flaw>) -> Self {
        Self { world: World::new(flaw), brokers: Default::default(), nodes: NODES.map(Node::new) }
    }

    fn io(&self) -> [Option<AccessMode>; 3] {
        self.nodes.each_ref().map(|node| node.io(&self.world))
    }

    fn check(&self) -> Result<(), &'static str> {
        let io = self.io();
        if io.contains(&Some(AccessMode::ReadWrite)) && io.iter().flatten().count() > 1 {
            return Err(TWO_WRITERS);
        }
        for client in self.nodes.iter().filter_map(|node| node.client.as_ref()) {
            let is_fenced = self.world.blocklist.contains(&client.address);
            let attachment = self.world.attachments.get(&client.grant.attachment.name).map(|it| &it.metadata);
            let is_attached = attachment.is_some_and(|it| {
                it.uid.as_ref() == Some(&client.grant.attachment.uid) && it.deletion_timestamp.is_none()
            });
            if is_fenced && is_attached {
                return Err("the rightful client is fenced");
            }
            if !is_fenced && self.world.ever_fenced.contains(&client.address) {
                return Err("a live client was unfenced");
            }
        }
        Ok(())
    }

    fn calm(&mut self) -> Result<(), &'static str> {
        (0..CALM_TICKS).try_for_each(|_| {
            self.brokers.iter_mut().for_each(|broker| broker.tick(&mut self.world, true));
            self.nodes.iter_mut().for_each(|node| node.tick(&mut self.world));
            self.check()
        })
    }

    fn disturb(&mut self, rng: &mut Rng) {
        let (world, node) = (&mut self.world, &mut self.nodes[rng.usize(..3)]);
        // The last broker is slow, and acts on what it read long ago.
        let broker = if rng.u8(..40) == 0 { 2 } else { rng.usize(..2) };
        match rng.u8(..200) {
            0..4 => world.attach(node.name.as_str()),
            4..8 => world.detach(node.name.as_str()),
            8 => drop(world.attachments.remove(node.name.as_str())),
            9 => world.set_mode(if rng.u8(..3) == 0 { AccessMode::ReadOnly } else { AccessMode::ReadWrite }),
            10..13 => node.is_cut_off = rng.u8(..3) == 0,
            13..16 => node.wants_volume = rng.u8(..3) != 0,
            16 => node.reboot(),
            17 => node.restart_agent(),
            18..20 => self.brokers[broker] = Broker::Idle,
            20..80 => node.tick(world),
            80..90 => world.break_lock(),
            // No broker takes an hour over one command.
            90 if !self.brokers.iter().any(Broker::is_replacing_entry) => world.lapse(),
            _ => self.brokers[broker].tick(world, rng.u8(..4) != 0),
        }
    }

    /// A storm, and then a calm in which the volume must reach the one node that still wants it.
    fn run(seed: u64, flaw: Option<Flaw>) -> Result<World, &'static str> {
        let (mut simulation, mut rng) = (Self::new(flaw), Rng::with_seed(seed));
        for _ in 0..TICKS {
            simulation.disturb(&mut rng);
            simulation.check()?;
        }
        for node in &mut simulation.nodes {
            (node.is_cut_off, node.wants_volume) = (false, false);
            simulation.world.detach(node.name.as_str());
        }
        simulation.calm()?;
        // A broker that died between taking a removal on and making it is waited out.
        simulation.world.lapse();
        simulation.calm()?;
        simulation.world.set_mode(AccessMode::ReadWrite);
        simulation.world.attach("a");
        simulation.nodes[0].wants_volume = true;
        simulation.calm()?;
        let recovered = simulation.io() == [Some(AccessMode::ReadWrite), None, None]
            && simulation.world.attachments.len() == 1
            && simulation.world.volume.access().fences.is_empty();
        if recovered { Ok(simulation.world) } else { Err("it did not recover") }
    }
}

#[test]
fn no_storm_admits_two_writers_and_every_one_is_recovered_from() {
    let (mut fences, mut lifts, mut removals) = (0, 0, 0);
    for seed in 0..SEEDS {
        let world = Simulation::run(seed, None).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        (fences, lifts) = (fences + world.ever_fenced.len(), lifts + world.lifts);
        removals += world.removals;
    }
    println!("{fences} fences, {lifts} lifted, {removals} entries replaced");
    assert!(removals as u64 > SEEDS / 2, "the storms are too mild: {removals} entries replaced");
    assert!(lifts as u64 > SEEDS, "the storms are too mild: {fences} fences, {lifts} lifted");
}

#[test]
fn without_any_one_safeguard_there_are_two_writers() {
    use Flaw::{AnyBrokerRemoves, NoBlocklist, TrustsAnyEntry, UnconditionalGrant, UnconditionalRecord};
    for flaw in [NoBlocklist, UnconditionalRecord, UnconditionalGrant, TrustsAnyEntry, AnyBrokerRemoves] {
        let seed = (0..SEEDS).find(|seed| Simulation::run(*seed, Some(flaw)).err() == Some(TWO_WRITERS));
        println!("{flaw:?} fails at seed {seed:?}");
        assert!(seed.is_some(), "{flaw:?} went unnoticed");
    }
}

#[test]
fn a_broker_killed_or_frozen_at_any_step_of_a_failover_fences_the_old_node_alone() {
    for (ticks, is_frozen) in (0..).flat_map(|ticks| [(ticks, false), (ticks, true)]) {
        assert!(ticks < CALM_TICKS, "the failover never ends");
        let mut simulation = Simulation::new(None);
        simulation.world.attach("a");
        simulation.calm().unwrap();
        let old = simulation.nodes[0].client.as_ref().unwrap().address;
        simulation.nodes[0].is_cut_off = true;
        simulation.world.detach("a");
        simulation.world.attach("b");

        let mut victim = Broker::Idle;
        for _ in 0..ticks {
            victim.tick(&mut simulation.world, true);
            simulation.nodes[1].tick(&mut simulation.world);
            simulation.check().unwrap();
        }
        let is_attached = |world: &World| world.attachments["b"].status.as_ref().is_some_and(|status| status.attached);
        let had_finished = is_attached(&simulation.world);
        simulation.calm().unwrap();
        if is_frozen {
            simulation.brokers[0] = victim;
            simulation.calm().unwrap();
        }

        assert_eq!(simulation.io(), [None, Some(AccessMode::ReadWrite), None], "after {ticks} ticks");
        assert_eq!(simulation.world.ever_fenced, BTreeSet::from([old]), "after {ticks} ticks");
        assert!(is_attached(&simulation.world) && simulation.world.attachments.len() == 1, "after {ticks} ticks");
        if had_finished && is_frozen {
            return println!("a failover has {ticks} steps");
        }
    }
}
