//! Whether one pod fits on one node.
//!
//! What stays true: a node `Fits` only if the pod's volumes can all be made there even when every hold is, and every
//! other pod's offer lands there too. It is `Refused` only if they cannot even with no offer. Between is `Doubtful`.
//!
//! There are three looks, cheapest first: the node's headroom can only accept, `screen` can only refuse, and
//! `look_closely` searches. The first two give the answer that the search would.

use std::cell::RefCell;

use berth_model::{Bytes, ClaimUid, PvName};
use berth_placement::{Item, PoolSet, Reason, Refusal, screen};
use foldhash::HashMap;

use crate::{
    demand::Demand,
    state::{Ledger, Need, Offer, Slot, Summary, offers::items_offered},
    verdict::NodeVerdict,
};

/// Some of a pod's open needs, by position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NeedSet(u64);

/// The needs that one node or segment must take: if existing PVs go to this pod, and if they go to others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Part {
    slot: Slot,
    at_best: NeedSet,
    at_worst: NeedSet,
}

/// One pod's demand, made ready to be set against many nodes.
pub struct Question<'a> {
    ledger: &'a Ledger,
    demand: &'a Demand,
    offers: Vec<&'a Offer>,
    /// Those of each class that must be local.
    summaries: Vec<&'a [Summary]>,
    /// The open needs that must be local: position, size and the summaries of their class.
    local: Vec<(usize, Item, &'a [Summary])>,
    /// The pod's claims and every offer's: a node that could take them all needs no closer look.
    most: (Bytes, u32),
    may_bind_existing: bool,
    /// The best that any node can get, since a volume's further replicas need room on others.
    at_most: NodeVerdict,
    /// Whether a class's headroom alone can show that the pod fits.
    headroom_decides: bool,
    /// A segment gives the same answer for each of its nodes.
    by_segment: RefCell<HashMap<Part, NodeVerdict>>,
}

impl<'a> Question<'a> {
    pub fn new(ledger: &'a Ledger, demand: &'a Demand, offers: Vec<&'a Offer>) -> Self {
        let needs = || demand.open.iter().chain(offers.iter().flat_map(|offer| &offer.claims).map(|claim| &claim.need));
        let mut classes: Vec<_> =
            demand.open.iter().filter(|need| !need.may_be_remote()).map(|need| &need.class.uid).collect();
        classes.sort_unstable();
        classes.dedup();
        let may_bind_existing = ledger.available.any_for(&demand.open);
        let takes_any_pool = |need: &Need| need.can_be_made && !(need.block && need.class.driver.follows_plans());
        let local = demand.open.iter().enumerate().filter(|(_, need)| !need.may_be_remote()).map(|(position, need)| {
            (position, Item::new(&need.class, need.request, PoolSet::default()), ledger.summaries.of(&need.class.uid))
        });
        let offered = || Vec::from_iter(offers.iter().flat_map(|offer| &offer.claims).map(|claim| &claim.need));
        let is_replicated = demand.open.iter().any(|need| ledger.has_further_replicas(need));
        let at_most = match ledger.short_of_replicas(&demand.open, &[]) {
            Some(need) => {
                NodeVerdict::Refused(Refusal::without_figures(Reason::NoRoomForReplicas, need, demand.open[need].bytes))
            }
            None if is_replicated && ledger.short_of_replicas(&demand.open, &offered()).is_some() => {
                NodeVerdict::Doubtful
            }
            None => NodeVerdict::Fits,
        };
        Self {
            at_most,
            local: local.collect(),
            ledger,
            demand,
            summaries: classes.into_iter().map(|class| ledger.summaries.of(class)).collect(),
            most: (needs().map(|need| need.bytes).sum(), needs().count() as u32),
            may_bind_existing,
            headroom_decides: at_most == NodeVerdict::Fits
                && !may_bind_existing
                && demand.selected.is_empty()
                && demand.open.iter().all(takes_any_pool),
            by_segment: RefCell::default(),
            offers,
        }
    }

    /// As [`Self::ask`] for each. Reading every node's headroom in order is quicker than reading many out of order.
    pub fn ask_all(&self, slots: &[Option<Slot>], existing: &mut Vec<PvName>) -> Vec<NodeVerdict> {
        let mut roomy = vec![self.headroom_decides && self.demand.ties.is_empty(); self.ledger.nodes.span()];
        for summaries in &self.summaries {
            roomy.truncate(summaries.len());
            roomy.iter_mut().zip(*summaries).for_each(|(is_roomy, summary)| *is_roomy &= self.is_roomy(summary));
        }
        let mut verdicts = vec![NodeVerdict::Fits; slots.len()];
        for (verdict, slot) in verdicts.iter_mut().zip(slots) {
            if slot.and_then(|slot| roomy.get(slot.0)) != Some(&true) {
                *verdict = self.ask(*slot, existing);
            }
        }
        verdicts
    }

    #[inline]
    fn is_roomy(&self, summary: &Summary) -> bool {
        summary.headroom.covers(self.most.0, self.most.1)
    }

    /// Adds to `existing` the PVs that the pod would bind there.
    #[inline]
    pub fn ask(&self, slot: Option<Slot>, existing: &mut Vec<PvName>) -> NodeVerdict {
        let refuse = |reason| {
            let needed = self.demand.needs().next().map_or(Bytes::ZERO, |need| need.bytes);
            NodeVerdict::Refused(Refusal::without_figures(reason, 0, needed))
        };
        if let Some(reason) = self.demand.ties.broken_by(slot, &self.ledger.nodes) {
            return refuse(reason);
        }
        let is_roomy = |slot: Slot| {
            self.summaries.iter().all(|summaries| summaries.get(slot.0).is_some_and(|summary| self.is_roomy(summary)))
        };
        match slot {
            Some(slot) if self.headroom_decides && is_roomy(slot) => NodeVerdict::Fits,
            Some(slot) => match self.screen(slot) {
                Ok(()) => self.look_closely(slot, existing),
                Err(refusal) => NodeVerdict::Refused(refusal),
            },
            None if self.demand.needs().all(Need::may_be_remote) => self.at_most,
            None => refuse(Reason::NoPool),
        }
    }

    /// Refuses a node that could not take some volume even alone. Most refusals end here, with nothing allocated.
    fn screen(&self, slot: Slot) -> Result<(), Refusal> {
        let nodes = &self.ledger.nodes;
        let account = &nodes[slot].account;
        for (position, item, summaries) in self.local.iter().filter(|_| self.headroom_decides) {
            let pools = summaries.get(slot.0).map(|summary| summary.pools).unwrap_or_default();
            let may_be_shared = pools.is_empty() && !nodes.segments.is_empty();
            if !may_be_shared && !account.planned.contains(&self.demand.open[*position].uid) {
                screen(&account.bins, &Item { pools, ..*item }, *position)?;
            }
        }
        Ok(())
    }

    /// The worst verdict of the node and of its segments, each for the needs that would be made there.
    fn look_closely(&self, slot: Slot, existing: &mut Vec<PvName>) -> NodeVerdict {
        let (nodes, Demand { open, selected, .. }) = (&self.ledger.nodes, self.demand);
        if let Some(position) = selected.iter().position(|(_, other)| *other != nodes[slot].name) {
            let needed = selected[position].0.bytes;
            return NodeVerdict::Refused(Refusal::without_figures(
                Reason::SelectedElsewhere,
                open.len() + position,
                needed,
            ));
        }
        let existing_for = |is_free: &dyn Fn(&PvName) -> bool| match self.may_bind_existing {
            true => self.ledger.existing_for(open, &nodes[slot], is_free),
            false => Vec::new(),
        };
        let at_best = existing_for(&|_| true);
        let at_worst = existing_for(&|volume| self.offers.iter().all(|offer| !offer.existing.contains(volume)));
        let mut verdict = NodeVerdict::Fits;
        for maker in [slot].into_iter().chain(nodes.segments_of(slot)) {
            let new = |bound: &[Option<&PvName>]| {
                let is_new = |need: &usize| {
                    bound.get(*need).is_none_or(Option::is_none)
                        && nodes.segment_for(slot, &open[*need].class.uid) == maker
                };
                NeedSet((0..open.len()).filter(is_new).fold(0, |set, need| set | 1 << need))
            };
            let part = Part { slot: maker, at_best: new(&at_best), at_worst: new(&at_worst) };
            let judge = || self.judge(part).unwrap_or_else(NodeVerdict::Refused);
            match if maker == slot { judge() } else { *self.by_segment.borrow_mut().entry(part).or_insert_with(judge) }
            {
                NodeVerdict::Fits => {}
                NodeVerdict::Doubtful => verdict = NodeVerdict::Doubtful,
                refused => return refused,
            }
        }
        if self.at_most != NodeVerdict::Fits && (at_best.is_empty() || at_best.contains(&None)) {
            verdict = self.at_most;
        }
        if verdict == NodeVerdict::Fits {
            existing.extend(at_best.into_iter().chain(at_worst).flatten().cloned());
        }
        verdict
    }

    /// Packs twice: beside the holds alone, with the existing PVs; then beside the offers too, with the PVs they leave.
    fn judge(&self, Part { slot, at_best, at_worst }: Part) -> Result<NodeVerdict, Refusal> {
        let (account, open) = (&self.ledger.nodes[slot].account, &self.demand.open);
        let members = |set: NeedSet| {
            let is_member = move |(position, need): &(usize, &Need)| {
                set.0 >> position & 1 == 1 && !account.planned.contains(&need.uid)
            };
            open.iter().enumerate().filter(is_member)
        };
        if members(at_worst).all(|(_, need)| need.may_be_remote()) {
            return Ok(NodeVerdict::Fits);
        }
        let is_other = |claim: &ClaimUid| open.iter().all(|need| need.uid != *claim);
        let priority = self.demand.priority;
        let held = |counts: &dyn Fn(&ClaimUid) -> bool| {
            let held = account.unplanned.iter().filter(|(claim, _)| is_other(claim) && counts(claim));
            Vec::from_iter(held.filter(|(claim, _)| !account.yields(claim, priority)).map(|(_, item)| *item))
        };
        let mut others = held(&|_| true);
        let check = |set: NeedSet, others: &[Item]| {
            if let Some((position, need)) = members(set).find(|(_, need)| !need.can_be_made) {
                return Err(Refusal::without_figures(Reason::Unsupported, position, need.bytes));
            }
            // A volume that may be remote is still made here if it can be, and so competes for the same pools.
            let local = members(set).filter(|(_, need)| !need.may_be_remote());
            let wanted = local.fold(PoolSet::default(), |pools, (_, need)| pools | account.item(need).pools);
            let competes = |(_, need): &(usize, &Need)| {
                !need.may_be_remote() || (account.item(need).pools.meets(wanted) && account.could_take(need))
            };
            let (positions, items): (Vec<usize>, Vec<Item>) =
                members(set).filter(competes).map(|(position, need)| (position, account.item(need))).unzip();
            account.fits(&items, others).map_err(|refusal| Refusal { volume: positions[refusal.volume], ..refusal })
        };
        check(at_best, &others).map_err(|refusal| {
            let is_reserved = account.yielding.iter().any(|it| it.is_reserved)
                && check(at_best, &held(&|claim| !account.is_reserved(claim))).is_ok();
            if is_reserved { Refusal { reason: Reason::Reserved, ..refusal } } else { refusal }
        })?;
        let held = others.len();
        others.extend(items_offered(account, slot, priority, self.offers.iter().copied(), is_other));
        let is_certain = (at_worst == at_best && others.len() == held) || check(at_worst, &others).is_ok();
        Ok(if is_certain { NodeVerdict::Fits } else { NodeVerdict::Doubtful })
    }
}
