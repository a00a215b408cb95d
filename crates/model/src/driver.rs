use std::fmt;

use crate::Bytes;

/// A CSI driver whose capacity Berth manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Driver {
    /// Berth's own driver for node-local pools.
    Local,
    OpenEbsLvm,
}

impl Driver {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Local => "local.berth.storage",
            Self::OpenEbsLvm => "local.csi.openebs.io",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Local, Self::OpenEbsLvm].into_iter().find(|driver| driver.name() == name)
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
            Self::OpenEbsLvm | Self::Local => request.round_up_to(Bytes::mib(1)),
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
