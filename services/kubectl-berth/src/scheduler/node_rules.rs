//! Rules that look at one node alone.

use anyhow::{Context, Result};
use berth_model::{LabelSelector, Labels};
use k8s_openapi::api::core::v1::{NodeSelector, Taint, Toleration, TopologySelectorTerm};
use serde_json::{from_value, json};

use super::Host;

/// A required node affinity. Any one term will do.
#[derive(Clone, Debug)]
pub struct NodeTerms(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    labels: LabelSelector,
    fields: Option<LabelSelector>,
}

impl NodeTerms {
    pub fn of(selector: &NodeSelector) -> Result<Self> {
        let read = |all: &[_]| from_value(json!({"matchExpressions": all})).context("node affinity");
        let mut terms = Vec::new();
        for term in &selector.node_selector_terms {
            let [labels, fields] =
                [&term.match_expressions, &term.match_fields].map(|all| all.as_deref().unwrap_or_default());
            // An empty term matches no node.
            if !labels.is_empty() || !fields.is_empty() {
                let fields = (!fields.is_empty()).then(|| read(fields)).transpose()?;
                terms.push(Term { labels: read(labels)?, fields });
            }
        }
        Ok(Self(terms))
    }

    pub fn allow(&self, host: &Host) -> bool {
        let fields = || Labels::from([("metadata.name".into(), host.name.to_string())]);
        let allows = |term: &Term| term.fields.as_ref().is_none_or(|selector| selector.matches(&fields()));
        self.0.iter().any(|term| term.labels.matches(&host.labels) && allows(term))
    }
}

/// A class's `allowedTopologies`.
pub fn topologies_allow(terms: &[TopologySelectorTerm], labels: &Labels) -> bool {
    let allows = |term: &TopologySelectorTerm| {
        let all = term.match_label_expressions.as_deref().unwrap_or_default();
        !all.is_empty() && all.iter().all(|one| labels.get(&one.key).is_some_and(|value| one.values.contains(value)))
    };
    terms.is_empty() || terms.iter().any(allows)
}

pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        let [key, effect, value, operator, tainted] =
            [&toleration.key, &toleration.effect, &toleration.value, &toleration.operator, &taint.value]
                .map(|text| text.as_deref().unwrap_or_default());
        (effect.is_empty() || effect == taint.effect)
            && (key.is_empty() || key == taint.key)
            && (operator == "Exists" || (matches!(operator, "" | "Equal") && value == tainted))
    })
}
