{{- $used := list (include "berth.servicesPriority" .) (include "berth.agentPriority" .) | uniq }}
{{- /* Observe-only mode has none. agent.priorityClassName may name either class. */}}
{{- range $name, $policy := dict "berth" "PreemptLowerPriority" "berth-non-preempting" "Never" }}
{{- if and (has $name $used) (not $.Values.priorityClassName) }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "berth.metadata" (dict "root" $ "component" "priority" "name" $name "clusterScoped" true) }}
# The highest that is not reserved for the system.
value: 1000000000
preemptionPolicy: {{ $policy }}
description: Berth's services, which other pods wait for.
{{- end }}
{{- end }}

{{- $system := list }}
{{- range $used }}{{ if hasPrefix "system-" . }}{{ $system = append $system . }}{{ end }}{{ end }}
{{- if and $system (dig "enabled" true (.Values.resourceQuota | default dict)) }}
---
# GKE admits these classes outside kube-system only where a quota covers them. It is not meant to limit anything.
apiVersion: v1
kind: ResourceQuota
{{ include "berth.metadata" (dict "root" . "component" "priority") }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $system }}}
{{- end }}
