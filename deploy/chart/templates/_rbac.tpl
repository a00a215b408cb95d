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
