//! A claim, as far as room goes.

use std::sync::Arc;

use berth_model::{Bytes, ClaimUid, Class, NodeName, ObjectRef, RemoteAccess};

/// A claim whose volume is yet to be made.
#[derive(Clone, Debug)]
pub struct Need {
    pub at: ObjectRef,
    pub uid: ClaimUid,
    pub class: Arc<Class>,
    pub request: Bytes,
    /// What one replica takes, as the class's driver rounds the request.
    pub bytes: Bytes,
    /// A raw device, which a directory pool cannot give.
    pub(crate) block: bool,
    /// Otherwise only an existing PV will do.
    pub(crate) can_be_made: bool,
    pub(crate) awaits_stand_in: bool,
}

impl Need {
    /// The volume is made on the pod's node if there is room, and on another if not.
    pub fn may_be_remote(&self) -> bool {
        self.class.remote_access != RemoteAccess::Never
    }
}

pub struct Hold {
    pub need: Need,
    /// Its own claim names the node, so its volume may be being made. Otherwise it is held for its pod's sake.
    pub selected: bool,
}

/// Where a volume's further replicas are held, until its driver says where it has put them.
#[derive(Clone)]
pub struct Guess {
    pub need: Need,
    /// The node that the claim was given.
    pub first: NodeName,
    /// `None` until the accounts are current.
    pub further: Option<Vec<NodeName>>,
}
