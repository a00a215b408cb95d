{{- /* What `kubectl berth` needs. Nothing binds these. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (dict "root" . "component" "viewer" "clusterScoped" true) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [berth.storage], resources: [localvolumes, nodestorages], verbs: [list]}
  # To find Berth in any namespace.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [attach-broker, capacity-collector, placement-ranker]
    verbs: [list]
  # For a gateway that was added to the default scheduler.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" (dict "root" . "component" "viewer") }}
rules:
  # A port-forward over a WebSocket is a get, and newer API servers ask for create as well.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-scheduler], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .Values.scheduler.name }}], verbs: [get]}
