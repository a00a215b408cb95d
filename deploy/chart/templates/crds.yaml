{{/* Templates, since Helm never upgrades crds/. files/crds.yaml is the output of `berth-setup crds`. */}}
{{- if and .Values.crds.enabled (include "berth.acts" .) }}
{{- range regexSplit "(?m)^---\\s*$" (.Files.Get "files/crds.yaml") -1 }}
{{- with fromYaml . }}
---
{{ omit . "metadata" | toYaml }}
{{ include "berth.metadata" (dict "root" $ "component" "storage" "clusterScoped" true "name" .metadata.name
     "annotations" (include "berth.keep" $ | fromYaml)) }}
{{- end }}
{{- end }}
{{- end }}
