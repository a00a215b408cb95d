//! The writes of an expansion. Each is conditional on the version that it was decided on.

use berth_model::VolumeName;
use kube::{ResourceExt, Result, api::Patch};
use serde_json::json;
use tracing::info;

use super::{Actions, merge, subject};
use crate::resize::{Progress, Resize};

impl Actions {
    pub async fn resize(&self, name: &VolumeName, step: Resize) -> Result<bool> {
        match step {
            Resize::Ask(volume, bytes) => {
                let patch =
                    json!({"metadata": {"resourceVersion": volume.resource_version()}, "spec": {"bytes": bytes}});
                self.volumes.patch(name.as_str(), &Default::default(), &merge(patch)).await?;
                info!(volume = %name, %bytes, "asked the agent for a new size");
            }
            Resize::Record(published, bytes) => {
                let patch = json!({
                    "metadata": {"resourceVersion": published.resource_version},
                    "spec": {"capacity": {"storage": bytes.to_quantity()}},
                });
                self.published.patch(name.as_str(), &Default::default(), &merge(patch)).await?;
            }
            Resize::Report(claim, progress) => {
                let patch = Patch::Strategic(progress.patch(&claim));
                self.claims(&claim.at.namespace).patch_status(&claim.at.name, &Default::default(), &patch).await?;
                let claim = subject(&claim);
                match progress {
                    Progress::Growing => {}
                    Progress::Refused(reason) => self.events.warning(&claim, "VolumeResizeFailed", reason),
                    Progress::LeftToKubelet => {
                        self.events.normal(
                            &claim,
                            "FileSystemResizeRequired",
                            "the volume has grown; its filesystem is next",
                        );
                    }
                    Progress::Done(bytes) => {
                        self.events.normal(&claim, "VolumeResizeSuccessful", format!("the volume has {bytes}"));
                    }
                }
            }
        }
        Ok(true)
    }
}
