//! Whether one pod fits on one node.

use std::cell::RefCell;

use berth_model::{Bytes, PvName};
use berth_placement::{Item, PoolSet, Reason, Refusal, screen};
use foldhash::HashMap;

use crate::{Ledger, Need, NodeVerdict, account::Standing, demand::Demand, nodes::Slot, offers::Offer};

/// Some of a pod's open needs, by position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NeedSet(u64);

/// The needs that a node, or pools shared with it, must take: if free PVs go to this pod, and if they go to others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Share {
    site: Slot,
    at_best: NeedSet,
    at_worst: NeedSet,
}

/// One pod's demand, made ready to be set against many nodes.
pub struct Question<'a> {
    ledger: &'a Ledger,
    demand: &'a Demand,
    offers: Vec<&'a Offer>,
    /// Those of each class that must be local.
    standings: Vec<&'a [Standing]>,
    /// The open needs that must be local: position, size and the standings of their class.
    local: Vec<(usize, Item, &'a [Standing])>,
    /// The pod's claims and every open offer's: a node that could take them all needs no closer look.
    most: (Bytes, u32),
    may_bind_existing: bool,
    /// Whether a class's headroom alone can show that the pod fits.
    is_plain: bool,
    /// Shared pools give the same answer for each of their nodes.
    shared: RefCell<HashMap<Share, NodeVerdict>>,
}

impl<'a> Question<'a> {
    pub fn new(ledger: &'a Ledger, demand: &'a Demand, offers: Vec<&'a Offer>) -> Self {
        let needs = || demand.open.iter().chain(offers.iter().flat_map(|offer| &offer.claims).map(|claim| &claim.need));
        let mut classes: Vec<_> =
            demand.open.iter().filter(|need| !need.may_be_remote()).map(|need| &need.class.uid).collect();
        classes.sort_unstable();
        classes.dedup();
        let may_bind_existing = ledger.available.any_for(&demand.open);
        let is_plain = |need: &Need| need.can_be_made && !(need.block && need.class.driver.follows_plans());
        let local = demand.open.iter().enumerate().filter(|(_, need)| !need.may_be_remote()).map(|(position, need)| {
            (position, Item::new(&need.class, need.bytes, PoolSet::default()), ledger.books.standings(&need.class.uid))
        });
        Self {
            local: local.collect(),
            ledger,
            demand,
            standings: classes.into_iter().map(|class| ledger.books.standings(class)).collect(),
            most: (needs().map(|need| need.bytes).sum(), needs().count() as u32),
            may_bind_existing,
            is_plain: !may_bind_existing && demand.selected.is_empty() && demand.open.iter().all(is_plain),
            shared: RefCell::default(),
            offers,
        }
    }

    /// As [`Self::ask`] for each. Reading every node's headroom in order is quicker than reading many out of order.
    pub fn ask_all(&self, slots: &[Option<Slot>], existing: &mut Vec<PvName>) -> Vec<NodeVerdict> {
        let mut roomy = vec![self.is_plain && self.demand.ties.is_empty(); self.ledger.nodes.span()];
        for standings in &self.standings {
            roomy.truncate(standings.len());
            roomy.iter_mut().zip(*standings).for_each(|(is_roomy, standing)| *is_roomy &= self.is_roomy(standing));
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
    fn is_roomy(&self, standing: &Standing) -> bool {
        standing.headroom.covers(self.most.0, self.most.1)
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
            self.standings.iter().all(|standings| standings.get(slot.0).is_some_and(|standing| self.is_roomy(standing)))
        };
        match slot {
            Some(slot) if self.is_plain && is_roomy(slot) => NodeVerdict::Fits,
            Some(slot) => match self.screen(slot) {
                Ok(()) => self.look_closely(slot, existing),
                Err(refusal) => NodeVerdict::Refused(refusal),
            },
            None if self.demand.needs().all(Need::may_be_remote) => NodeVerdict::Fits,
            None => refuse(Reason::NoPool),
        }
    }

    /// Refuses a node that could not take some volume even alone. Most refusals end here, with nothing allocated.
    fn screen(&self, slot: Slot) -> Result<(), Refusal> {
        let nodes = &self.ledger.nodes;
        let view = &nodes[slot].view;
        for (position, item, standings) in self.local.iter().filter(|_| self.is_plain) {
            let pools = standings.get(slot.0).map(|standing| standing.pools).unwrap_or_default();
            let may_be_shared = pools.is_empty() && !nodes.sites.is_empty();
            if !may_be_shared && !view.pinned.contains(&self.demand.open[*position].uid) {
                screen(&view.bins, &Item { pools, ..*item }, *position)?;
            }
        }
        Ok(())
    }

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
        for site in [slot].into_iter().chain(nodes.sites_of(slot)) {
            let new = |bound: &[Option<&PvName>]| {
                let is_new = |need: &usize| {
                    bound.get(*need).is_none_or(Option::is_none) && nodes.site_for(slot, &open[*need].class.uid) == site
                };
                NeedSet((0..open.len()).filter(is_new).fold(0, |set, need| set | 1 << need))
            };
            let share = Share { site, at_best: new(&at_best), at_worst: new(&at_worst) };
            let judge = || self.judge(share).unwrap_or_else(NodeVerdict::Refused);
            match if site == slot { judge() } else { *self.shared.borrow_mut().entry(share).or_insert_with(judge) } {
                NodeVerdict::Fits => {}
                NodeVerdict::Doubtful => verdict = NodeVerdict::Doubtful,
                refused => return refused,
            }
        }
        if verdict == NodeVerdict::Fits {
            existing.extend(at_best.into_iter().chain(at_worst).flatten().cloned());
        }
        verdict
    }

    fn judge(&self, Share { site, at_best, at_worst }: Share) -> Result<NodeVerdict, Refusal> {
        let (view, open) = (&self.ledger.nodes[site].view, &self.demand.open);
        let members = |set: NeedSet| {
            let is_member =
                move |(position, need): &(usize, &Need)| set.0 >> position & 1 == 1 && !view.pinned.contains(&need.uid);
            open.iter().enumerate().filter(is_member)
        };
        if members(at_worst).all(|(_, need)| need.may_be_remote()) {
            return Ok(NodeVerdict::Fits);
        }
        let is_other = |claim: &_| open.iter().all(|need| need.uid != *claim);
        let mut others: Vec<Item> =
            view.floating.iter().filter(|(claim, _)| is_other(claim)).map(|(_, item)| *item).collect();
        let check = |set: NeedSet, others: &[Item]| {
            if let Some((position, need)) = members(set).find(|(_, need)| !need.can_be_made) {
                return Err(Refusal::without_figures(Reason::Unsupported, position, need.bytes));
            }
            // A volume that may be remote is still made here if it can be, and so competes for the same pools.
            let local = members(set).filter(|(_, need)| !need.may_be_remote());
            let wanted = local.fold(PoolSet::default(), |pools, (_, need)| pools | view.item(need).pools);
            let competes = |(_, need): &(usize, &Need)| {
                !need.may_be_remote() || (view.item(need).pools.meets(wanted) && view.could_take(need))
            };
            let (positions, items): (Vec<usize>, Vec<Item>) =
                members(set).filter(competes).map(|(position, need)| (position, view.item(need))).unzip();
            view.fits(&items, others).map_err(|refusal| Refusal { volume: positions[refusal.volume], ..refusal })
        };
        check(at_best, &others)?;
        let held = others.len();
        others.extend(view.offered(site, self.offers.iter().copied(), is_other));
        let is_certain = (at_worst == at_best && others.len() == held) || check(at_worst, &others).is_ok();
        Ok(if is_certain { NodeVerdict::Fits } else { NodeVerdict::Doubtful })
    }
}
