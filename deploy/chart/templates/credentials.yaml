{{/* The keys of each Secret that is generated. No release owns those Secrets, so they outlive it, as the data does. */}}
{{- define "berth.credentials.keys" }}
{{- range $store, $keys := dict "nats" (include "berth.nats.passwordKeys" .) "postgres" "password,reader-password" }}
{{- $values := get $.Values $store }}
{{- if not (or $values.url $values.existingSecret) }}
berth-{{ $store }}: {{ $keys }}
{{- end }}
{{- end }}
{{- /* Apart from the users' passwords, so that an existingSecret needs no further key. */}}
{{- if include "berth.nats.clustered" . }}
berth-nats-routes: password
{{- end }}
{{- end }}

{{- define "berth.credentials.clusterRules" }}{{ end }}

{{- define "berth.credentials.rules" }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ include "berth.credentials.keys" . | fromYaml | keys | sortAlpha | toJson }}
  verbs: [get, update]
{{- end }}

{{- define "berth.credentials.job" -}}
backoffLimit: 20
template:
  {{- include "berth.podMetadata" . | nindent 2 }}
  spec:
    serviceAccountName: berth-credentials
    restartPolicy: OnFailure
    {{- include "berth.restrictedPod" . | nindent 4 }}
    containers:
      {{- range $secret, $keys := include "berth.credentials.keys" .root | fromYaml }}
      - name: {{ $secret }}
        image: {{ include "berth.image" $.root | quote }}
        {{- include "berth.restrictedContainer" $ | nindent 8 }}
        command: [berth-setup]
        args:
          - credentials
          - --namespace={{ $.root.Release.Namespace }}
          - --secret={{ $secret }}
          - --key={{ $keys }}
          - --label=app.kubernetes.io/name=berth
        resources:
          requests: {cpu: 10m, memory: 16Mi}
          limits: {memory: 128Mi}
      {{- end }}
{{- end }}

{{- if include "berth.credentials.keys" . }}
{{- $component := dict "root" . "component" "credentials" }}
{{- $job := include "berth.credentials.job" $component }}
{{- include "berth.rbac" $component }}
{{- $secrets := include "berth.credentials.keys" . | fromYaml | keys | sortAlpha }}
{{- include "berth.secretsPolicy" (dict "root" . "component" "credentials" "secrets" $secrets) }}
{{- /* Not a hook, which each installer treats differently. A Job cannot be changed, so a new spec gets a new name. */}}
---
apiVersion: batch/v1
kind: Job
{{ include "berth.metadata" (set $component "name" (print "berth-credentials-" (sha256sum $job | trunc 10))) }}
spec: {{- $job | nindent 2 }}
{{- end }}
