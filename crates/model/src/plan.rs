use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Bytes, ClaimUid, NodeName, PoolId};

/// The packing proved for one pod's new volumes, kept as JSON in the annotation [`crate::keys::PLAN`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub node: NodeName,
    pub volumes: Vec<PlannedVolume>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedVolume {
    /// The claim's name, in the namespace of the annotated claim.
    pub claim: String,
    pub uid: ClaimUid,
    pub pool: PoolId,
    pub bytes: Bytes,
}

impl Plan {
    pub fn volume_for(&self, claim: &ClaimUid) -> Option<&PlannedVolume> {
        self.volumes.iter().find(|volume| volume.uid == *claim)
    }
}

impl FromStr for Plan {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_format_is_stable() {
        let text = r#"{"node":"a","volumes":[{"claim":"data","uid":"u1","pool":"p1","bytes":1073741824}]}"#;
        let plan: Plan = text.parse().unwrap();
        assert_eq!(plan.volume_for(&"u1".into()).unwrap().bytes, Bytes::gib(1));
        assert_eq!(plan.to_string(), text);
    }
}
