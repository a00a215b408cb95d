//! What a history is of.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use serde::Serialize;

use crate::{
    advice::Problem,
    names::{self, is_spelling},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Subject {
    Claim {
        namespace: String,
        name: String,
    },
    Volume {
        name: String,
    },
    Node {
        name: String,
    },
    /// By name or id.
    Pool {
        name: String,
    },
}

impl Subject {
    pub fn parse(first: &str, second: Option<&str>, namespace: &str) -> Result<Self> {
        let written = second.map_or_else(|| first.trim().into(), |name| format!("{}/{}", first.trim(), name.trim()));
        // A thin pool's name has a slash of its own.
        let (kind, name) = written.split_once('/').unwrap_or_default();
        let object = || names::object(name).map_err(|cause| anyhow!("{written:?}: {cause}; a namespace goes after -n"));
        Ok(match kind {
            _ if is_spelling(names::CLAIM, kind) => Self::Claim { namespace: namespace.into(), name: object()? },
            _ if is_spelling(names::VOLUME, kind) => Self::Volume { name: object()? },
            _ if is_spelling(names::NODE, kind) => Self::Node { name: object()? },
            _ if is_spelling(&["pool", "pools"], kind) && !name.is_empty() => Self::Pool { name: name.into() },
            _ => bail!(Problem::new(
                format!("{written:?} is not something with a history"),
                "Write pvc/NAME, pv/NAME, node/NAME or pool/NAME.",
            )),
        })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim { namespace, name } => write!(out, "claim {namespace}/{name}"),
            Self::Volume { name } => write!(out, "volume {name}"),
            Self::Node { name } => write!(out, "node {name}"),
            Self::Pool { name } => write!(out, "pool {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_and_a_name_come_together_or_apart() {
        let parse = |first, second| Subject::parse(first, second, "shop").ok().map(|subject| subject.to_string());
        assert_eq!(parse("PersistentVolumeClaim/data", None).unwrap(), "claim shop/data");
        assert_eq!(parse("pvc", Some("data")).unwrap(), "claim shop/data");
        assert_eq!(parse("pool/VG/thin", None).unwrap(), "pool VG/thin");
        for bad in ["data", "pod/db", "pool/", "pvc/shop/data"] {
            assert_eq!(parse(bad, None), None, "{bad}");
        }
    }
}
