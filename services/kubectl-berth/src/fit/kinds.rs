//! Which kinds of object are known to make no pods and no claims.

/// Those of Kubernetes' groups that have no domain, and of popular add-ons. A group with no kinds has only such.
const HARMLESS: [(&str, &str); 17] = [
    ("", "ConfigMap Endpoints Event Namespace PodTemplate Secret Service ServiceAccount"),
    ("apps", "ControllerRevision"),
    ("policy", ""),
    ("monitoring.coreos.com", "AlertmanagerConfig PodMonitor Probe PrometheusRule ScrapeConfig ServiceMonitor"),
    ("monitoring.googleapis.com", "ClusterPodMonitoring PodMonitoring Rules"),
    ("operator.victoriametrics.com", "VMPodScrape VMRule VMServiceScrape"),
    ("grafana.integreatly.org", "GrafanaDashboard GrafanaDatasource GrafanaFolder"),
    ("cert-manager.io", ""),
    ("external-secrets.io", ""),
    ("bitnami.com", "SealedSecret"),
    ("secrets-store.csi.x-k8s.io", ""),
    ("networking.istio.io", ""),
    ("security.istio.io", ""),
    ("cilium.io", "CiliumClusterwideNetworkPolicy CiliumNetworkPolicy"),
    ("traefik.io", ""),
    ("route.openshift.io", ""),
    ("security.openshift.io", ""),
];

pub fn is_harmless(group: &str, kind: &str) -> bool {
    let is_listed =
        |(known, kinds): &(&str, &str)| *known == group && (kinds.is_empty() || kinds.split(' ').any(|it| it == kind));
    // A snapshot takes room, and an autoscaler changes what pods ask for.
    let is_kubernetes_own = group.ends_with(".k8s.io")
        && !["VolumeSnapshot", "VolumeGroupSnapshot", "VerticalPodAutoscaler"].contains(&kind);
    is_kubernetes_own || HARMLESS.iter().any(is_listed)
}
