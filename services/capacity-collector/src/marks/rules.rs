//! Which of a node's annotations to set or remove.

use std::collections::BTreeMap;

use berth_model::{Labels, keys};

/// Those of cluster-autoscaler and of Karpenter.
const MARKS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// `None` removes an annotation. A mark that Berth did not set is never touched, whatever it says. Nor is one that
/// somebody has changed or `is_shared` since.
pub fn changes(
    annotations: &Labels,
    holds: bool,
    is_shared: impl Fn(&str) -> bool,
) -> BTreeMap<&'static str, Option<String>> {
    let listed = annotations.get(keys::MARKS).map_or("", String::as_str);
    let is_open = |key: &&str| {
        let is_listed = listed.split(',').any(|listed| listed.trim() == *key);
        annotations.get(*key).is_none_or(|value| is_listed && value == "true" && !is_shared(key))
    };
    let own = Vec::from_iter(MARKS.into_iter().filter(is_open));
    let list = (keys::MARKS, (holds && !own.is_empty()).then(|| own.join(",")));
    let wanted = own.iter().map(|key| (*key, holds.then(|| "true".to_owned()))).chain([list]);
    wanted.filter(|(key, value)| annotations.get(*key) != value.as_ref()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(mut annotations: Labels, holds: bool, shared: &str) -> Labels {
        for (key, value) in changes(&annotations, holds, |key| key == shared) {
            annotations.remove(key);
            annotations.extend(value.map(|value| (key.into(), value)));
        }
        assert_eq!(changes(&annotations, holds, |key| key == shared), [].into());
        annotations
    }

    #[test]
    fn only_berths_own_marks_are_removed() {
        let marked = settle(Labels::new(), true, "");
        assert_eq!(MARKS.map(|key| &marked[key]), ["true"; 2]);
        assert_eq!(settle(marked.clone(), false, ""), [].into());
        assert_eq!(settle(marked.clone(), false, MARKS[0]), [(MARKS[0].into(), "true".into())].into());
        for value in ["true", "false"] {
            let users = Labels::from([(MARKS[1].into(), value.into())]);
            let both = settle(users.clone(), true, "");
            assert_eq!(MARKS.map(|key| &both[key]), ["true", value]);
            assert_eq!(settle(both, false, ""), users);
        }
        let mut overruled = marked;
        overruled.insert(MARKS[0].into(), "false".into());
        assert_eq!(settle(settle(overruled, true, ""), false, ""), [(MARKS[0].into(), "false".into())].into());
    }
}
