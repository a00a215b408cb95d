//! Whether Berth's scheduler has the cluster's version. Nothing upgrades it with the cluster.

use berth_k8s::minor_version;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    checkup::{Check, Status},
    wiring::component,
};

const ADVICE: &str = "Run `helm upgrade` again, which follows the cluster's version, or set scheduler.image.tag to it.";

/// Each of the chart's schedulers, with its image.
pub fn schedulers(pods: &[Pod]) -> impl Iterator<Item = (&Pod, &str)> {
    pods.iter().filter(|pod| component(*pod) == Some("scheduler") && !berth_k8s::pod::has_ended(pod)).filter_map(
        |pod| {
            let container = pod.spec.as_ref()?.containers.iter().find(|it| it.name == "kube-scheduler")?;
            Some((pod, container.image.as_deref()?))
        },
    )
}

pub fn check(pods: &[Pod], cluster: &str) -> Check {
    let mut check = Check::new(format!("the scheduler's, against the cluster's {cluster}"));
    for (pod, image) in schedulers(pods) {
        if let Some((status, message)) = compare(image, cluster) {
            check.note(status, message, ADVICE).about(pod.name_any());
        }
    }
    check
}

/// Kubernetes supports a scheduler that is one minor version behind, and none that is ahead.
fn compare(image: &str, cluster: &str) -> Option<(Status, String)> {
    let tag = image.split('@').next().and_then(|name| name.rsplit_once(':')).map(|(_, tag)| tag);
    let Some((own, cluster)) = tag.and_then(minor_version).zip(minor_version(cluster)) else {
        return Some((Status::Unknown, format!("{image} cannot be compared with the cluster by its tag")));
    };
    let (status, gap) = match cluster.checked_sub(own) {
        Some(0) => return None,
        Some(1) => (Status::Warning, "one version behind the cluster, so it ignores what newer pods ask for"),
        Some(_) => (Status::Fault, "further behind the cluster than Kubernetes supports"),
        None => (Status::Fault, "ahead of the cluster, which Kubernetes does not support"),
    };
    Some((status, format!("the scheduler is 1.{own}, {gap}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_minor_version_counts() {
        for (image, status) in [
            ("host:5000/kube-scheduler:v1.34.0@sha256:00", None),
            ("kube-scheduler:v1.33.9", Some(Status::Warning)),
            ("kube-scheduler:v1.32.9", Some(Status::Fault)),
            ("kube-scheduler:v1.35.0", Some(Status::Fault)),
            ("host:5000/kube-scheduler", Some(Status::Unknown)),
        ] {
            assert_eq!(compare(image, "v1.34.3-gke.1").map(|(status, _)| status), status, "{image}");
        }
    }
}
