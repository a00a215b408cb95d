use std::fmt;

use crate::Bytes;

const LEGACY_TOPOLVM: &str = "topolvm.cybozu.com";

/// A CSI driver whose capacity Berth manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Driver {
    /// Berth's own driver for node-local pools.
    Local,
    /// Berth's own driver for Ceph block devices.
    Rbd,
    OpenEbsLvm,
    TopoLvm,
    Linstor,
    /// Any driver that publishes CSIStorageCapacity. Each of its pools is named after the class that it serves.
    Other,
}

impl Driver {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Local => "local.berth.storage",
            Self::Rbd => "rbd.berth.storage",
            Self::OpenEbsLvm => "local.csi.openebs.io",
            Self::TopoLvm => "topolvm.io",
            Self::Linstor => "linstor.csi.linbit.com",
            Self::Other => "csi-storage-capacity",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Local, Self::Rbd, Self::OpenEbsLvm, Self::TopoLvm, Self::Linstor, Self::Other];
        all.into_iter().find(|driver| driver.name() == name).or((name == LEGACY_TOPOLVM).then_some(Self::TopoLvm))
    }

    /// Whether Berth itself makes the volumes.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Local | Self::Rbd)
    }

    /// The access modes that Berth's own drivers make volumes for. Other drivers judge for themselves.
    pub fn access_modes(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["ReadWriteOnce", "ReadWriteOncePod"],
            Self::Rbd => &["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany"],
            _ => &["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"],
        }
    }

    /// Whether every volume is known to stay on the node where it was made.
    pub fn is_node_local(self) -> bool {
        matches!(self, Self::Local | Self::OpenEbsLvm | Self::TopoLvm)
    }

    /// Whether its pools have a size. Otherwise only what is free is known, and the size is given as zero.
    pub fn reports_sizes(self) -> bool {
        !matches!(self, Self::TopoLvm | Self::Other)
    }

    /// Whether the driver puts a volume in the pool that Berth planned, and lists it in its reports.
    pub fn follows_plans(self) -> bool {
        self == Self::Local
    }

    /// What the driver asks of a pool for this request. The pool then rounds up to its own granularity.
    pub fn round(self, request: Bytes) -> Bytes {
        let request = request.max(Bytes::new(1));
        match self {
            Self::OpenEbsLvm if request > Bytes::gib(1) => request.round_up_to(Bytes::gib(1)),
            Self::OpenEbsLvm | Self::Local | Self::Rbd => request.round_up_to(Bytes::mib(1)),
            Self::TopoLvm => request.round_up_to(Bytes::kib(4)),
            Self::Linstor => request.round_up_to(Bytes::kib(1)),
            Self::Other => request,
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openebs_rounds_to_whole_gibibytes_above_one() {
        let round = |size| Driver::OpenEbsLvm.round(size);
        assert_eq!(round(Bytes::new(1)), Bytes::mib(1));
        assert_eq!(round(Bytes::gib(1)), Bytes::gib(1));
        assert_eq!(round(Bytes::gib(1) + Bytes::new(1)), Bytes::gib(2));
        assert_eq!(Driver::Local.round(Bytes::gib(1) + Bytes::new(1)), Bytes::mib(1025));
    }
}
