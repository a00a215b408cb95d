//! Berth's own driver for Ceph block devices.

use super::{PoolChoice, Reach, Reporting, Rules};
use crate::{
    ClassError, Parameters, PoolSelector, RemoteAccess,
    class::parameters::{given, refuse_unknown},
    cost,
};

pub(super) const RULES: Rules = Rules {
    names: &["rbd.berth.storage"],
    is_own: true,
    access_modes: &["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany"],
    reach: Reach::Network,
    reporting: Reporting::Heartbeat,
    reports_sizes: true,
    pool_choice: PoolChoice::Any,
    volume_size: cost::in_whole_mebibytes,
    parameters: |class| {
        refuse_unknown(class, &["pool"])?;
        let pool = given(class, "pool")?.ok_or(ClassError::MissingParameter("pool"))?;
        Ok(Parameters::plain(PoolSelector::named([pool]), RemoteAccess::Anywhere))
    },
    serves: PoolSelector::selects,
    snapshots: None,
};
