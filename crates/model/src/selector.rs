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

/// Node affinity as the scheduler applies it to a PV: by labels alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<LabelSelector>,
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
}

impl NodeSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.node_selector_terms.iter().any(|term| !term.match_expressions.is_empty() && term.matches(labels))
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
