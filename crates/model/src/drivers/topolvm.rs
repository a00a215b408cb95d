//! TopoLVM. Its pools are device classes.

use super::{EVERY_ACCESS_MODE, PoolChoice, Reach, Reporting, Rules, SnapshotRecords};
use crate::{Bytes, Parameters, PoolKey, PoolSelector, RemoteAccess, cost};

const NAMES: &[&str] = &["topolvm.io", "topolvm.cybozu.com"];
/// On a Node, current and legacy.
pub const TOPOLOGY: [&str; 2] = ["topology.topolvm.io/node", "topology.topolvm.cybozu.com/node"];
/// What TopoLVM's pod webhook requests, for its own extender. No node has any.
pub const RESOURCES: [&str; 2] = ["topolvm.io/capacity", "topolvm.cybozu.com/capacity"];
/// The alias of a node's default device class.
pub const DEFAULT_POOL: &str = "00default";

pub(super) const RULES: Rules = Rules {
    names: NAMES,
    is_own: false,
    access_modes: EVERY_ACCESS_MODE,
    reach: Reach::Node { labels: &TOPOLOGY, pool: |_| Some(PoolKey::Class) },
    reporting: Reporting::NodePlugin,
    reports_sizes: false,
    pool_choice: PoolChoice::Any,
    volume_size: |request, filesystem| {
        let least = Bytes::mib(if filesystem == Some("btrfs") { 200 } else { 32 });
        request.max(least).max(cost::smallest(filesystem)).round_up_to(Bytes::kib(4))
    },
    parameters: |class| {
        let name = class.parameters.get(&format!("{}/device-class", class.provisioner)).filter(|name| !name.is_empty());
        Ok(Parameters::plain(PoolSelector::named([name.map_or(DEFAULT_POOL, String::as_str)]), RemoteAccess::Never))
    },
    serves: PoolSelector::selects,
    snapshots: Some(SnapshotRecords {
        groups: NAMES,
        version: "v1",
        kind: "LogicalVolume",
        label: None,
        handle: Some("/status/volumeID"),
        node: "/spec/nodeName",
        separator: None,
    }),
};
