//! A node's view: its ranking, less everything that has been promised on it. Worked out afresh after each change.

mod holds;
mod plans;
mod used;

use std::{collections::BTreeMap, time::Instant};

use berth_model::{Bytes, ClaimUid, ClassEntry, ClassName, ClassUid, Health, NodeRanking, ObjectRef, Pool};
use berth_placement::{Bins, Headroom, Item, PoolSet, Refusal, fits, headroom, screen};
use fixedbitset::FixedBitSet;
use foldhash::HashMap;
pub use used::listed;

use crate::{
    Ledger, Need, OutsideChange,
    nodes::{Node, Slot},
    offers::Offer,
};

#[derive(Default)]
pub struct View {
    /// Net of the holds whose pool is settled.
    pub bins: Bins,
    /// The same by PVs alone, if that differs. A driver that picks its own pool may be seeing either.
    pub by_volumes: Option<Bins>,
    pub classes: Vec<(ClassUid, PoolSet)>,
    directories: PoolSet,
    unmeasured: PoolSet,
    /// Holds that have no pool yet.
    pub floating: Vec<(ClaimUid, Item)>,
    pub pinned: Vec<ClaimUid>,
    pub held_bytes: Bytes,
}

/// One node's figures for one class.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub headroom: Headroom,
    /// Room less holds, for scoring.
    pub left: Bytes,
    pub pools: PoolSet,
}

/// What working out views leaves for others to read.
#[derive(Default)]
pub struct Books {
    /// By class, then by slot: a request for thousands of nodes reads one array per class.
    standings: HashMap<ClassUid, Vec<Standing>>,
    /// Nodes that have changed since refused pods were last looked at.
    pub changed: FixedBitSet,
    /// Nodes with a claim that cannot be planned until some offer is decided or fenced.
    postponed: FixedBitSet,
    /// Claims that lack their plan's annotation, with the version last written to and how long that write may take.
    pub unwritten_plans: BTreeMap<ObjectRef, Option<(Box<str>, Instant)>>,
    pub outside_changes: Vec<OutsideChange>,
}

impl Books {
    pub fn keep_classes(&mut self, classes: &HashMap<ClassName, ClassEntry>) {
        let known = classes.values().filter_map(ClassEntry::known).map(|class| &class.uid);
        self.standings = known.map(|uid| (uid.clone(), self.standings.remove(uid).unwrap_or_default())).collect();
    }

    pub fn standings(&self, class: &ClassUid) -> &[Standing] {
        self.standings.get(class).map_or(&[], Vec::as_slice)
    }

    fn post(&mut self, slot: Slot, before: &View, view: &View) {
        for (class, _) in &before.classes {
            if let Some(standing) = self.standings.get_mut(class).and_then(|standings| standings.get_mut(slot.0)) {
                *standing = Standing::default();
            }
        }
        let floating = view.floating_items();
        let mut sets: Vec<PoolSet> =
            view.classes.iter().flat_map(|(_, pools)| [*pools, pools.without(view.directories)]).collect();
        sets.sort_unstable();
        sets.dedup();
        for (class, pools) in &view.classes {
            let Some(standings) = self.standings.get_mut(class) else { continue };
            standings.resize(standings.len().max(slot.0 + 1), Standing::default());
            let held = floating.iter().filter(|item| item.pools.meets(*pools)).map(|item| item.bytes).sum();
            standings[slot.0] = Standing {
                pools: *pools,
                headroom: headroom(&view.bins, *pools, &sets, &floating),
                left: view.bins.total_room(pools.without(view.unmeasured)) - held,
            };
        }
    }
}

impl View {
    fn of(ranking: &NodeRanking) -> Self {
        let mut classes = BTreeMap::<ClassUid, PoolSet>::new();
        for (position, pool) in ranking.pools.iter().enumerate() {
            for class in &pool.classes {
                *classes.entry(class.uid.clone()).or_default() |= PoolSet::only(position);
            }
        }
        let bins = Bins::of(ranking.pools.iter().map(|ranked| &ranked.pool));
        let those = |wanted: fn(&Pool) -> bool| {
            (0..ranking.pools.len()).filter(|pool| wanted(&ranking.pools[*pool].pool)).collect()
        };
        let directories = those(|pool| !pool.makes_devices());
        let unmeasured = those(|pool| pool.health == Health::Unmeasured);
        Self { bins, directories, unmeasured, classes: classes.into_iter().collect(), ..Self::default() }
    }

    pub fn pools(&self, class: &ClassUid) -> PoolSet {
        self.classes.iter().find(|(uid, _)| uid == class).map(|(_, pools)| *pools).unwrap_or_default()
    }

    pub fn item(&self, need: &Need) -> Item {
        let pools = self.pools(&need.class.uid);
        Item::new(&need.class, need.bytes, if need.block { pools.without(self.directories) } else { pools })
    }

    /// Whether the volume would fit if it were the only one without a pool.
    pub fn could_take(&self, need: &Need) -> bool {
        screen(&self.bins, &self.item(need), 0).is_ok()
    }

    pub fn floating_items(&self) -> Vec<Item> {
        self.floating.iter().map(|(_, item)| *item).collect()
    }

    pub fn holds(&self, claim: &ClaimUid) -> bool {
        self.pinned.contains(claim) || self.floating.iter().any(|(uid, _)| uid == claim)
    }

    pub fn fits(&self, new: &[Item], others: &[Item]) -> Result<(), Refusal> {
        fits(&self.bins, new, others)?;
        self.by_volumes.as_ref().map_or(Ok(()), |bins| fits(bins, new, others))
    }

    /// The `wanted` claims that these offers may bring to the node and that it does not hold, each once.
    pub fn offered<'a>(
        &self,
        slot: Slot,
        offers: impl Iterator<Item = &'a Offer>,
        wanted: impl Fn(&ClaimUid) -> bool,
    ) -> Vec<Item> {
        let claims = offers.filter(|offer| offer.nodes.contains(slot.0)).flat_map(|offer| &offer.claims);
        let mut needs: Vec<&Need> =
            claims.map(|claim| &claim.need).filter(|need| wanted(&need.uid) && !self.holds(&need.uid)).collect();
        needs.sort_by_key(|need| &need.uid);
        needs.dedup_by_key(|need| &need.uid);
        needs
            .into_iter()
            .filter(|need| !need.may_be_remote() || self.could_take(need))
            .map(|need| self.item(need))
            .filter(|item| !item.pools.is_empty())
            .collect()
    }

    fn change_bins(&mut self, change: impl Fn(&mut Bins)) {
        [&mut self.bins].into_iter().chain(&mut self.by_volumes).for_each(change);
    }
}

impl Ledger {
    /// Brings every view up to date.
    pub(crate) fn settle(&mut self, now: Instant) {
        if !self.synced {
            return;
        }
        self.nodes.dirty.union_with(&std::mem::take(&mut self.books.postponed));
        let dirty = std::mem::take(&mut self.nodes.dirty);
        for slot in self.nodes.with_sites(dirty).ones().map(Slot) {
            let node = &mut self.nodes[slot];
            node.lingering.retain(|hold| hold.until > now);
            node.departed.retain(|volume| volume.until > self.stale_since.unwrap_or(now));
            let (view, review_at) = self.view_of(slot, now);
            let before = std::mem::replace(&mut self.nodes[slot].view, view);
            self.nodes[slot].review_at = review_at;
            self.books.post(slot, &before, &self.nodes[slot].view);
            self.books.changed.grow_and_insert(slot.0);
            self.books.changed.union_with(&self.nodes[slot].members);
        }
    }

    fn view_of(&mut self, slot: Slot, now: Instant) -> (View, Option<Instant>) {
        let Node { lingering, departed, .. } = &self.nodes[slot];
        let review_at = lingering.iter().map(|hold| hold.until).chain(departed.iter().map(|volume| volume.until)).min();
        let Some(ranking) = self.nodes[slot].ranking.take() else {
            if self.rankings_complete {
                self.keep_outside(slot, Default::default());
            }
            return (View::default(), review_at);
        };
        let mut view = View::of(&ranking);
        let holds = self.holds_on(slot, &ranking, &view);
        let settles_at = self.count_volumes(slot, &ranking, &holds, &mut view, now);
        self.count_holds(slot, &ranking, holds, &mut view);
        self.nodes[slot].ranking = Some(ranking);
        (view, review_at.into_iter().chain(settles_at).min())
    }
}
