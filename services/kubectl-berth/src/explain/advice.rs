//! The smallest changes that let a pod fit. Each is tried on the ledger, so none is a guess.

mod change;
mod step;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::HashMap, time::Instant};

use berth_ledger::{Ledger, Need, NodeVerdict, Supposition};
use berth_model::{Bytes, Health, NodeName, NodeRanking, Pod, Pool};

use self::change::{STEP, steps_in};
pub use self::{
    change::{Change, PoolAt},
    step::{Advice, Step},
};

/// More than any pool lacks, and little enough that sums over a node's pools stay exact.
const AMPLE_ROOM: Bytes = Bytes::new(1 << 54);
const AMPLE_VOLUMES: u32 = 1 << 16;
/// Claims that shrink together do so by the same number of these parts.
const PARTS: u64 = 1 << 10;
/// The search for one kind of remedy ends after this many nodes that looked promising and were no better.
const MOST_MISSES: usize = 64;

/// Changes that together make the pod fit on the node. With a step less of any one, it does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub node: String,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy)]
enum Way {
    Open,
    Shrink,
    AddRoom,
    Withdraw,
}

/// The smallest remedy of each kind, on those nodes that refuse the pod. Give the nearest misses first.
pub fn remedies(ledger: &mut Ledger, rankings: &[NodeRanking], pod: &Pod, nodes: &[&str], now: Instant) -> Vec<Remedy> {
    let is_refused = |node: &&&str| {
        matches!(ledger.verdict_if(pod, node, &Supposition::default(), now), Ok(NodeVerdict::Refused(_)))
    };
    let nodes = Vec::from_iter(nodes.iter().filter(is_refused));
    let needs = ledger.needs_of(pod).unwrap_or_default();
    let rankings = HashMap::<_, _>::from_iter(rankings.iter().map(|ranking| (&ranking.node, ranking)));
    let mut best = [Way::Open, Way::Shrink, Way::AddRoom, Way::Withdraw].map(|way| (way, None::<Remedy>, 0));
    for node in nodes {
        let mut serving = Vec::from_iter(needs.iter().flat_map(|need| ledger.pools_for(node, need)));
        serving.sort_by(|(_, one), (_, other)| (&one.name, &one.id).cmp(&(&other.name, &other.id)));
        serving.dedup();
        let mut sites = Vec::from_iter(serving.iter().map(|(site, _)| site));
        sites.sort_unstable();
        sites.dedup();
        let all = sites.into_iter().filter_map(|site| rankings.get(site)).flat_map(|ranking| &ranking.pools);
        let pools = all.map(|ranked| ranked.pool.clone()).collect();
        let locate = |(site, pool): (NodeName, Pool)| {
            (PoolAt { node: site.to_string(), pool: pool.name.to_string(), id: pool.id.clone() }, pool)
        };
        let serving = serving.into_iter().map(locate).collect();
        let mut trial = Trial { ledger, pod, needs: &needs, node, pools, serving, now };
        for (way, best, misses) in best.iter_mut().filter(|(_, _, misses)| *misses < MOST_MISSES) {
            let to_beat = best.as_ref().map(|best| cost(&best.changes));
            if to_beat.is_some_and(|to_beat| !trial.might_beat(*way, to_beat)) {
                continue;
            }
            match trial.search(*way).filter(|found| to_beat.is_none_or(|to_beat| cost(found) < to_beat)) {
                Some(changes) => *best = Some(Remedy { node: node.to_string(), changes }),
                None => *misses += usize::from(best.is_some()),
            }
        }
    }
    let mut remedies = Vec::from_iter(best.into_iter().filter_map(|(_, remedy, _)| remedy));
    let is_only_opening = |remedy: &Remedy| remedy.changes.iter().all(Change::opens);
    if remedies.iter().any(is_only_opening) {
        remedies.retain(|remedy| is_only_opening(remedy) || !remedy.changes.iter().any(Change::opens));
    }
    remedies
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    openings: usize,
    bytes: Bytes,
    changes: usize,
}

fn cost(changes: &[Change]) -> Cost {
    Cost {
        openings: changes.iter().filter(|change| change.opens()).count(),
        bytes: changes.iter().map(Change::price).sum(),
        changes: changes.len(),
    }
}

/// One pod on one node.
struct Trial<'a> {
    ledger: &'a mut Ledger,
    pod: &'a Pod,
    needs: &'a [Need],
    node: &'a str,
    /// Those that serve the pod's classes, and their neighbours.
    pools: Vec<Pool>,
    serving: Vec<(PoolAt, Pool)>,
    now: Instant,
}

impl Trial<'_> {
    fn fits(&mut self, changes: &[Change]) -> bool {
        let mut supposition = Supposition { pools: self.pools.clone(), ..Supposition::default() };
        changes.iter().for_each(|change| change.apply(&mut supposition));
        self.ledger.verdict_if(self.pod, self.node, &supposition, self.now) == Ok(NodeVerdict::Fits)
    }

    /// One try, with every change going as far as the whole of the other remedy.
    fn might_beat(&mut self, way: Way, other: Cost) -> bool {
        let (utmost, most) = (self.utmost(way), steps_in(other.bytes).saturating_sub(u64::from(other.changes == 1)));
        let within = Vec::from_iter(utmost.iter().filter_map(|change| change.with_extent(change.extent().min(most))));
        !utmost.is_empty() && (other.openings > 0 || self.fits(&within))
    }

    fn search(&mut self, way: Way) -> Option<Vec<Change>> {
        let utmost = self.utmost(way);
        let openings = match way {
            _ if utmost.is_empty() => return None,
            Way::Open => return self.trim(utmost, &[]),
            Way::Shrink | Way::AddRoom | Way::Withdraw => self.trim(self.utmost(Way::Open), &utmost)?,
        };
        let mut starts = Vec::from_iter(utmost.iter().map(|change| vec![change.clone()]));
        if utmost.len() > 1 {
            starts.push(if matches!(way, Way::Shrink) { self.in_proportion(&utmost, &openings) } else { utmost });
        }
        let trimmed = starts.into_iter().filter_map(|start| self.trim(start, &openings));
        let changes = trimmed.min_by_key(|changes| cost(changes)).filter(|changes| !changes.is_empty())?;
        Some([openings, changes].concat())
    }

    /// Every change of one kind, as far as it can go. Those to be spared come first.
    fn utmost(&self, way: Way) -> Vec<Change> {
        match way {
            Way::Open => {
                let mut changes = Vec::from_iter(self.serving.iter().flat_map(|(at, pool)| openings(at, pool)));
                changes.sort_by_key(|change| !matches!(change, Change::Repair { .. }));
                changes
            }
            Way::Shrink => {
                // A copy cannot be smaller than its source.
                let is_open = |need: &&Need| {
                    self.ledger.claim(&need.at).is_some_and(|it| it.selected_node.is_none() && it.source.is_none())
                };
                let mut needs = Vec::from_iter(self.needs.iter().filter(is_open).filter(|need| need.bytes > STEP));
                needs.sort_by_key(|need| Reverse(need.bytes));
                let shrink =
                    |need: &Need| Change::Shrink { claim: need.at.clone(), from_bytes: need.bytes, to_bytes: STEP };
                needs.into_iter().map(shrink).collect()
            }
            Way::AddRoom => {
                self.serving.iter().map(|(at, _)| Change::AddRoom { pool: at.clone(), bytes: AMPLE_ROOM }).collect()
            }
            Way::Withdraw => {
                let rivals = self.ledger.rivals_on([self.node], self.needs).concat().into_iter();
                rivals.map(|rival| Change::Withdraw { claim: rival.claim, bytes: rival.bytes }).collect()
            }
        }
    }

    /// So that no claim is cut to nothing to spare another.
    fn in_proportion(&mut self, utmost: &[Change], given: &[Change]) -> Vec<Change> {
        let scaled = |parts: u64| {
            Vec::from_iter(
                utmost.iter().filter_map(|change| change.with_extent((change.extent() * parts).div_ceil(PARTS))),
            )
        };
        scaled(least(PARTS, |parts| self.fits(&[given, &scaled(parts)].concat())))
    }

    /// Takes back as much of each change in turn as the pod can do without. `None` if all of them are not enough.
    fn trim(&mut self, mut changes: Vec<Change>, given: &[Change]) -> Option<Vec<Change>> {
        if !self.fits(&[given, &changes].concat()) {
            return None;
        }
        // Where a driver picks its own pool, less room in one can be better, so one trim may allow another.
        loop {
            let mut kept = Vec::new();
            for (position, change) in changes.iter().enumerate() {
                let others = [given, &kept, &changes[position + 1..]].concat();
                let mut fits_at = |extent| self.fits(&[&others, change.with_extent(extent).as_slice()].concat());
                let less = change.extent() - 1;
                let extent = if fits_at(less) || fits_at(0) { least(less, fits_at) } else { change.extent() };
                kept.extend(change.with_extent(extent));
            }
            if kept == changes {
                return Some(kept);
            }
            changes = kept;
        }
    }
}

fn openings(at: &PoolAt, pool: &Pool) -> impl Iterator<Item = Change> + use<> {
    let is_sound = matches!(pool.health, Health::Healthy | Health::Unmeasured);
    let reserve = Change::LowerReserve { pool: at.clone(), from_bytes: pool.reserve, to_bytes: Bytes::ZERO };
    let changes = [
        (!is_sound).then(|| Change::Repair { pool: at.clone(), health: pool.health.into_str() }),
        pool.cordoned.then(|| Change::Uncordon { pool: at.clone() }),
        pool.volume_limit.map(|_| Change::AllowVolumes { pool: at.clone(), volumes: AMPLE_VOLUMES }),
        (pool.reserve > Bytes::ZERO).then_some(reserve),
    ];
    changes.into_iter().flatten()
}

/// A number that is enough, where one less is not. Zero or `most` is known to be enough.
fn least(most: u64, mut is_enough: impl FnMut(u64) -> bool) -> u64 {
    if is_enough(0) {
        return 0;
    }
    let (mut short, mut enough) = (0, most);
    while enough - short > 1 {
        let middle = short.midpoint(enough);
        *(if is_enough(middle) { &mut enough } else { &mut short }) = middle;
    }
    enough
}
