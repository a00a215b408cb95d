//! What the ledger can say of a pod and a node, and why it may have nothing to say.

use std::sync::Arc;

use berth_model::{ClassName, ObjectRef};
use berth_placement::{MAX_CLAIMS_PER_POD, Refusal};

/// How the refusal of a pod begins if the scheduler could not give one of its claims a node.
pub const UNWRITABLE: &str = "the API server does not accept writes to claim";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeVerdict {
    Fits,
    /// It fits unless an offer lands there.
    Doubtful,
    /// It fits, but so does another node, and this one has handed a claim back or the pod's offer is kept short.
    PassedOver,
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unanswerable {
    /// Asking again may help.
    #[error("{0}")]
    NotYet(Unknown),
    #[error("storage class {0} is not valid: {1}")]
    BadClass(ClassName, Arc<str>),
    #[error("{UNWRITABLE} {0}: {1}")]
    Unwritable(ObjectRef, Arc<str>),
    #[error("the pod asks for more than {MAX_CLAIMS_PER_POD} new volumes")]
    TooManyClaims,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("the gateway is still reading the cluster")]
    Caches,
    #[error("no storage capacity has been reported yet")]
    Rankings,
    #[error("claim {0} has not been seen yet")]
    Claim(ObjectRef),
    #[error("the pod's last offer has not been revoked yet")]
    Revocation,
    #[error("storage class {0} has not been seen yet")]
    Class(ClassName),
}
