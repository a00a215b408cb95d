{{- define "berth.capacity-collector.clusterRules" }}
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csistoragecapacities, csinodes], verbs: [list, watch]}
- {apiGroups: [berth.storage], resources: [nodestorages], verbs: [list, watch]}
- {apiGroups: [local.openebs.io], resources: [lvmnodes], verbs: [list, watch]}
{{- if include "berth.acts" . }}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
{{- include "berth.eventRules" . }}
{{- end }}
{{- if include "berth.marks" . }}
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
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
{{- if not (include "berth.marks" .) }}
  {{- $args = append $args "--mark-nodes=false" }}
{{- end }}
{{- with (.Values.autoscalers | default dict).nodeGroupLabels }}
  {{- $args = append $args (print "--node-group-labels=" (join "," .)) }}
{{- end }}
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
{{- if include "berth.marks" . }}
{{- $component := dict "root" . "component" "capacity-collector" "clusterScoped" true }}
---
# A role cannot limit a patch to some fields.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "berth.metadata" $component }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-the-collector
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:berth-capacity-collector'
  variables:
    - name: marks
      expression: "['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt', 'berth.storage/marks']"
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: now, expression: "variables.new.metadata.?annotations.orValue({})"}
    - {name: before, expression: "variables.old.metadata.?annotations.orValue({})"}
  validations:
    - message: the collector may change only a node's marks for autoscalers
      reason: Forbidden
      expression: >-
        variables.new.?spec == variables.old.?spec &&
        variables.new.metadata.?labels == variables.old.metadata.?labels &&
        variables.new.metadata.?finalizers == variables.old.metadata.?finalizers &&
        variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences &&
        [variables.now, variables.before].all(all, all.all(key,
          key in variables.marks || variables.now[?key] == variables.before[?key]))
{{- include "berth.policyBinding" $component }}
{{- end }}
