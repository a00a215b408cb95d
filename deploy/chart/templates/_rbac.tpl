{{/*
A component's service account, with the rules that its templates "berth.COMPONENT.clusterRules" and
"berth.COMPONENT.rules" give. The second are for Berth's namespace. Takes component.
*/}}
{{- define "berth.rbac" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "berth.metadata" . }}
{{- range $kind, $template := dict "ClusterRole" "clusterRules" "Role" "rules" }}
{{- with include (printf "berth.%s.%s" $.component $template) $.root | trim }}
{{- $role := merge (dict "kind" $kind "clusterScoped" (eq $kind "ClusterRole")) (pick $ "component") }}
{{- $_ := set $role "root" $.root }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "berth.metadata" $role }}
rules: {{- . | nindent 2 }}
{{- include "berth.binding" (set $role "role" (print "berth-" $.component)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes kind and role, and what berth.metadata does. */}}
{{- define "berth.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "berth.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ quote .role }}}
subjects:
  - {kind: ServiceAccount, name: berth-{{ .component }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/* For the Lease of this name. A rule cannot limit a create to one name. */}}
{{- define "berth.electionRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote . }}], verbs: [get, update]}
{{- end }}

{{- define "berth.eventRules" }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{/* Enforces the component's ValidatingAdmissionPolicy. Takes component. */}}
{{- define "berth.policyBinding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "berth.metadata" (set . "clusterScoped" true) }}
spec:
  policyName: berth-{{ .component }}
  validationActions: [Deny]
{{- end }}

{{/*
A role cannot limit a create to one name, and a Secret can ask for the token of any account in its namespace.
This holds a component to plain Secrets of its own. Takes component and secrets.
*/}}
{{- define "berth.secretsPolicy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "berth.metadata" (set . "clusterScoped" true) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .root.Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [secrets]}
  matchConditions:
    - name: by-the-component
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:berth-{{ .component }}'
  validations:
    - message: berth-{{ .component }} may create only the Opaque Secrets {{ join ", " .secrets }}
      reason: Forbidden
      expression: object.type == 'Opaque' && object.metadata.name in {{ toJson .secrets }}
{{- include "berth.policyBinding" . }}
{{- end }}
