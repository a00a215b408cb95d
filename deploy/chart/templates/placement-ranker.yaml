{{- define "berth.placement-ranker.clusterRules" }}
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [list, watch]}
- {apiGroups: [berth.storage], resources: [localvolumes], verbs: [list, watch]}
- {apiGroups: [local.openebs.io], resources: [lvmsnapshots], verbs: [list, watch]}
- {apiGroups: [topolvm.io, topolvm.cybozu.com], resources: [logicalvolumes], verbs: [list, watch]}
{{- include "berth.eventRules" . }}
{{- end }}

{{- define "berth.placement-ranker.rules" }}
{{- include "berth.electionRules" "placement-ranker" }}
{{- end }}

{{- if include "berth.acts" . }}
{{- include "berth.service" (dict "root" . "component" "placement-ranker" "values" .Values.ranker "uses" (list "nats" "postgres")) }}
{{- end }}
