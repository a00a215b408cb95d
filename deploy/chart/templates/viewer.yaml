{{- /* What `kubectl berth` needs. Nothing binds these. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (dict "root" . "component" "viewer" "clusterScoped" true) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [berth], verbs: [get]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotclasses, volumesnapshotcontents], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [berth.storage], resources: [localvolumes, nodestorages, seats, volumemoves], verbs: [list]}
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
  # No such resource is served. The policy below knows a viewer by this rule.
  - {apiGroups: [berth.storage], resources: [apis], verbs: [use]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-scheduler], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .Values.scheduler.name }}], verbs: [get]}
---
# A role can limit a port-forward only to pods of fixed names. This keeps viewers to the pods that serve an API.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "berth.metadata" (dict "root" . "component" "viewer" "clusterScoped" true) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CONNECT], resources: [pods/portforward]}
  matchConditions:
    - name: by-a-viewer
      expression: authorizer.group('berth.storage').resource('apis').namespace(request.namespace).check('use').allowed()
  validations:
    - message: berth-viewer may port-forward only to the collector, the ranker and the broker
      reason: Forbidden
      # Whoever may run commands in a pod reaches its ports anyway. That is so of administrators, who match every rule.
      expression: >-
        request.name.matches('^berth-(capacity-collector|placement-ranker|attach-broker)-') ||
        authorizer.group('').resource('pods').subresource('exec').namespace(request.namespace).name(request.name)
          .check('create').allowed()
{{- include "berth.policyBinding" (dict "root" . "component" "viewer") }}
