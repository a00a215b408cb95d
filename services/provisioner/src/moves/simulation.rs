//! Plays seeded schedules of a move against the real protocol. Agents, kubelets, Kubernetes and the reclaiming of
//! volumes are models, which act late, crash and lose touch. `BERTH_SEED` replays one.

mod world;

use std::time::Duration;

use berth_crds::MovePhase;
use fastrand::Rng;

use self::world::{Flaw, World};
use super::Limits;

const SEEDS: u64 = 1500;
const LIMITS: Limits = Limits {
    moves_at_once: 1,
    move_hold: Duration::ZERO,
    move_patience: Duration::from_secs(600),
    move_downtime_patience: Duration::from_secs(120),
};

/// Returns how the move ended.
fn play(seed: u64, flaw: Option<Flaw>) -> Result<MovePhase, String> {
    let (mut random, mut world) =
        (Rng::with_seed(seed), World::new(1 + seed as usize % 2, seed.is_multiple_of(5), flaw));
    // A few faults at random moments, so that most schedules get far.
    let (steps, rarity) = (random.usize(50..600), [15, 60, 200][seed as usize % 3]);
    for _ in 0..steps {
        if random.usize(..rarity) == 0 {
            world.suffer(&mut random)
        } else {
            world.step(&mut random)
        }
        world.check()?;
    }
    world.heal();
    for _ in 0..100 {
        for _ in 0..100 {
            world.step(&mut random);
            world.check()?;
        }
        if world.is_settled().is_ok() {
            break;
        }
    }
    world.is_settled()
}

#[test]
fn no_schedule_has_two_writers_loses_the_only_whole_copy_or_leaks_room() {
    let seeds =
        std::env::var("BERTH_SEED").map_or(0..SEEDS, |seed| seed.parse().unwrap()..seed.parse::<u64>().unwrap() + 1);
    let ends = Vec::from_iter(seeds.map(|seed| play(seed, None).unwrap_or_else(|why| panic!("seed {seed}: {why}"))));
    for phase in [MovePhase::Succeeded, MovePhase::Failed].into_iter().filter(|_| ends.len() > 1) {
        assert!(ends.iter().filter(|end| **end == phase).count() > ends.len() / 10, "too few ended as {phase:?}");
    }
}

#[test]
fn it_fails_without_the_commits_condition_and_without_the_sources_refusal_to_mount() {
    for flaw in [Flaw::UnconditionalCommit, Flaw::SourceMounts] {
        let failure = (0..20 * SEEDS).find_map(|seed| play(seed, Some(flaw)).err());
        println!("{flaw:?}: {}", failure.unwrap_or_else(|| panic!("{flaw:?} went unnoticed")));
    }
}
