//! Kubernetes' label and node selectors, in their JSON shape.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

/// A required node affinity. Any one term will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

/// A pod's `nodeSelector` and its required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRule {
    pub labels: Labels,
    pub affinity: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl LabelSelector {
    pub fn any_of<'a>(key: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        let values = values.into_iter().map(str::to_owned).collect();
        let match_expressions = vec![Requirement { key: key.into(), operator: Operator::In, values }];
        Self { match_labels: Labels::new(), match_expressions }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    /// Whether any of its keys begins so.
    pub fn mentions(&self, prefix: &str) -> bool {
        let mut keys = self.match_labels.keys().chain(self.match_expressions.iter().map(|it| &it.key));
        keys.any(|key| key.starts_with(prefix))
    }
}

impl NodeRule {
    pub fn admits(&self, node: &str, labels: &Labels) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.affinity.as_ref().is_none_or(|terms| terms.matches_node(node, labels))
    }
}

impl NodeSelector {
    /// As the scheduler applies it to a PV: by labels alone.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms_for(labels).next().is_some()
    }

    /// As the scheduler applies it to a pod.
    pub fn matches_node(&self, name: &str, labels: &Labels) -> bool {
        let fields = || Labels::from([("metadata.name".into(), name.into())]);
        self.terms_for(labels).any(|term| term.match_fields.iter().all(|field| field.matches(&fields())))
    }

    /// An empty term matches no node.
    fn terms_for(&self, labels: &Labels) -> impl Iterator<Item = &NodeTerm> {
        let terms = self.node_selector_terms.iter().filter(|term| **term != NodeTerm::default());
        terms.filter(|term| term.match_expressions.iter().all(|requirement| requirement.matches(labels)))
    }

    /// The one value that the selector demands of this label, if it demands exactly one.
    pub fn required_value(&self, key: &str) -> Option<&str> {
        let [term] = self.node_selector_terms.as_slice() else { return None };
        term.match_expressions.iter().find_map(|requirement| match requirement.values.as_slice() {
            [value] if requirement.key == key && requirement.operator == Operator::In => Some(value.as_str()),
            _ => None,
        })
    }
}

impl Requirement {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let compared = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_operator_follows_kubernetes() {
        let labels = from_value(json!({"zone": "a", "disks": "4"})).unwrap();
        for (key, operator, value, expected) in [
            ("zone", "In", "a", true),
            ("rack", "In", "a", false),
            ("zone", "NotIn", "a", false),
            ("rack", "NotIn", "a", true),
            ("zone", "Exists", "", true),
            ("zone", "DoesNotExist", "", false),
            ("disks", "Gt", "3", true),
            ("disks", "Lt", "3", false),
            ("zone", "Gt", "3", false),
        ] {
            let term = json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
            let selector: NodeSelector = from_value(json!({"nodeSelectorTerms": [{}, term]})).unwrap();
            assert_eq!(selector.matches(&labels), expected, "{key} {operator} {value}");
        }
    }
}
