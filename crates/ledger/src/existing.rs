//! Which existing PVs a pod's claims would bind. The scheduler prefers one to provisioning, and it costs no space.

use berth_model::{Available, PvName};

use crate::state::{Ledger, Need, Node, available::Candidate};

impl Ledger {
    /// The PV that each need would bind on the node, matched as the scheduler does: the smallest claim first, each
    /// to the smallest PV that will do.
    pub(crate) fn existing_for(
        &self,
        needs: &[Need],
        node: &Node,
        is_free: impl Fn(&PvName) -> bool,
    ) -> Vec<Option<&PvName>> {
        let mut matched = vec![None; needs.len()];
        let mut claims: Vec<_> =
            (0..needs.len()).filter_map(|need| Some((need, self.claims.get(&needs[need].at)?))).collect();
        claims.sort_by_key(|(_, claim)| claim.request);
        for (need, claim) in claims {
            let Some(by_node) = self.available.by_class.get(&needs[need].class.name) else { continue };
            let suits = |(name, candidate): &(&PvName, &Candidate)| {
                let Available { labels, modes, affinity } = &candidate.terms;
                candidate.bytes >= claim.request
                    && modes.satisfy(claim.modes)
                    && claim.selector.as_ref().is_none_or(|selector| selector.matches(labels))
                    && affinity
                        .as_ref()
                        .is_none_or(|rule| node.labels.as_ref().is_some_and(|labels| rule.matches(labels)))
                    && !matched.contains(&Some(*name))
                    && is_free(name)
            };
            let candidates =
                [Some(node.name.clone()), None].into_iter().filter_map(|place| by_node.get(&place)).flatten();
            matched[need] = candidates.filter(suits).min_by_key(|(_, candidate)| candidate.bytes).map(|(name, _)| name);
        }
        matched
    }
}
