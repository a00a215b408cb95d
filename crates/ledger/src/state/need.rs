//! A claim, as far as room goes.

use std::sync::Arc;

use berth_model::{Bytes, ClaimUid, Class, ObjectRef, RemoteAccess};

/// A claim whose volume is yet to be made.
#[derive(Clone, Debug)]
pub struct Need {
    pub at: ObjectRef,
    pub uid: ClaimUid,
    pub class: Arc<Class>,
    /// As the class's driver rounds the request.
    pub bytes: Bytes,
    /// A raw device, which a directory pool cannot give.
    pub(crate) block: bool,
    pub(crate) can_be_made: bool,
}

impl Need {
    /// The volume is made on the pod's node if there is room, and on another if not.
    pub(crate) fn may_be_remote(&self) -> bool {
        self.class.remote_access != RemoteAccess::Never
    }
}

pub struct Hold {
    pub need: Need,
    /// Its own claim names the node, so its volume may be being made. Otherwise it is held for its pod's sake.
    pub selected: bool,
}
