# What the agents may do together. policy.yaml holds each to its own node.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-node-agent, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-node-agent}
rules:
  - {apiGroups: [berth.storage], resources: [nodestorages], verbs: [list, watch, create]}
  - {apiGroups: [berth.storage], resources: [localvolumes], verbs: [list, watch, patch]}
  - {apiGroups: [berth.storage], resources: [networkvolumes], verbs: [get, list]}
  - apiGroups: [berth.storage]
    resources: [nodestorages/status, localvolumes/status, networkvolumes/status]
    verbs: [update]
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-node-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-node-agent}
subjects: [{kind: ServiceAccount, name: berth-node-agent, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-node-agent, namespace: berth-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-node-agent, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-node-agent}
subjects: [{kind: ServiceAccount, name: berth-node-agent, namespace: berth-system}]
