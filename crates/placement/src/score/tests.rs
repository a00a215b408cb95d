//! The policies' scores, and how full they get a cluster that is only arithmetic.

use fastrand::Rng;

use super::*;

fn scores(rooms: [u64; 4], policy: Policy, preferences: Preferences) -> Vec<u8> {
    let places = rooms.map(|room| Gauge { room: Bytes::gib(room), size: Bytes::gib(400) });
    let aim = Aim::of(policy, Bytes::gib(10), places.into_iter());
    aim.scores(&places.map(|place| aim.merit(place)), preferences).collect()
}

#[test]
fn spread_favours_room_and_binpack_the_lack_of_it() {
    assert_eq!(scores([100, 99, 40, 0], Policy::Spread, Preferences::None), [3, 2, 1, 0]);
    assert_eq!(scores([100, 100, 99, 100], Policy::Binpack, Preferences::None), [0, 0, 3, 0]);
    assert_eq!(scores([0; 4], Policy::Spread, Preferences::None), [3; 4]);
}

#[test]
fn balanced_spreads_until_the_cluster_is_a_third_full_and_then_packs() {
    assert_eq!(scores([400, 390, 300, 100], Policy::Balanced, Preferences::None), [3, 2, 2, 0]);
    assert_eq!(scores([400, 300, 200, 100], Policy::Balanced, Preferences::None), [0, 1, 2, 3]);
}

#[test]
fn the_pods_own_preferences_come_first() {
    assert_eq!(scores([400, 32, 32, 1], Policy::Spread, Preferences::Light), [1, 0, 0, 0]);
    assert_eq!(scores([400, 32, 32, 1], Policy::Spread, Preferences::Full), [0; 4]);
    assert_eq!(scores([400, 300, 200, 100], Policy::Balanced, Preferences::Light), [0, 0, 0, 1]);
    assert_eq!(scores([400, 300, 200, 100], Policy::Balanced, Preferences::Full), [0; 4]);
}

/// What a pod takes, in GiB.
type Sizes = fn(&mut Rng) -> u64;

const MIXES: [Sizes; 6] = [
    |rng| rng.u64(80..=960),
    |rng| rng.choice([80, 160, 320, 480, 960]).unwrap(),
    |rng| (80.0 * 12_f64.powf(rng.f64())) as u64,
    |rng| rng.choice([10, 20, 50, 100, 200, 500]).unwrap(),
    |rng| rng.choice([100, 250, 500, 750]).unwrap(),
    |rng| rng.u64(20..=320) + rng.u64(20..=320),
];
const EQUAL: [u64; 3] = [1788; 3];
const UNEQUAL: [u64; 3] = [894, 1788, 3576];

struct Outcome {
    fill: f64,
    /// A node passed two thirds, with more than one pod, while the cluster was under a third full.
    crowded_early: bool,
}

/// Places pods on 24 nodes until one fits nowhere. With no policy the node with fewest pods wins, as with stock.
fn fill(policy: Option<Policy>, sizes: Sizes, nodes: [u64; 3], deletes: bool, seed: u64) -> Outcome {
    let (mut arrivals, mut ties) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let empty = |node: usize| Gauge { room: Bytes::gib(nodes[node % 3]), size: Bytes::gib(nodes[node % 3]) };
    let (mut nodes, mut pods, mut crowded_early) = (Vec::from_iter((0..24).map(empty)), Vec::new(), false);
    let share = |nodes: &[Gauge]| {
        let sum = |part: fn(&Gauge) -> Bytes| nodes.iter().map(part).sum::<Bytes>().get() as f64;
        sum(|node| node.used()) / sum(|node| node.size)
    };
    loop {
        let bytes = Bytes::gib(sizes(&mut arrivals));
        let aim = policy.map(|policy| Aim::of(policy, bytes, nodes.iter().copied()));
        let pods_on = |node| pods.iter().filter(|(other, _)| *other == node).count();
        let merit = |node| aim.map_or_else(|| -(pods_on(node) as f64), |aim| aim.merit(nodes[node]));
        let mut fitting = Vec::from_iter((0..24).filter(|node| nodes[*node].room >= bytes).map(|it| (merit(it), it)));
        ties.shuffle(&mut fitting);
        let Some((_, node)) = fitting.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)) else {
            return Outcome { fill: share(&nodes), crowded_early };
        };
        nodes[node].room -= bytes;
        crowded_early |= share(&nodes) < 1.0 / 3.0 && share(&nodes[node..=node]) > 2.0 / 3.0 && pods_on(node) > 0;
        pods.push((node, bytes));
        if deletes && arrivals.u8(0..4) == 0 {
            let (node, bytes) = pods.swap_remove(arrivals.usize(..pods.len()));
            nodes[node].room += bytes;
        }
    }
}

#[test]
fn balanced_fills_the_disks_as_binpack_does_and_crowds_no_node_early() {
    for (mix, sizes) in MIXES.into_iter().enumerate() {
        for (nodes, deletes) in [(EQUAL, false), (UNEQUAL, false), (EQUAL, true)] {
            let runs = |policy| Vec::from_iter((0..21).map(|seed| fill(policy, sizes, nodes, deletes, seed)));
            let median = |mut runs: Vec<Outcome>| {
                runs.sort_by(|one, other| one.fill.total_cmp(&other.fill));
                runs[runs.len() / 2].fill
            };
            let (balanced, case) = (runs(Some(Policy::Balanced)), format!("mix {mix}, {nodes:?}, deletes {deletes}"));
            assert!(balanced.iter().all(|run| !run.crowded_early), "{case}");
            let [balanced, binpack, stock] = [balanced, runs(Some(Policy::Binpack)), runs(None)].map(median);
            let case = format!("{case}: {balanced:.3}, binpack {binpack:.3}, stock {stock:.3}");
            assert!(balanced > stock && balanced > binpack - 0.015, "{case}");
            assert!(deletes || balanced >= 0.95, "{case}");
        }
    }
}
