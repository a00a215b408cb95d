//! A claim that another driver has provisioned, with no such driver.

use anyhow::Result;
use berth_k8s::pv::PROVISIONED_BY;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::Objects;

impl Objects {
    /// Creates the claim and a PV for it on the node that has this label, and returns the PV's name once they are bound.
    /// `source` is given that name, and returns the part of the PV's spec that says where the data is.
    pub async fn provision_as(
        &self,
        provisioner: &str,
        (key, node): (&str, &str),
        claim: Value,
        source: impl Fn(&str) -> Value,
    ) -> Result<String> {
        let made = self.create(&claim).await?;
        let name = format!("pvc-{}", made.uid().unwrap_or_default());
        let mut spec = source(&name);
        for field in ["storageClassName", "accessModes", "volumeMode"] {
            spec[field] = claim["spec"][field].clone();
        }
        spec["capacity"] = claim["spec"]["resources"]["requests"].clone();
        spec["persistentVolumeReclaimPolicy"] = json!("Delete");
        spec["claimRef"] = json!({"namespace": made.namespace(), "name": made.name_any(), "uid": made.uid()});
        let demand = json!({"key": key, "operator": "In", "values": [node]});
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [demand]}]}});
        let metadata = json!({"name": name, "annotations": {PROVISIONED_BY: provisioner}});
        self.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}))
            .await?;
        // Otherwise it waits for the controller's next round.
        let wake = json!({"metadata": {"annotations": {berth_model::keys::WAKE: "1"}}});
        self.patch::<k8s_openapi::api::core::v1::PersistentVolumeClaim>(&made.name_any(), wake).await?;
        self.bound(&made.name_any()).await
    }
}
