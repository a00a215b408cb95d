//! Whether one pod fits on one node.

use berth_model::{Bytes, Driver, VolumeName};
use berth_placement::{Item, Reason, Refusal, screen};

use crate::{Ledger, Need, NodeVerdict, account::Standing, demand::Demand, nodes::Slot, offers::Offer};

/// One pod's demand, made ready to be set against many nodes.
pub struct Question<'a> {
    ledger: &'a Ledger,
    demand: &'a Demand,
    offers: Vec<&'a Offer>,
    standings: Vec<&'a [Standing]>,
    /// The pod's claims and every open offer's: a node that could take them all needs no closer look.
    most: (Bytes, u32),
    may_bind_existing: bool,
    /// Whether a class's headroom alone can show that the pod fits.
    is_plain: bool,
}

impl<'a> Question<'a> {
    pub fn new(ledger: &'a Ledger, demand: &'a Demand, offers: Vec<&'a Offer>) -> Self {
        let needs = || demand.open.iter().chain(offers.iter().flat_map(|offer| &offer.claims).map(|claim| &claim.need));
        let mut classes: Vec<_> = demand.open.iter().map(|need| &need.class.uid).collect();
        classes.sort_unstable();
        classes.dedup();
        let may_bind_existing = ledger.available.any_for(&demand.open);
        let is_plain = |need: &Need| need.can_be_made && !(need.block && need.class.driver == Driver::Local);
        Self {
            ledger,
            demand,
            standings: classes.into_iter().map(|class| ledger.books.standings(class)).collect(),
            most: (needs().map(|need| need.bytes).sum(), needs().count() as u32),
            may_bind_existing,
            is_plain: !may_bind_existing && demand.selected.is_empty() && demand.open.iter().all(is_plain),
            offers,
        }
    }

    /// Adds to `existing` the PVs that the pod would bind there.
    #[inline]
    pub fn ask(&self, slot: Option<Slot>, existing: &mut Vec<VolumeName>) -> NodeVerdict {
        let is_roomy = |slot: Slot| {
            let covers = |standing: &Standing| standing.headroom.covers(self.most.0, self.most.1);
            self.standings.iter().all(|standings| standings.get(slot.0).is_some_and(covers))
        };
        match slot {
            Some(slot) if self.is_plain && is_roomy(slot) => NodeVerdict::Fits,
            Some(slot) => self.look_closely(slot, existing).unwrap_or_else(NodeVerdict::Refused),
            None => {
                let needed = self.demand.needs().next().map_or(Bytes::ZERO, |need| need.bytes);
                NodeVerdict::Refused(Refusal::without_figures(Reason::NoPool, 0, needed))
            }
        }
    }

    fn look_closely(&self, slot: Slot, existing: &mut Vec<VolumeName>) -> Result<NodeVerdict, Refusal> {
        let (node, Demand { open, selected }) = (&self.ledger.nodes[slot], self.demand);
        if let Some(position) = selected.iter().position(|(_, other)| *other != node.name) {
            let needed = selected[position].0.bytes;
            return Err(Refusal::without_figures(Reason::SelectedElsewhere, open.len() + position, needed));
        }
        let view = &node.view;
        if self.is_plain && view.pinned.is_empty() && view.floating.is_empty() {
            // Most refusals in a large cluster end here, with nothing allocated.
            open.iter().enumerate().try_for_each(|(position, need)| screen(&view.bins, &view.item(need), position))?;
        }
        let is_other = |claim: &_| open.iter().all(|need| need.uid != *claim);
        let held: Vec<Item> =
            view.floating.iter().filter(|(claim, _)| is_other(claim)).map(|(_, item)| *item).collect();
        let check = |bound: &[Option<&VolumeName>], others: &[Item]| {
            let is_new =
                |need: &usize| bound.get(*need).is_none_or(Option::is_none) && !view.pinned.contains(&open[*need].uid);
            let new: Vec<usize> = (0..open.len()).filter(is_new).collect();
            if let Some(&need) = new.iter().find(|need| !open[**need].can_be_made) {
                return Err(Refusal::without_figures(Reason::Unsupported, need, open[need].bytes));
            }
            let items: Vec<Item> = new.iter().map(|need| view.item(&open[*need])).collect();
            view.fits(&items, others).map_err(|refusal| Refusal { volume: new[refusal.volume], ..refusal })
        };
        let existing_for = |is_free: &dyn Fn(&VolumeName) -> bool| match self.may_bind_existing {
            true => self.ledger.existing_for(open, node, is_free),
            false => Vec::new(),
        };
        let at_best = existing_for(&|_| true);
        check(&at_best, &held)?;
        let at_worst = existing_for(&|volume| self.offers.iter().all(|offer| !offer.existing.contains(volume)));
        let offered = view.offered(slot, self.offers.iter().copied(), is_other);
        if (at_worst != at_best || !offered.is_empty()) && check(&at_worst, &[held, offered].concat()).is_err() {
            return Ok(NodeVerdict::Doubtful);
        }
        existing.extend(at_best.into_iter().chain(at_worst).flatten().cloned());
        Ok(NodeVerdict::Fits)
    }
}
