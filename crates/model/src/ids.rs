use std::{borrow::Borrow, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    )*};
}

ids! {
    NodeName;
    /// A pool's identity: a UUID that survives renaming and does not survive wiping.
    PoolId;
    /// What classes and admins call a pool. A thin pool is `group/pool`.
    PoolName;
    /// Space that several pools of one node draw on, such as a filesystem.
    SpaceId;
    ClaimUid;
    PodUid;
    ClassName;
    ClassUid;
    /// The name of a PersistentVolume. A bound claim can never be given another.
    PvName;
    /// The name of one copy of a volume of Berth's: its handle, its object's name, and its name on the disk.
    VolumeName;
    /// What a storage system calls data whose place Berth follows.
    VolumeKey;
}

impl PvName {
    /// The first copy of the volume that Berth writes this PV for.
    pub fn volume(&self) -> VolumeName {
        VolumeName(self.0.clone())
    }
}

impl VolumeName {
    /// LVM reserves names that begin with `snapshot`.
    const SNAPSHOT: &str = "snap-";

    /// A local snapshot is a volume that no pod gets. This name is its handle.
    pub fn for_snapshot(id: &str) -> Self {
        format!("{}{id}", Self::SNAPSHOT).into()
    }

    pub fn is_snapshot(&self) -> bool {
        self.0.starts_with(Self::SNAPSHOT)
    }

    /// The name under which a claim's volume is provisioned, which makes provisioning idempotent.
    pub fn for_claim(claim: &ClaimUid) -> Self {
        format!("pvc-{claim}").into()
    }

    /// The name of a further copy of this volume. It is this copy's own only if that has the same number.
    pub fn copy(&self, number: u32) -> Self {
        format!("{}.copy{number}", self.pv()).into()
    }

    /// The name of the PV that Berth writes for it. A further copy of a local volume is named `NAME.copyN` and has the same
    /// PV name, so that a PV can be replaced under its claim. The PV's handle says which copy is in use.
    pub fn pv(&self) -> PvName {
        PvName(self.first().0)
    }

    /// The name under which it was first made.
    pub fn first(&self) -> Self {
        self.numbered().map_or_else(|| self.clone(), |(first, _)| first.into())
    }

    /// Zero for the first.
    pub fn copy_number(&self) -> u32 {
        self.numbered().map_or(0, |(_, number)| number)
    }

    fn numbered(&self) -> Option<(&str, u32)> {
        self.0.rsplit_once(".copy").and_then(|(first, number)| Some((first, number.parse().ok()?)))
    }
}

/// The address of a namespaced object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectRef {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.namespace, self.name)
    }
}
