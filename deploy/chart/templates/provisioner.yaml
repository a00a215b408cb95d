{{- define "berth.provisioner.clusterRules" }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [berth.storage], resources: [nodestorages], verbs: [get, list, watch, delete]}
- {apiGroups: [berth.storage], resources: [localvolumes], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
# Moves.
- {apiGroups: [berth.storage], resources: [volumemoves], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [berth.storage], resources: [volumemoves/status], verbs: [update]}
- {apiGroups: [berth.storage], resources: [seats], verbs: [list, create, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- include "berth.eventRules" . }}
{{- if .Values.ceph.enabled }}
- {apiGroups: [berth.storage], resources: [networkvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [berth.storage], resources: [networkvolumes/status], verbs: [update]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "berth.provisioner.rules" }}
{{- include "berth.electionRules" "provisioner" }}
# The agents' Leases.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, delete]}
{{- end }}

{{- if include "berth.provisions" . }}
{{- include "berth.service" (dict "root" . "component" "provisioner" "values" .Values.provisioner "ceph" "provisioner") }}
{{- end }}
