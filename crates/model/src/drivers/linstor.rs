//! LINSTOR. Its volumes have replicas on several nodes, and its names ignore letter case.

use super::{Attributes, EVERY_ACCESS_MODE, PoolChoice, Reach, Reporting, Rules};
use crate::{
    Bytes, ClassError, ClassSource, PoolSelector, RemoteAccess, Replicated, VolumeKey, class::parameters::parameter,
    cost,
};

const NAME: &str = "linstor.csi.linbit.com";
/// Among a PV's attributes: its [`RemoteAccess`].
pub const REMOTE_ACCESS: &str = "linstor.csi.linbit.com/remote-access-policy";

pub(super) const RULES: Rules = Rules {
    names: &[NAME],
    is_own: false,
    access_modes: EVERY_ACCESS_MODE,
    reach: Reach::Replicas(replicated),
    reporting: Reporting::Heartbeat,
    reports_sizes: true,
    pool_choice: PoolChoice::Any,
    volume_size: |request, fs| request.max(Bytes::mib(2)).max(cost::smallest(fs)).round_up_to(Bytes::kib(1)),
    parameters,
    serves: |selector, pools, position| selector.calls(&pools[position], str::eq_ignore_ascii_case),
    snapshots: None,
};

/// A handle is a resource's name, and in a consistency group also a volume number.
pub fn volume_key(handle: &str) -> VolumeKey {
    format!("linstor/{}", handle.split('/').next().unwrap_or_default().to_ascii_lowercase()).into()
}

/// A volume from before LINSTOR recorded its policy is left to its node affinity.
fn replicated(handle: &str, attributes: &Attributes) -> Replicated {
    let access = attributes.get(REMOTE_ACCESS).and_then(|text| text.parse().ok());
    Replicated { key: volume_key(handle), access: access.unwrap_or(RemoteAccess::Anywhere) }
}

fn parameters(class: &ClassSource<'_>) -> Result<(PoolSelector, RemoteAccess), ClassError> {
    let get = |key: &str| {
        let value = parameter(class, &format!("{NAME}/{key}"))?.or(parameter(class, key)?);
        Ok::<_, ClassError>(value.filter(|value| !value.trim().is_empty()))
    };
    // A class's own list of pools overwrites that of its resource group.
    let names = get("storagePool")?.or(get("resourceGroup")?).unwrap_or_default();
    let is_networked = |layer: &str| ["drbd", "nvme"].iter().any(|name| name.eq_ignore_ascii_case(layer));
    let access = match (get("allowRemoteVolumeAccess")?, get("layerList")?) {
        (Some(policy), _) => policy.parse()?,
        (None, Some(layers)) if !layers.split_whitespace().any(is_networked) => RemoteAccess::Never,
        (None, _) => RemoteAccess::Anywhere,
    };
    Ok((PoolSelector::named(names.split_whitespace()), access))
}
