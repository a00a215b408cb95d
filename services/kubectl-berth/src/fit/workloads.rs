//! The pods and claims that a controller would make.

use anyhow::Result;
use berth_filters::{Cluster, Wants, label_selector};
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
        batch::v1::{CronJob, Job, JobSpec},
        core::v1::{
            PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec,
            Toleration, Volume,
        },
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
};
use kube::ResourceExt;
use serde_json::json;

use crate::trial::controller;

/// The DaemonSet controller lets its pods tolerate these taints of `node.kubernetes.io`.
const DAEMONS_TOLERATE: [&str; 6] =
    ["not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub kind: &'static str,
    pub metadata: ObjectMeta,
    /// How many run at once. A DaemonSet has one on each node that suits it.
    pub replicas: i32,
    pub first_ordinal: i32,
    /// A pod is created only once the one before it runs.
    pub is_ordered: bool,
    /// An update starts new pods before it stops the old ones.
    pub surges: bool,
    pub selector: Option<LabelSelector>,
    template: PodTemplateSpec,
    pub claims: Vec<PersistentVolumeClaim>,
}

pub struct Member {
    pub pod: Pod,
    /// Each is made unless one of its name exists.
    pub claims: Vec<PersistentVolumeClaim>,
}

impl From<Pod> for Workload {
    fn from(Pod { metadata, spec, .. }: Pod) -> Self {
        let template = PodTemplateSpec { metadata: Some(metadata.clone()), spec };
        Self { kind: "Pod", metadata, replicas: 1, template, ..Self::default() }
    }
}

impl From<StatefulSet> for Workload {
    fn from(StatefulSet { metadata, spec, .. }: StatefulSet) -> Self {
        let spec = spec.unwrap_or_default();
        Self {
            first_ordinal: spec.ordinals.and_then(|ordinals| ordinals.start).unwrap_or(0),
            is_ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
            claims: spec.volume_claim_templates.unwrap_or_default(),
            ..Self::of("StatefulSet", metadata, spec.replicas, Some(spec.selector), spec.template)
        }
    }
}

impl From<Deployment> for Workload {
    fn from(Deployment { metadata, spec, .. }: Deployment) -> Self {
        let spec = spec.unwrap_or_default();
        let surges = spec.strategy.and_then(|strategy| strategy.type_).as_deref() != Some("Recreate");
        Self { surges, ..Self::of("Deployment", metadata, spec.replicas, Some(spec.selector), spec.template) }
    }
}

impl From<ReplicaSet> for Workload {
    fn from(ReplicaSet { metadata, spec, .. }: ReplicaSet) -> Self {
        let spec = spec.unwrap_or_default();
        Self::of("ReplicaSet", metadata, spec.replicas, Some(spec.selector), spec.template.unwrap_or_default())
    }
}

impl From<DaemonSet> for Workload {
    fn from(DaemonSet { metadata, spec, .. }: DaemonSet) -> Self {
        let spec = spec.unwrap_or_default();
        Self::of("DaemonSet", metadata, None, Some(spec.selector), spec.template)
    }
}

impl From<Job> for Workload {
    fn from(Job { metadata, spec, .. }: Job) -> Self {
        Self::of_job("Job", metadata, spec.unwrap_or_default())
    }
}

/// One run of it.
impl From<CronJob> for Workload {
    fn from(CronJob { metadata, spec, .. }: CronJob) -> Self {
        let spec = spec.unwrap_or_default();
        let job = spec.job_template.spec.unwrap_or_default();
        Self::of_job("CronJob", metadata, job)
    }
}

impl Workload {
    fn of(
        kind: &'static str,
        metadata: ObjectMeta,
        replicas: Option<i32>,
        selector: Option<LabelSelector>,
        template: PodTemplateSpec,
    ) -> Self {
        Self { kind, metadata, replicas: replicas.unwrap_or(1), selector, template, ..Self::default() }
    }

    /// One that is suspended counts too: a queue or a person will start it.
    fn of_job(kind: &'static str, metadata: ObjectMeta, job: JobSpec) -> Self {
        let at_once = job.parallelism.unwrap_or(1).min(job.completions.unwrap_or(i32::MAX));
        let mut template = job.template;
        let labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
        labels.extend(
            ["job-name", "batch.kubernetes.io/job-name"]
                .map(|key| (key.into(), metadata.name.clone().unwrap_or_default())),
        );
        Self::of(kind, metadata, Some(at_once), None, template)
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn replicas(&self) -> usize {
        usize::try_from(self.replicas).unwrap_or_default()
    }

    /// One of its pods, under the workload's own name.
    pub fn template(&self) -> Pod {
        let ObjectMeta { name, namespace, .. } = self.metadata.clone();
        let mut metadata = ObjectMeta { name, namespace, ..self.template.metadata.clone().unwrap_or_default() };
        if self.kind != "Pod" {
            let (kind, name) = (self.kind.into(), self.name().into());
            metadata.owner_references =
                Some(vec![OwnerReference { kind, name, controller: Some(true), ..<_>::default() }]);
        }
        Pod { metadata, spec: self.template.spec.clone(), status: None }
    }

    /// What each pod gets a claim of its own from, by the name of the volume.
    pub fn claim_templates(&self) -> impl Iterator<Item = (&str, Option<&PersistentVolumeClaimSpec>)> {
        let volumes = self.template.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let ephemeral = volumes.filter_map(|volume| {
            let template = volume.ephemeral.as_ref()?.volume_claim_template.as_ref();
            Some((volume.name.as_str(), template.map(|template| &template.spec)))
        });
        let kept = self.claims.iter();
        kept.map(|claim| (claim.metadata.name.as_deref().unwrap_or_default(), claim.spec.as_ref())).chain(ephemeral)
    }

    /// `pods` are the cluster's. Its own lend their names where those cannot be foretold.
    pub fn members(&self, pods: &[Pod], cluster: &Cluster) -> Result<Vec<Member>> {
        let named = |name: String| {
            let mut pod = self.template();
            pod.metadata.name = Some(name);
            Member { pod, claims: Vec::new() }
        };
        let (start, own) = (i64::from(self.first_ordinal), self.own(pods)?);
        Ok(match self.kind {
            "Pod" => vec![named(self.name().into())],
            "StatefulSet" => {
                let member = |ordinal| self.set_member(named(format!("{}-{ordinal}", self.name())).pod, ordinal);
                (start..start + i64::from(self.replicas)).map(member).collect()
            }
            "DaemonSet" => {
                let wants = Wants::of(&daemon(self.template(), None))?;
                let on = |node: &str| {
                    let present = own.iter().find(|pod| berth_k8s::pod::node(pod) == Some(node));
                    let name = present.map_or_else(|| format!("{}-({node})", self.name()), |pod| pod.name_any());
                    Member { pod: daemon(named(name).pod, Some(node)), claims: Vec::new() }
                };
                cluster.hosts().iter().filter(|host| host.suits(&wants)).map(|host| on(host.name.as_str())).collect()
            }
            _ => {
                let new = (1..).map(|number| format!("{}-({number})", self.name()));
                own.iter().map(|pod| pod.name_any()).chain(new).take(self.replicas()).map(named).collect()
            }
        })
    }

    fn set_member(&self, mut pod: Pod, ordinal: i64) -> Member {
        let name = pod.name_any();
        pod.labels_mut().insert("statefulset.kubernetes.io/pod-name".into(), name.clone());
        pod.labels_mut().insert("apps.kubernetes.io/pod-index".into(), ordinal.to_string());
        let mut claims = self.claims.clone();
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
    fn own<'a>(&self, pods: &'a [Pod]) -> Result<Vec<&'a Pod>> {
        let selector = self.selector.as_ref().map(label_selector).transpose()?.unwrap_or_default();
        let is_own = |pod: &&Pod| {
            let hash = pod.labels().get("pod-template-hash").filter(|_| self.kind == "Deployment");
            let expected =
                hash.map_or((self.kind, self.name().into()), |hash| ("ReplicaSet", format!("{}-{hash}", self.name())));
            selector.matches(pod.labels())
                && controller(pod).is_some_and(|it| it.kind == expected.0 && it.name == expected.1)
        };
        let living = pods.iter().filter(|pod| {
            pod.metadata.namespace == self.metadata.namespace
                && pod.metadata.deletion_timestamp.is_none()
                && !berth_k8s::pod::has_ended(pod)
        });
        Ok(living.filter(is_own).collect())
    }
}

/// With what the DaemonSet controller adds.
fn daemon(mut pod: Pod, node: Option<&str>) -> Pod {
    let spec = pod.spec.get_or_insert_default();
    let tolerate = |taint| Toleration {
        key: Some(format!("node.kubernetes.io/{taint}")),
        operator: Some("Exists".into()),
        ..<_>::default()
    };
    spec.tolerations.get_or_insert_default().extend(DAEMONS_TOLERATE.map(tolerate));
    if let Some(node) = node {
        let terms = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
        let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        affinity.required_during_scheduling_ignored_during_execution = serde_json::from_value(terms).ok();
    }
    pod
}
