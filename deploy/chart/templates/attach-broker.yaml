{{- define "berth.attach-broker.clusterRules" }}
- {apiGroups: [""], resources: [nodes, pods, persistentvolumes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
- {apiGroups: [berth.storage], resources: [volumemoves], verbs: [list, watch]}
{{- if include "berth.acts" . }}
{{- include "berth.eventRules" . }}
# Recovery from node loss.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create, delete]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
{{- end }}
{{- if .Values.ceph.enabled }}
# Attaching, fencing and failover of RBD volumes.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [berth.storage], resources: [networkvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [berth.storage], resources: [networkvolumes/status], verbs: [update]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattachments/status], verbs: [patch]}
{{- end }}
{{- end }}

{{- define "berth.attach-broker.rules" }}
{{- include "berth.electionRules" "attach-broker" }}
{{- if include "berth.acts" . }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [attach-broker-recovery], verbs: [get, update]}
{{- end }}
{{- end }}

{{- $args := include "berth.acts" . | empty | ternary (list "--observe-only") list }}
{{- include "berth.service" (dict "root" . "component" "attach-broker" "values" .Values.broker
      "uses" (list "nats" "postgres") "ceph" "broker" "args" $args) }}
