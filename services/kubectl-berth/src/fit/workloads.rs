//! The pods and claims that a controller would make.

use anyhow::Result;
use berth_filters::label_selector;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, StatefulSet},
        core::v1::{
            PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume,
        },
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
};
use kube::ResourceExt;

#[derive(Debug, PartialEq)]
pub enum Workload {
    Pod(Box<Pod>),
    Set(Box<StatefulSet>),
    Deployment(Box<Deployment>),
}

pub struct Member {
    pub pod: Pod,
    /// Each is made unless one of its name exists.
    pub claims: Vec<PersistentVolumeClaim>,
}

impl Workload {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Pod(_) => "Pod",
            Self::Set(_) => "StatefulSet",
            Self::Deployment(_) => "Deployment",
        }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Pod(pod) => &pod.metadata,
            Self::Set(set) => &set.metadata,
            Self::Deployment(deployment) => &deployment.metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    /// The number of replicas and the first ordinal, as written.
    pub fn counts(&self) -> [i32; 2] {
        let (replicas, start) = match self {
            Self::Pod(_) => (None, None),
            Self::Set(set) => {
                let spec = set.spec.as_ref();
                (spec.and_then(|spec| spec.replicas), spec.and_then(|spec| spec.ordinals.as_ref()?.start))
            }
            Self::Deployment(deployment) => (deployment.spec.as_ref().and_then(|spec| spec.replicas), None),
        };
        [replicas.unwrap_or(1), start.unwrap_or(0)]
    }

    pub fn replicas(&self) -> usize {
        usize::try_from(self.counts()[0]).unwrap_or_default()
    }

    /// Whether a pod is created only once the one before it runs.
    pub fn is_ordered(&self) -> bool {
        let Self::Set(set) = self else { return false };
        set.spec.as_ref().and_then(|spec| spec.pod_management_policy.as_deref()) != Some("Parallel")
    }

    pub fn selector(&self) -> Option<&LabelSelector> {
        match self {
            Self::Pod(_) => None,
            Self::Set(set) => set.spec.as_ref().map(|spec| &spec.selector),
            Self::Deployment(deployment) => deployment.spec.as_ref().map(|spec| &spec.selector),
        }
    }

    fn pod_parts(&self) -> (Option<&ObjectMeta>, Option<&PodSpec>) {
        let template = match self {
            Self::Pod(pod) => return (Some(&pod.metadata), pod.spec.as_ref()),
            Self::Set(set) => set.spec.as_ref().map(|spec| &spec.template),
            Self::Deployment(deployment) => deployment.spec.as_ref().map(|spec| &spec.template),
        };
        template.map(|template| (template.metadata.as_ref(), template.spec.as_ref())).unwrap_or_default()
    }

    /// One of its pods, under the workload's own name.
    pub fn template(&self) -> Pod {
        let (metadata, spec) = self.pod_parts();
        let ObjectMeta { name, namespace, .. } = self.metadata().clone();
        let mut metadata = ObjectMeta { name, namespace, ..metadata.cloned().unwrap_or_default() };
        if !matches!(self, Self::Pod(_)) {
            let (kind, name) = (self.kind().into(), self.name().into());
            metadata.owner_references =
                Some(vec![OwnerReference { kind, name, controller: Some(true), ..<_>::default() }]);
        }
        Pod { metadata, spec: spec.cloned(), status: None }
    }

    fn set_claims(&self) -> &[PersistentVolumeClaim] {
        let Self::Set(set) = self else { return &[] };
        set.spec.as_ref().and_then(|spec| spec.volume_claim_templates.as_deref()).unwrap_or_default()
    }

    /// What each pod gets a claim of its own from, by the name of the volume.
    pub fn claim_templates(&self) -> impl Iterator<Item = (&str, Option<&PersistentVolumeClaimSpec>)> {
        let volumes = self.pod_parts().1.into_iter().flat_map(|spec| spec.volumes.iter().flatten());
        let ephemeral = volumes.filter_map(|volume| {
            let template = volume.ephemeral.as_ref()?.volume_claim_template.as_ref();
            Some((volume.name.as_str(), template.map(|template| &template.spec)))
        });
        let kept = self.set_claims().iter();
        kept.map(|claim| (claim.metadata.name.as_deref().unwrap_or_default(), claim.spec.as_ref())).chain(ephemeral)
    }

    /// `pods` are the cluster's. Those of a Deployment lend their names, since theirs cannot be foretold.
    pub fn members(&self, pods: &[Pod]) -> Result<Vec<Member>> {
        let named = |name: String| {
            let mut pod = self.template();
            pod.metadata.name = Some(name);
            Member { pod, claims: Vec::new() }
        };
        let [replicas, start] = self.counts().map(i64::from);
        Ok(match self {
            Self::Pod(_) => vec![named(self.name().into())],
            Self::Set(_) => {
                let member = |ordinal| self.set_member(named(format!("{}-{ordinal}", self.name())).pod, ordinal);
                (start..start + replicas).map(member).collect()
            }
            Self::Deployment(_) => {
                let new = (1..).map(|number| format!("{}-({number})", self.name()));
                self.deployed(pods)?.into_iter().chain(new).take(self.replicas()).map(named).collect()
            }
        })
    }

    fn set_member(&self, mut pod: Pod, ordinal: i64) -> Member {
        let name = pod.name_any();
        pod.labels_mut().insert("statefulset.kubernetes.io/pod-name".into(), name.clone());
        pod.labels_mut().insert("apps.kubernetes.io/pod-index".into(), ordinal.to_string());
        let mut claims = self.set_claims().to_vec();
        let volumes = pod.spec.get_or_insert_default().volumes.get_or_insert_default();
        for claim in &mut claims {
            let volume = claim.name_any();
            let claim_name = format!("{volume}-{name}");
            (claim.metadata.name, claim.metadata.namespace) =
                (Some(claim_name.clone()), pod.metadata.namespace.clone());
            volumes.retain(|other| other.name != volume);
            let source = PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
            volumes.push(Volume { name: volume, persistent_volume_claim: Some(source), ..Volume::default() });
        }
        Member { pod, claims }
    }

    /// A Deployment's ReplicaSets are named after it and the hash of their template.
    fn deployed(&self, pods: &[Pod]) -> Result<Vec<String>> {
        let selector = self.selector().map(label_selector).transpose()?.unwrap_or_default();
        let is_own = |pod: &&Pod| {
            let set = pod.labels().get("pod-template-hash").map(|hash| format!("{}-{hash}", self.name()));
            pod.metadata.namespace == self.metadata().namespace
                && selector.matches(pod.labels())
                && pod.owner_references().iter().any(|owner| Some(&owner.name) == set.as_ref())
        };
        let living =
            pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none() && !berth_k8s::pod::has_ended(pod));
        Ok(living.filter(is_own).map(ResourceExt::name_any).collect())
    }
}
