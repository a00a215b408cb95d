//! Why a pod went where it did.

use berth_model::Preferences;
use berth_placement::{TOP_SCORE, capacity_points};
use berth_proto::v1::{DecisionClaim, Outcome};

use super::{
    attempt::Attempt,
    explanation::{Explanation, Group},
};
use crate::output::{count, some_of};

/// The pod's node is not known once the pod is deleted.
pub fn explain(explanation: &mut Explanation, attempt: &Attempt) {
    if let Some(stored) = attempt.filter.as_ref().or(attempt.scores.as_ref()) {
        explanation.show_decision(stored);
    }
    if let Some(scores) = attempt.scored() {
        explanation.groups.retain(|group| !group.fits());
        explanation.groups.splice(..0, scores.groups.iter().map(Group::from));
    }
    let passed = Vec::from_iter(explanation.groups.iter().filter(|group| group.fits()).cloned());
    let was_refused = attempt.filtered().is_some_and(|filter| filter.outcome() != Outcome::Offered);
    let node = explanation.node.clone();
    let could_hold = |group: &&Group| node.as_ref().is_some_and(|node| group.names(node) || !group.names_all());
    let mut own = Vec::from_iter(passed.iter().filter(could_hold));
    if let Some(named) = own.iter().copied().find(|group| node.as_ref().is_some_and(|node| group.names(node))) {
        own = vec![named];
    }
    let passed_count = explanation.node_count(Group::fits);
    let others = explanation.node_count(|group| !group.fits());
    match &node {
        None if was_refused => {
            let cause = attempt.filtered().filter(|it| !it.message.is_empty()).map(|it| format!(": {}", it.message));
            explanation.find("refused", format!("Berth's last answer passed no node{}.", cause.unwrap_or_default()));
        }
        Some(node) if own.is_empty() => explanation.find(
            "placed-otherwise",
            format!(
                "Berth's last stored answer did not offer {node}. History may be lagging, or the pod was bound by \
                 hand or to volumes that existed."
            ),
        ),
        _ if passed_count == 1 => {
            let only = some_of(passed.iter().flat_map(|group| &group.nodes), 1);
            let cause = match others {
                0 => format!("kube-scheduler's own filters left only {only}, and Berth passed it"),
                _ => format!("Only {only} passed Berth's filter"),
            };
            explanation.find("only-node", format!("{cause}, so no scores were asked for."));
        }
        _ if attempt.scores.is_none() => explanation.find(
            "not-scored",
            format!("{passed_count} nodes passed. No scores of Berth's are stored, so kube-scheduler's own chose."),
        ),
        _ => {
            let (code, text) = by_score(node.as_deref(), &own, &passed);
            explanation.find(code, text);
            let claims = attempt.filtered().map_or(&[][..], |filter| &filter.claims);
            explanation.find("scoring", basis(claims, passed.iter().filter_map(|group| group.score).max()));
        }
    }
}

/// `own` are the groups that the node may be in, and `passed` has the best first.
fn by_score(node: Option<&str>, own: &[&Group], passed: &[Group]) -> (&'static str, String) {
    let score = |group: &Group| group.score.unwrap_or_default();
    let (top, winners) = passed.first().map_or((0, 0), |best| (score(best), best.node_count));
    let best_nodes = count(winners, "node");
    match (node, own) {
        (None, _) => {
            ("scored", format!("Berth gave {best_nodes} its best score, {top}. Which node got the pod is not stored."))
        }
        (Some(node), [own]) if score(own) < top => (
            "outweighed",
            format!(
                "Berth scored {node} {} and {best_nodes} {top}, but kube-scheduler's own scores (affinity, spreading, \
                 processor and memory) outweighed that.",
                score(own)
            ),
        ),
        (Some(node), [_]) if winners == 1 => ("best-score", format!("{node} had Berth's best score, {top}.")),
        (Some(node), [_]) => (
            "tied",
            format!(
                "{node} was one of {winners} nodes with Berth's best score, {top}. kube-scheduler chose among them."
            ),
        ),
        (Some(node), _) => (
            "score-unknown",
            format!(
                "{node} passed with a score of one of {}. A decision names only some nodes of each group, and not it.",
                some_of(own.iter().map(|group| score(group)), usize::MAX)
            ),
        ),
    }
}

fn basis(claims: &[DecisionClaim], top: Option<u32>) -> String {
    let locality = "nearness to the pod's data: its node, then rack, zone and region";
    let Some(largest) = claims.iter().max_by_key(|claim| claim.bytes) else {
        return format!("Scores run to {TOP_SCORE}, for {locality}.");
    };
    let policy = match largest.policy.as_str() {
        "balanced" => "the emptiest node, and once the cluster is a third full for the tightest fit (policy balanced)",
        "spread" => "the most room left (policy spread)",
        "binpack" => "the least room left (policy binpack)",
        _ => "room, by the class's policy",
    };
    match top.unwrap_or_default() {
        0 => "Room earns no points where the pod has a weight-100 preference, or where no node has room.".into(),
        top if top > capacity_points(Preferences::None).into() => {
            format!("Scores are for {locality}; then for {policy}.")
        }
        _ => format!("Class {} gives the most points for {policy}.", largest.class),
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::{Decision, NodeGroup, StoredDecision};

    use super::*;

    /// Groups are a score, a number of nodes and the names that were kept.
    fn code(node: &str, scores: &[(u32, u32, &[&str])]) -> &'static str {
        let group = |(score, node_count, names): &(u32, u32, &[&str])| NodeGroup {
            reason: "fits".into(),
            score: Some(*score),
            node_count: *node_count,
            sample_nodes: names.iter().map(ToString::to_string).collect(),
            ..NodeGroup::default()
        };
        let decision = Some(Decision { groups: scores.iter().map(group).collect(), ..Decision::default() });
        let attempt = Attempt { filter: None, scores: Some(StoredDecision { decision, ..Default::default() }) };
        let mut explanation = Explanation { node: Some(node.into()), ..Explanation::default() };
        explain(&mut explanation, &attempt);
        explanation.findings[0].code
    }

    #[test]
    fn a_score_is_claimed_only_where_the_samples_show_it() {
        let whole: &[(u32, u32, &[&str])] = &[(3, 1, &["a"]), (1, 2, &["b", "c"])];
        assert_eq!(["a", "b", "z"].map(|node| code(node, whole)), ["best-score", "outweighed", "placed-otherwise"]);
        assert_eq!(code("z", &[(3, 40, &["a"]), (1, 1, &["b"])]), "tied");
        assert_eq!(code("z", &[(3, 40, &["a"]), (1, 40, &["b"])]), "score-unknown");
        assert_eq!(code("b", &[(3, 40, &["a"]), (1, 40, &["b"])]), "outweighed");
    }
}
