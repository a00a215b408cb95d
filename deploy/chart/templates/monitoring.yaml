{{- with .Values.monitoring.dashboards }}
{{- if .enabled }}
{{- $dashboards := . }}
{{- range $path, $_ := $.Files.Glob "dashboards/*.json" }}
{{- include "berth.configMap" (dict "root" $ "component" "dashboards" "name" (print "berth-dashboard-" (base $path | trimSuffix ".json"))
      "namespace" $dashboards.namespace "labels" $dashboards.labels "annotations" $dashboards.annotations
      "files" (dict (print "berth-" (base $path)) ($.Files.Get $path))) }}
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "berth.metadata" (dict "root" $ "component" "monitoring" "name" "berth" "labels" .labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: berth}
  podMetricsEndpoints:
    - port: health
      interval: {{ .interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
{{- end }}
{{- end }}

{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "berth.metadata" (dict "root" $ "component" "monitoring" "name" "berth" "labels" .labels) }}
spec: {{- $.Files.Get "alerts/rules.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}
