{{- define "berth.capacity-collector.clusterRules" }}
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csistoragecapacities, csinodes], verbs: [list, watch]}
- {apiGroups: [berth.storage], resources: [nodestorages], verbs: [list, watch]}
- {apiGroups: [local.openebs.io], resources: [lvmnodes], verbs: [list, watch]}
{{- if include "berth.acts" . }}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
{{- include "berth.eventRules" . }}
{{- end }}
{{- end }}

{{- define "berth.capacity-collector.rules" }}
{{- include "berth.electionRules" "capacity-collector" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
{{- if include "berth.acts" . }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [create, patch, delete]}
{{- end }}
{{- end }}

{{- $args := include "berth.acts" . | empty | ternary (list "--observe-only") list }}
{{- $env := list }}
{{- $secrets := dict }}
{{- with .Values.linstor.endpoint }}
  {{- $env = append $env (dict "name" "LS_CONTROLLERS" "value" .) }}
{{- end }}
{{- with .Values.linstor.clientSecret }}
  {{- $secrets = dict "linstor" . }}
  {{- range $name, $file := dict "LS_USER_CERTIFICATE_FILE" "tls.crt" "LS_USER_KEY_FILE" "tls.key" "LS_ROOT_CA_FILE" "ca.crt" }}
    {{- $env = append $env (dict "name" $name "value" (print "/etc/berth-secrets/linstor/" $file)) }}
  {{- end }}
{{- end }}
{{- include "berth.service" (dict "root" . "component" "capacity-collector" "values" .Values.collector
      "uses" (list "nats" "postgres") "ceph" "collector" "args" $args "env" $env "secrets" $secrets) }}
