//! OpenEBS LVM LocalPV. Its classes name volume groups, whether they then make thick or thin volumes.

use super::{EVERY_ACCESS_MODE, PoolChoice, Reach, Reporting, Rules, SnapshotRecords};
use crate::{
    Bytes, ClassError, ClassSource, Driver, Health, Parameters, Pool, PoolKey, PoolKind, PoolSelector, RemoteAccess,
    class::parameters::{given, parameter, pattern},
};

/// On a Node.
pub const TOPOLOGY: &str = "openebs.io/nodename";
/// Among a PV's attributes: its volume group.
pub const GROUP: &str = "openebs.io/volgroup";

pub(super) const RULES: Rules = Rules {
    names: &["local.csi.openebs.io"],
    is_own: false,
    access_modes: EVERY_ACCESS_MODE,
    reach: Reach::Node {
        labels: &[TOPOLOGY],
        pool: |attributes| Some(PoolKey::Group(Driver::OpenEbsLvm, attributes.get(GROUP)?.as_str().into())),
    },
    reporting: Reporting::NodePlugin,
    reports_sizes: true,
    pool_choice: PoolChoice::LeastFree,
    volume_size: |request, _| request.round_up_to(if request > Bytes::gib(1) { Bytes::gib(1) } else { Bytes::mib(1) }),
    parameters,
    serves,
    snapshots: Some(SnapshotRecords {
        groups: &["local.openebs.io"],
        version: "v1alpha1",
        kind: "LVMSnapshot",
        label: None,
        handle: None,
        node: "/spec/ownerNodeID",
        separator: Some('@'),
    }),
};

/// Reads values exactly as OpenEBS does, since it is the one that acts on them.
fn parameters(class: &ClassSource<'_>) -> Result<Parameters, ClassError> {
    let groups = match parameter(class, "volgroup")? {
        Some(group) => pattern("volgroup", group, "^", "$")?,
        None => pattern("vgpattern", parameter(class, "vgpattern")?.unwrap_or_default(), "", "")?,
    };
    let kind = if parameter(class, "thinProvision")? == Some("yes") { PoolKind::Thin } else { PoolKind::Thick };
    let names = Vec::from_iter(given(class, "thinPoolName")?.filter(|_| kind == PoolKind::Thin).map(str::to_owned));
    Ok(Parameters::plain(PoolSelector { names, pattern: Some(groups), kind: Some(kind) }, RemoteAccess::Never))
}

/// A thin volume goes to the fullest matching group, whether or not it fits. The group's thin pool is made on first
/// use, and until then the group stands for it.
fn serves(selector: &PoolSelector, pools: &[Pool], position: usize) -> bool {
    let own = || pools.iter().filter(|pool| pool.driver == Driver::OpenEbsLvm);
    let is_group = |pool: &Pool| {
        pool.kind == PoolKind::Thick && selector.pattern.as_ref().is_none_or(|groups| groups.is_match(pool.group()))
    };
    if selector.kind != Some(PoolKind::Thin) {
        return is_group(&pools[position]);
    }
    let fullest = own().filter(|pool| is_group(pool)).min_by_key(|group| (group.health != Health::Healthy, group.free));
    fullest.is_some_and(|group| {
        let thin = thin_pool(selector, group.name.as_str());
        own().find(|pool| pool.name.as_str() == thin).unwrap_or(group).id == pools[position].id
    })
}

/// The name of the pool in which a thin class puts its volumes, if they go to this group.
pub fn thin_pool(selector: &PoolSelector, group: &str) -> String {
    selector.names.first().map_or_else(|| format!("{group}/{group}_thinpool"), |name| format!("{group}/{name}"))
}

/// OpenEBS lists every group, also one that is given over to its thin pool.
pub fn backs_thin_pool(group: &Pool, neighbours: &[Pool]) -> bool {
    let is_inside = |it: &Pool| it.kind == PoolKind::Thin && it.driver == group.driver && it.group() == group.group();
    group.driver == Driver::OpenEbsLvm && neighbours.iter().any(is_inside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openebs_rounds_to_whole_gibibytes_above_one() {
        let round = |size| crate::cost::of_driver(Driver::OpenEbsLvm, size, None);
        assert_eq!(round(Bytes::new(1)), Bytes::mib(1));
        assert_eq!(round(Bytes::gib(1)), Bytes::gib(1));
        assert_eq!(round(Bytes::gib(1) + Bytes::new(1)), Bytes::gib(2));
        assert_eq!(crate::cost::of_driver(Driver::Local, Bytes::gib(1) + Bytes::new(1), None), Bytes::mib(1025));
    }
}
