//! Where a volume's data is, and which nodes can reach it.

use std::{str::FromStr, sync::Arc};

use serde::Deserialize;

use crate::{Labels, NodeName, ObjectRef, Version, VolumeKey, keys};

/// Where a node stands. A rack is known only within its zone, and a zone within its region.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain {
    pub region: Option<Arc<str>>,
    pub zone: Option<Arc<str>>,
    pub rack: Option<Arc<str>>,
}

impl Domain {
    pub fn of(labels: &Labels) -> Self {
        let first = |keys: [&str; 2]| {
            keys.iter()
                .filter_map(|key| labels.get(*key))
                .find(|value| !value.is_empty())
                .map(|value| value.as_str().into())
        };
        Self { region: first(keys::REGION), zone: first(keys::ZONE), rack: first(keys::RACK) }
    }
}

/// A copy of a volume on a node's own disk. Diskless and tie-breaker resources are not replicas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Replica {
    pub node: NodeName,
    /// It is up to date and its node is online.
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeReport {
    pub volume: VolumeKey,
    pub version: Version,
    pub replicas: Vec<Replica>,
}

/// A report, with what makes other nodes near.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeRanking {
    pub volume: VolumeKey,
    pub version: Version,
    pub replicas: Vec<Replica>,
    /// The domains of the current replicas.
    pub near: Vec<Domain>,
    pub last_attached: Option<NodeName>,
}

impl VolumeKey {
    /// The ranking of a VolumeSnapshot has its node as the one replica, or none if it is tied to no known node.
    pub fn for_snapshot(snapshot: &ObjectRef) -> Self {
        format!("snapshot/{snapshot}").into()
    }
}

/// Which nodes may use a volume that has no replica on them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RemoteAccess {
    #[default]
    Never,
    Anywhere,
    /// Those that agree with a replica's node on all the labels of any one of these lists.
    Within(Arc<[Vec<String>]>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither true, false nor a list of fromSame rules")]
pub struct RemoteAccessError(String);

impl RemoteAccess {
    pub fn reaches(&self, from: &Labels, replica: &Labels) -> bool {
        match self {
            Self::Never => false,
            Self::Anywhere => true,
            Self::Within(rules) => rules.iter().any(|rule| rule.iter().all(|key| from.get(key) == replica.get(key))),
        }
    }
}

impl FromStr for RemoteAccess {
    type Err = RemoteAccessError;

    fn from_str(text: &str) -> Result<Self, RemoteAccessError> {
        #[derive(Deserialize)]
        struct Rule {
            #[serde(default, rename = "fromSame")]
            from_same: Vec<String>,
        }
        if let Some(allowed) = parse_go_bool(text) {
            return Ok(if allowed { Self::Anywhere } else { Self::Never });
        }
        let rules: Vec<Rule> = serde_saphyr::from_str(text).map_err(|_| RemoteAccessError(text.into()))?;
        Ok(match rules.as_slice() {
            [] => Self::Never,
            _ if rules.iter().any(|rule| rule.from_same.is_empty()) => Self::Anywhere,
            _ => Self::Within(rules.into_iter().map(|rule| rule.from_same).collect()),
        })
    }
}

/// The spellings that Go's `ParseBool` takes, in any case.
pub fn parse_go_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn current_labels_come_before_legacy_ones() {
        let domain = Domain::of(&labels(&[(keys::ZONE[1], "old"), (keys::ZONE[0], "new"), (keys::REGION[1], "eu")]));
        assert_eq!(domain, Domain { region: Some("eu".into()), zone: Some("new".into()), rack: None });
    }

    #[test]
    fn remote_access_is_a_boolean_or_rules() {
        assert_eq!(["True", " f\n"].map(str::parse), [Ok(RemoteAccess::Anywhere), Ok(RemoteAccess::Never)]);
        let access: RemoteAccess = "- fromSame:\r\n  - zone\r\n  - rack\r\n".parse().unwrap();
        let replica = labels(&[("zone", "a"), ("rack", "1")]);
        assert!(access.reaches(&replica, &replica) && !access.reaches(&labels(&[("zone", "a")]), &replica));
        assert!("sometimes".parse::<RemoteAccess>().is_err());
    }
}
