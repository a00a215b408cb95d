//! Any driver that publishes CSIStorageCapacity. Each of its pools is named after the class that it serves.

use super::{EVERY_ACCESS_MODE, PoolChoice, Reach, Reporting, Rules};
use crate::{Parameters, PoolSelector, RemoteAccess};

pub(super) const RULES: Rules = Rules {
    names: &["csi-storage-capacity"],
    is_own: false,
    access_modes: EVERY_ACCESS_MODE,
    reach: Reach::Unknown,
    reporting: Reporting::StorageCapacity,
    reports_sizes: false,
    pool_choice: PoolChoice::Any,
    volume_size: |request, _| request,
    parameters: |class| Ok(Parameters::plain(PoolSelector::named([class.name]), RemoteAccess::Never)),
    serves: PoolSelector::selects,
    snapshots: None,
};
