//! How full each pool is, and who holds what is promised. Worked out when asked, so that the scheduler pays nothing.

use std::{cmp::Reverse, time::Instant};

use berth_model::{Bytes, Claim, ClaimUid, ClassName, Health, NodeName, NodeRanking, ObjectRef, Pool, Replica, cost};
use berth_placement::{Chooser, Item, PoolSet};

use crate::state::{Account, Ledger, Need, Slot, account::listed};

/// One pool, net of what is promised. Where they are known, `used`, `held` and `free` add up to `size`.
#[derive(Clone, Debug)]
pub struct PoolUse {
    pub node: NodeName,
    /// As it was reported.
    pub pool: Pool,
    pub classes: Vec<ClassName>,
    pub size: Option<Bytes>,
    pub used: Option<Bytes>,
    pub held: Bytes,
    /// It includes the pool's reserve.
    pub free: Option<Bytes>,
    /// The largest request that the pool would take now.
    pub largest: Option<Bytes>,
    pub holders: Vec<Holder>,
}

/// A claim that has room set aside for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub claim: ObjectRef,
    /// A pending pod that uses it.
    pub pod: Option<ObjectRef>,
    pub bytes: Bytes,
    pub kind: HoldKind,
    /// The pools that it may end up in, by position in the node's ranking.
    pub pools: PoolSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum HoldKind {
    /// The claim has been given the node.
    Selected,
    /// Its pod can go nowhere else, or has been nominated for the node.
    Seated,
    /// Its pod waits for more room there, and pods of lower priority may not take what is freed.
    Reserved,
    /// A further replica of its volume is expected there.
    Replica,
    /// Its volume is made, and no report shows it yet.
    Unreported,
    /// Its volume is to be made larger.
    Growing,
}

/// A holder, and whether the account's bins are already net of it.
struct Entry {
    uid: ClaimUid,
    holder: Holder,
    is_taken: bool,
}

impl Ledger {
    pub fn claim(&self, at: &ObjectRef) -> Option<&Claim> {
        self.claims.get(at)
    }

    /// Whether filter weighs the room that a new volume for this claim would take.
    pub fn is_managed(&self, at: &ObjectRef) -> bool {
        self.claims.get(at).and_then(|claim| self.need(at, claim)).is_some_and(|need| self.manages(&need))
    }

    /// Where the replicas of the claim's volume are, if it has any that Berth follows.
    pub fn replicas(&self, at: &ObjectRef) -> &[Replica] {
        let ranking = self.claims.get(at).and_then(|claim| self.locality.get(&self.replicated(claim)?.key));
        ranking.map_or(&[], |ranking| &ranking.replicas)
    }

    /// Every pool, by node and name. Offers are left out: each stands on many nodes and lands on one.
    pub fn pools(&mut self, now: Instant) -> Vec<PoolUse> {
        self.refresh(now);
        let ranked = self.nodes.iter().filter_map(|(slot, node)| Some((slot, node.ranking.as_ref()?)));
        let mut pools: Vec<PoolUse> = ranked.flat_map(|(slot, ranking)| self.pools_on(slot, ranking)).collect();
        pools.sort_by(|one, other| (&one.node, &one.pool.name).cmp(&(&other.node, &other.pool.name)));
        pools
    }

    pub(crate) fn pools_on(&self, slot: Slot, ranking: &NodeRanking) -> Vec<PoolUse> {
        let account = &self.nodes[slot].account;
        let (mut bins, mut holders) = (account.bins.clone(), vec![Vec::new(); ranking.pools.len()]);
        let mut entries = self.entries_on(slot, ranking);
        entries.sort_by_key(|entry| (Reverse(entry.holder.bytes), entry.holder.claim.clone()));
        for Entry { holder, is_taken, .. } in entries {
            // A hold whose pool is still open is shown in the fullest one that can take it.
            let fullest = |pool: &usize| (bins.room(*pool) < holder.bytes, bins.room(*pool));
            let Some(position) = holder.pools.iter().min_by_key(fullest) else { continue };
            let bytes = cost::of_pool(holder.bytes, ranking.pools[position].pool.granularity);
            if !is_taken {
                bins.take(position, bytes);
            }
            holders[position].push(Holder { bytes, ..holder });
        }
        let unplanned = account.unplanned_items();
        let pools = ranking.pools.iter().zip(holders).enumerate().map(|(position, (ranked, holders))| {
            let pool = &ranked.pool;
            let held = holders.iter().map(|holder| holder.bytes).sum();
            let free = (pool.health != Health::Unmeasured).then(|| bins.free(position));
            let size = free.filter(|_| pool.driver.rules().reports_sizes).map(|_| pool.size);
            PoolUse {
                node: ranking.node.clone(),
                pool: pool.clone(),
                classes: ranked.classes.iter().map(|class| class.name.clone()).collect(),
                size,
                used: size.zip(free).map(|(size, free)| size - free - held),
                held,
                free,
                largest: free.map(|_| largest_request(account, pool, position, &unplanned)),
                holders,
            }
        });
        pools.collect()
    }

    /// Every claim that may have a hold there, some more than once. The account says which do.
    pub(crate) fn promised_on(&self, slot: Slot) -> impl Iterator<Item = (Need, HoldKind)> {
        let pods = self.nodes.drawing_on(slot).flat_map(|node| &node.seated).filter_map(|pod| self.pods.get(pod));
        let seated = pods.flat_map(|pending| self.open_needs(&pending.pod)).map(move |need| {
            let kind =
                if self.nodes[slot].account.is_reserved(&need.uid) { HoldKind::Reserved } else { HoldKind::Seated };
            (need, kind)
        });
        let replicas = self.guessed_on(slot).map(|need| (need, HoldKind::Replica));
        self.selected_on(slot).map(|need| (need, HoldKind::Selected)).chain(seated).chain(replicas)
    }

    fn entries_on(&self, slot: Slot, ranking: &NodeRanking) -> Vec<Entry> {
        let (node, needs) = (&self.nodes[slot], self.promised_on(slot));
        let held = needs.filter(|(need, _)| node.account.holds(&need.uid)).map(|(need, kind)| {
            let planned = self.planned_pool(slot, ranking, &need.uid);
            let pools = planned.map_or_else(|| node.account.item(&need).pools, PoolSet::only);
            let bytes = node.account.bins.least_size(&Item { pools, ..node.account.item(&need) });
            Entry { holder: self.holder(&need.at, bytes, kind, pools), uid: need.uid, is_taken: planned.is_some() }
        });
        let mut entries: Vec<Entry> = held.chain(self.volume_entries(slot, ranking)).collect();
        entries.sort_by(|one, other| one.uid.cmp(&other.uid));
        entries.dedup_by(|one, other| one.uid == other.uid);
        entries
    }

    /// The position of the pool that the claim's hold is planned in.
    pub(crate) fn planned_pool(&self, slot: Slot, ranking: &NodeRanking, claim: &ClaimUid) -> Option<usize> {
        let node = &self.nodes[slot];
        let planned = node.plans.get(claim).filter(|_| node.account.planned.contains(claim))?.volume_for(claim)?;
        ranking.pools.iter().position(|ranked| ranked.pool.id == planned.pool)
    }

    /// Volumes that exist and take more than the report shows.
    fn volume_entries(&self, slot: Slot, ranking: &NodeRanking) -> Vec<Entry> {
        let (account, listed) = (&self.nodes[slot].account, listed(ranking));
        let names = self.nodes.drawing_on(slot).flat_map(|node| &node.volumes);
        let entries = names.filter_map(|name| {
            let volume = &self.volumes.get(name)?.volume;
            let link = volume.claim.as_ref().filter(|_| !volume.released)?;
            let entry = |bytes, kind, pools, is_taken| {
                Some(Entry { uid: link.uid.clone(), holder: self.holder(&link.at, bytes, kind, pools), is_taken })
            };
            if let Some((_, item)) = account.unplanned.iter().find(|(claim, _)| *claim == link.uid) {
                return entry(item.bytes, HoldKind::Unreported, item.pools, false);
            }
            let pools = self.pools_of(volume, ranking);
            let pool = &ranking.pools[pools.iter().next().filter(|_| pools.len() == 1)?].pool;
            let size = self.cost_of(volume, volume.bytes, pool);
            let counted = match listed.get(volume.handle(name)) {
                None if pool.driver.follows_plans() => return entry(size, HoldKind::Unreported, pools, true),
                counted => counted.copied().unwrap_or(size),
            };
            let growth = self.cost_of(volume, self.linked_claim(link)?.request, pool).max(size) - counted;
            let can_grow = growth > Bytes::ZERO && cost::growth_fits(growth, pool, pool.usable()).is_ok();
            entry(growth, HoldKind::Growing, pools, true).filter(|_| can_grow)
        });
        entries.collect()
    }

    pub(crate) fn holder(&self, claim: &ObjectRef, bytes: Bytes, kind: HoldKind, pools: PoolSet) -> Holder {
        Holder { claim: claim.clone(), pod: self.pods_using(claim).map(|pod| pod.at.clone()).min(), bytes, kind, pools }
    }
}

/// Holds that have no pool may move aside and drivers round, so the answer is searched for.
fn largest_request(account: &Account, pool: &Pool, position: usize, unplanned: &[Item]) -> Bytes {
    let pools = PoolSet::only(position);
    let fits = |request| {
        let bytes = cost::of_driver(pool.driver, Bytes::new(request), None);
        account.fits(&[Item { bytes, as_directory: bytes, pools, chooser: Chooser::Any }], unplanned).is_ok()
    };
    let (mut least, mut most) = (0, account.bins.largest_room(pools).get());
    if fits(most) {
        least = most;
    }
    while least < most {
        let middle = most - (most - least) / 2;
        (least, most) = if fits(middle) { (middle, most) } else { (least, middle - 1) };
    }
    Bytes::new(least)
}
