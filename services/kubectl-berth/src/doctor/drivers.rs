//! Whether the kubelet knows Berth's drivers on each node that has an agent.

use berth_model::Driver;
use k8s_openapi::api::{
    core::v1::{Container, Pod},
    storage::v1::CSINode,
};
use kube::ResourceExt;

use super::{
    checkup::{Check, Status},
    wiring::component,
};
use crate::output::count;

const ADVICE: &str =
    "If its agent's pod runs, or cannot mount that directory, set agent.kubeletDir to the kubelet's --root-dir.";

pub fn agents(pods: &[Pod]) -> impl Iterator<Item = (&str, &Container)> {
    let agents = pods.iter().filter(|pod| component(*pod) == Some("node-agent"));
    agents.filter_map(|pod| Some((berth_k8s::pod::node(pod)?, pod.spec.as_ref()?.containers.first()?)))
}

pub fn check(pods: &[Pod], registered: &[CSINode]) -> Check {
    let (mut check, mut sound, mut all) = (Check::new(""), 0, 0);
    for (node, agent) in agents(pods) {
        let flag = |name| agent.args.iter().flatten().rev().find_map(|word| word.strip_prefix(name));
        let known = registered.iter().find(|it| it.name_any() == node).map_or(&[][..], |it| &it.spec.drivers);
        let served = [Driver::Local].into_iter().chain(flag("--ceph-config").map(|_| Driver::Rbd));
        let absent = Vec::from_iter(served.filter(|driver| known.iter().all(|it| it.name != driver.name())));
        for driver in &absent {
            let directory = flag("--kubelet-dir=").unwrap_or("the agent's --kubelet-dir");
            let message = format!("no kubelet has registered {driver} in {directory}, so no volume can be mounted");
            let on_node = format!("--field-selector=spec.nodeName={node}");
            let finding = check.note(Status::Fault, message, ADVICE).about(node);
            finding.run(&["get", "pods", "-A", "-l", "app.kubernetes.io/name=berth", &on_node]);
        }
        (sound, all) = (sound + usize::from(absent.is_empty()), all + 1);
    }
    Check { summary: format!("registered on {sound} of {}", count(all, "node")), ..check }
}
