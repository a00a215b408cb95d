//! Cordons, reserves and overcommit ratios that have no effect.

use berth_crds::NodeStorage;
use berth_model::NodeReport;
use kube::ResourceExt;
use serde_json::json;

use super::checkup::{Check, Status};
use crate::output::{count, some_of};

pub fn check(storages: &[NodeStorage], reports: &[NodeReport]) -> Check {
    let policies = storages.iter().map(|storage| storage.spec.pools.len()).sum();
    let mut check = Check::new(format!("{} with settings", count(policies, "pool")));
    for storage in storages.iter().filter(|storage| !storage.spec.pools.is_empty()) {
        let node = storage.name_any();
        let pools = Vec::from_iter(reports.iter().filter(|it| it.node.as_str() == node).flat_map(|it| &it.pools));
        let configured = storage.status.iter().flat_map(|status| &status.pools).map(|pool| pool.name.as_str());
        let mut names = Vec::from_iter(configured.chain(pools.iter().map(|pool| pool.name.as_str())));
        names.sort_unstable();
        names.dedup();
        let patch = |pools| json!({"spec": {"pools": pools}}).to_string();
        for error in pools.iter().flat_map(|pool| storage.spec.apply_to(&mut (*pool).clone())) {
            let advice = "This removes the setting. Then write it again, as a size such as 20Gi, a share such as 10% or a ratio such as 2.5.";
            let removal = patch(json!({&error.pool: {error.field: null}}));
            check.note(Status::Fault, error.to_string(), advice).about(&node).run(&[
                "patch",
                "nodestorage",
                &node,
                "--type=merge",
                "-p",
                &removal,
            ]);
        }
        let is_named = |policy: &str| {
            names.iter().any(|name| *name == policy || name.split_once('/').is_some_and(|(group, _)| group == policy))
        };
        for (name, policy) in storage.spec.pools.iter().filter(|(name, _)| !names.is_empty() && !is_named(name)) {
            let unset = names.iter().filter(|name| !storage.spec.pools.contains_key(**name));
            let nearest =
                unset.map(|own| (strsim::osa_distance(&own.to_lowercase(), &name.trim().to_lowercase()), own)).min();
            let (advice, change) = match nearest.filter(|(distance, _)| *distance <= name.len() / 3) {
                Some((_, meant)) => (
                    format!("If {meant} was meant, this moves the settings to it."),
                    json!({name: null, *meant: policy}),
                ),
                None => (
                    "This removes the settings. Write them again under the name of a pool.".into(),
                    json!({name: null}),
                ),
            };
            let message =
                format!("the settings of pool {name:?} do nothing, since the pools are {}", some_of(&names, 8));
            check.note(Status::Fault, message, advice).about(&node).run(&[
                "patch",
                "nodestorage",
                &node,
                "--type=merge",
                "-p",
                &patch(change),
            ]);
        }
    }
    check
}
