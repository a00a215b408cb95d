{{/* Observe-only mode has none, since its pods must not evict anyone's. */}}
{{- if and (include "berth.acts" .) (not .Values.priorityClassName) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "berth.metadata" (dict "root" . "component" "priority" "name" "berth" "clusterScoped" true) }}
# The highest that is not reserved for the system.
value: 1000000000
description: Berth's services, which other pods wait for.
{{- end }}
