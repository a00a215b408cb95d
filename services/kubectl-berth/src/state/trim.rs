//! Cuts objects down to what the answers read. Fields are kept by name, so a new one that holds a secret stays out.

use std::collections::BTreeMap;

use berth_model::Driver;
use k8s_openapi::{
    api::{
        apps::v1::StatefulSetSpec,
        core::v1::{
            CSIPersistentVolumeSource, Container, NodeSpec, NodeStatus, PersistentVolumeSpec, PodSpec, PodStatus,
            Volume,
        },
    },
    apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta},
};
use kube::Resource;
use serde_json::json;

use super::State;

const READ_ANNOTATIONS: [&str; 8] = [
    berth_model::keys::PREFIX,
    "stork.libopenstorage.org/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "pv.kubernetes.io/",
    "storageclass.kubernetes.io/",
    "storageclass.beta.kubernetes.io/",
    "kubernetes.io/config.mirror",
];
const SECRET_WORDS: [&str; 6] = ["secret", "pass", "token", "key", "credential", "auth"];

impl State {
    pub fn trimmed(mut self) -> Self {
        for class in metadata(&mut self.classes) {
            class.mount_options = None;
            let is_followed = !matches!(berth_k8s::class::parse(class), Ok(None));
            class.parameters = class.parameters.take().filter(|_| is_followed).map(without_secrets);
        }
        for node in metadata(&mut self.nodes) {
            node.spec = node.spec.take().map(|NodeSpec { taints, unschedulable, .. }| NodeSpec {
                taints,
                unschedulable,
                ..<_>::default()
            });
            node.status = node.status.take().map(|NodeStatus { allocatable, mut conditions, .. }| {
                conditions.iter_mut().for_each(|all| all.retain(|condition| condition.type_ == "Ready"));
                NodeStatus { allocatable, conditions, ..<_>::default() }
            });
        }
        metadata(&mut self.volumes).iter_mut().for_each(|volume| volume.spec = volume.spec.take().map(volume_spec));
        for pod in metadata(&mut self.pods) {
            pod.spec = pod.spec.take().map(pod_spec);
            pod.status = pod.status.take().map(|PodStatus { phase, mut conditions, nominated_node_name, .. }| {
                conditions.iter_mut().for_each(|all| all.retain(|it| ["PodScheduled", "Ready"].contains(&&*it.type_)));
                PodStatus { phase, conditions, nominated_node_name, ..<_>::default() }
            });
        }
        for StatefulSetSpec { template, volume_claim_templates, .. } in
            metadata(&mut self.sets).iter_mut().flat_map(|it| &mut it.spec)
        {
            template.metadata.iter_mut().for_each(trim);
            template.spec = template.spec.take().map(pod_spec);
            volume_claim_templates.iter_mut().for_each(|claims| _ = metadata(claims));
        }
        for moved in metadata(&mut self.moves).iter_mut().flat_map(|it| &mut it.status).flat_map(|it| &mut it.volumes) {
            (moved.replacement, moved.origin) = (None, None);
        }
        metadata(&mut self.claims);
        metadata(&mut self.namespaces);
        metadata(&mut self.budgets);
        metadata(&mut self.quotas);
        metadata(&mut self.limit_ranges);
        metadata(&mut self.priority_classes);
        metadata(&mut self.seats);
        metadata(&mut self.storages);
        self
    }
}

fn metadata<K: Resource>(objects: &mut [K]) -> &mut [K] {
    objects.iter_mut().for_each(|object| trim(object.meta_mut()));
    objects
}

/// kubectl keeps a whole manifest in an annotation, and the managed fields name a pod's variables.
fn trim(meta: &mut ObjectMeta) {
    let is_read = |key: &str| READ_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)) && !is_secret(key);
    meta.annotations.iter_mut().for_each(|all| all.retain(|key, _| is_read(key)));
    for entry in meta.managed_fields.iter_mut().flatten() {
        let names_node = entry.fields_v1.take().filter(|fields| !fields.0["f:spec"]["f:nodeName"].is_null());
        let fields_v1 = names_node.map(|_| FieldsV1(json!({"f:spec": {"f:nodeName": {}}})));
        *entry = ManagedFieldsEntry { manager: entry.manager.take(), fields_v1, ..<_>::default() };
    }
}

fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| key.contains(word))
}

/// The names stay, since they decide whether a class is valid.
fn without_secrets(mut settings: BTreeMap<String, String>) -> BTreeMap<String, String> {
    settings.iter_mut().filter(|(key, _)| is_secret(key)).for_each(|(_, value)| *value = "redacted".into());
    settings
}

fn volume_spec(spec: PersistentVolumeSpec) -> PersistentVolumeSpec {
    let csi = spec.csi.map(|CSIPersistentVolumeSource { driver, volume_handle, volume_attributes, .. }| {
        let is_followed = Driver::named(&driver).is_some();
        CSIPersistentVolumeSource {
            volume_handle: if is_followed { volume_handle } else { "redacted".into() },
            volume_attributes: volume_attributes.filter(|_| is_followed).map(without_secrets),
            driver,
            ..<_>::default()
        }
    });
    PersistentVolumeSpec {
        access_modes: spec.access_modes,
        capacity: spec.capacity,
        claim_ref: spec.claim_ref,
        csi,
        host_path: spec.host_path.map(|_| Default::default()),
        node_affinity: spec.node_affinity,
        persistent_volume_reclaim_policy: spec.persistent_volume_reclaim_policy,
        storage_class_name: spec.storage_class_name,
        volume_mode: spec.volume_mode,
        ..<_>::default()
    }
}

fn pod_spec(spec: PodSpec) -> PodSpec {
    let container = |Container { name, ports, resources, restart_policy, .. }| Container {
        name,
        ports,
        resources,
        restart_policy,
        ..<_>::default()
    };
    let volume = |Volume { name, persistent_volume_claim, mut ephemeral, empty_dir, host_path, .. }| {
        let templates = ephemeral.iter_mut().flat_map(|it| &mut it.volume_claim_template);
        templates.flat_map(|it| &mut it.metadata).for_each(trim);
        let host_path = host_path.map(|_| Default::default());
        Volume { name, persistent_volume_claim, ephemeral, empty_dir, host_path, ..<_>::default() }
    };
    PodSpec {
        affinity: spec.affinity,
        containers: spec.containers.into_iter().map(container).collect(),
        host_network: spec.host_network,
        init_containers: spec.init_containers.map(|all| all.into_iter().map(container).collect()),
        node_name: spec.node_name,
        node_selector: spec.node_selector,
        overhead: spec.overhead,
        preemption_policy: spec.preemption_policy,
        priority: spec.priority,
        priority_class_name: spec.priority_class_name,
        resource_claims: spec.resource_claims,
        resources: spec.resources,
        runtime_class_name: spec.runtime_class_name,
        scheduler_name: spec.scheduler_name,
        scheduling_gates: spec.scheduling_gates,
        tolerations: spec.tolerations,
        topology_spread_constraints: spec.topology_spread_constraints,
        volumes: spec.volumes.map(|all| all.into_iter().map(volume).collect()),
        ..<_>::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::trial::fixtures::*;

    use super::*;

    #[test]
    fn no_secret_or_environment_is_left() {
        let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
        let container = json!({"name": "main", "image": "hunter2", "args": ["hunter2"], "env": [{"name": "hunter2", "value": "hunter2"}]});
        let spec = json!({
            "containers": [container],
            "initContainers": [container],
            "ephemeralContainers": [container],
            "volumes": [{"name": "inline", "csi": {"driver": "x", "volumeAttributes": {"a": "hunter2"}}}],
        });
        let fields = json!([{"manager": "kubectl", "fieldsV1": {"f:env": {"k:hunter2": {}}}}]);
        let metadata = json!({"name": "db", "annotations": applied, "managedFields": fields});
        let [claim, volume] = bound("data", "1Gi", "a");
        let objects = [
            json!({"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"message": "hunter2"}}),
            json!({"kind": "StatefulSet", "metadata": metadata, "spec": {"template": {"metadata": metadata, "spec": spec}}}),
            with(
                &class("cloud", applied.clone()),
                [("provisioner", json!("nfs")), ("parameters/url", json!("hunter2"))],
            ),
            with(&class("own", json!({})), [("parameters/userPassword", json!("hunter2"))]),
            with(&claim, [("metadata/annotations", applied)]),
            with(&volume, [("spec/csi/driver", json!("smb")), ("spec/csi/volumeHandle", json!("hunter2"))]),
            with(&volume, [("spec/mountOptions", json!(["password=hunter2"]))]),
        ];
        let dump = json!(state(&[("a", &[1])], &objects)).to_string();
        assert!(!dump.contains("hunter2") && dump.contains("pvc-data"), "{dump}");
    }
}
