{{/* Templates that take a dictionary find the chart's context in its "root". */}}

{{/* These six give "true" or nothing. */}}
{{- define "berth.provisions" }}{{ if eq .Values.mode "full" }}true{{ end }}{{ end }}
{{- define "berth.acts" }}{{ if ne .Values.mode "observe-only" }}true{{ end }}{{ end }}
{{- define "berth.schedules" }}{{ if and (include "berth.acts" .) .Values.scheduler.enabled }}true{{ end }}{{ end }}
{{- define "berth.admits" }}{{ if and (include "berth.schedules" .) .Values.webhook.enabled }}true{{ end }}{{ end }}
{{- define "berth.seats" }}{{ if and (include "berth.admits" .) (dig "enabled" true (.Values.seats | default dict)) }}true{{ end }}{{ end }}
{{- define "berth.marks" }}{{ if and (include "berth.acts" .) (dig "markNodes" true (.Values.autoscalers | default dict)) }}true{{ end }}{{ end }}

{{- define "berth.schedulerLease" }}{{ .Release.Namespace }}/{{ .Values.scheduler.name }}{{ end }}

{{- define "berth.image" }}{{ include "berth.imageOf" (dict "root" . "image" .Values.image) }}{{ end }}

{{/* Takes image: the values of one of Berth's own. */}}
{{- define "berth.imageOf" }}
{{- .image.repository }}:{{ coalesce .image.tag .root.Values.image.tag .root.Chart.AppVersion }}{{ with .image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The chart's class, in the values' policy. That cannot be changed, so each policy has a class of its own. */}}
{{- define "berth.priorityClass" }}{{ eq (toString .Values.preemptionPolicy) "PreemptLowerPriority" | ternary "berth" "berth-non-preempting" }}{{ end }}

{{/* The classes that pods have, or nothing. */}}
{{- define "berth.servicesPriority" }}{{ .Values.priorityClassName | default (and (include "berth.acts" .) (include "berth.priorityClass" .)) }}{{ end }}
{{- define "berth.agentPriority" }}{{ if include "berth.provisions" . }}{{ .Values.agent.priorityClassName | default (include "berth.servicesPriority" .) }}{{ end }}{{ end }}

{{/* That of the first replica, on the host's network. */}}
{{- define "berth.webhookPort" }}{{ .Values.webhook.port | default (.Values.webhook.hostNetwork | empty | ternary 10250 9850) | int }}{{ end }}

{{/* Takes component. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Takes component, and optionally name, namespace, clusterScoped, labels and annotations. */}}
{{- define "berth.metadata" -}}
{{- $labels := include "berth.selector" . | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/instance" .root.Release.Name }}
{{- $_ = set $labels "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ = set $labels "app.kubernetes.io/managed-by" .root.Release.Service -}}
metadata:
  name: {{ .name | default (print "berth-" .component) | quote }}
  {{- if not .clusterScoped }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- merge $labels (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Annotations with which Helm, Argo CD and Flux leave an object in place. */}}
{{- define "berth.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
