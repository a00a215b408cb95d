//! Berth's own driver for node-local pools: directories and LVM.

use super::{PoolChoice, Reach, Reporting, Rules, SnapshotRecords};
use crate::{
    ClassError, ClassSource, Parameters, PoolKey, PoolKind, PoolSelector, RemoteAccess,
    class::parameters::{choice, given, pattern, refuse_unknown},
    cost, keys,
};

pub(super) const RULES: Rules = Rules {
    names: &["local.berth.storage"],
    is_own: true,
    access_modes: &["ReadWriteOnce", "ReadWriteOncePod"],
    reach: Reach::Node {
        labels: &[keys::NODE_TOPOLOGY],
        pool: |attributes| Some(PoolKey::Id(attributes.get(keys::POOL_ID)?.as_str().into())),
    },
    reporting: Reporting::Heartbeat,
    reports_sizes: true,
    pool_choice: PoolChoice::Planned,
    volume_size: cost::in_whole_mebibytes,
    parameters,
    serves: PoolSelector::selects,
    snapshots: Some(SnapshotRecords {
        groups: &["berth.storage"],
        version: "v1",
        kind: "LocalVolume",
        label: Some(keys::SNAPSHOT),
        handle: None,
        node: "/spec/node",
        separator: None,
    }),
};

fn parameters(class: &ClassSource<'_>) -> Result<Parameters, ClassError> {
    refuse_unknown(class, &["pools", "poolPattern", "poolKind"])?;
    let names = given(class, "pools")?.unwrap_or_default().split(|it: char| it == ',' || it.is_whitespace());
    let kinds = PoolKind::ALL.map(|kind| (kind.into_str(), kind));
    // Alone first, or one such as `a)|(b` would escape the anchors.
    let whole = |value| pattern("poolPattern", value, "", "").and_then(|_| pattern("poolPattern", value, "^(?:", ")$"));
    let pools = PoolSelector {
        pattern: given(class, "poolPattern")?.map(whole).transpose()?,
        kind: given(class, "poolKind")?.map(|value| choice("poolKind", value, &kinds)).transpose()?,
        ..PoolSelector::named(names.filter(|name| !name.is_empty()))
    };
    Ok(Parameters::plain(pools, RemoteAccess::Never))
}
