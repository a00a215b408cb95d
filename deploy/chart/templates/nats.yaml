{{/* Gives "true" or nothing. */}}
{{- define "berth.nats.persists" }}{{ with .Values.nats.persistence }}{{ if or .enabled .existingClaim }}true{{ end }}{{ end }}{{ end }}

{{- define "berth.nats.config" -}}
port: 4222
http_port: 8222
# The three streams take up to 768 MiB, and the buckets share the rest.
jetstream { store_dir: "{{ if include "berth.nats.persists" . }}/data{{ else }}/tmp/nats{{ end }}", max_file_store: 1879048192 }
include authorization.conf
{{ end }}

{{- define "berth.nats.pod" }}
writesToImage: {{ not (include "berth.nats.persists" .) }}
container:
  command: [nats-server]
  args: [--config=/etc/nats/nats.conf]
  env:
    {{- range include "berth.nats.passwordKeys" . | splitList "," }}
    - name: {{ . }}
      valueFrom:
        secretKeyRef: {name: {{ include "berth.secret" (dict "root" $ "store" "nats") | quote }}, key: {{ . }}}
    {{- end }}
  ports:
    - {name: nats, containerPort: 4222}
    - {name: monitor, containerPort: 8222}
  startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 2, failureThreshold: 150}
  livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
  readinessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, timeoutSeconds: 5}
  volumeMounts:
    {{- if include "berth.nats.persists" . }}
    - {name: data, mountPath: /data}
    {{- end }}
    - {name: config, mountPath: /etc/nats, readOnly: true}
{{- end }}

{{- if not .Values.nats.url }}
{{- $files := dict "nats.conf" (include "berth.nats.config" .) "authorization.conf" (.Files.Get "files/authorization.conf") }}
{{- $persistence := .Values.nats.persistence }}
{{- $storage := dict "claim" $persistence.existingClaim }}
{{- if and $persistence.enabled (not $storage.claim) }}
  {{- $storage = dict "claim" "berth-nats" "size" $persistence.size "class" $persistence.storageClass }}
{{- end }}
{{- include "berth.store" (dict "root" . "component" "nats" "port" 4222 "files" $files "config" (toJson $files) "storage" $storage) }}
{{- end }}
