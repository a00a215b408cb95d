{{/* The Secret with a store's passwords, or nothing for the user's own server without a login. Takes store. */}}
{{- define "berth.secret" }}
{{- $values := get .root.Values .store }}
{{- $values.existingSecret | default (and (not $values.url) (print "berth-" .store)) | default "" }}
{{- end }}

{{/* The variables that the server's authorization.conf reads, separated by commas. */}}
{{- define "berth.nats.passwordKeys" }}
{{- regexFindAll "[A-Z_]+_PASSWORD" (.Files.Get "files/authorization.conf") -1 | join "," }}
{{- end }}

{{/* Gives "true" or nothing. */}}
{{- define "berth.nats.clustered" }}{{ with .Values.nats }}{{ if and (not .url) (gt (int .replicas) 1) }}true{{ end }}{{ end }}{{ end }}

{{/* A connection is the args, env and secrets with which a program reaches a store. Takes program. */}}
{{- define "berth.nats.connection" -}}
{{- $nats := .root.Values.nats }}
{{- $secret := include "berth.secret" (dict "root" .root "store" "nats") }}
{{- $servers := list }}
{{- range $nats.url | default "berth-nats:4222" | replace "," " " | splitList " " | compact }}
  {{- $parts := ternary . (print "nats://" .) (contains "://" .) | splitn "://" 2 }}
  {{- $login := and $secret (printf "%s:$(NATS_PASSWORD)@" $.program) }}
  {{- $servers = append $servers (printf "%s://%s%s" $parts._0 $login $parts._1) }}
{{- end -}}
env:
  {{- with $secret }}
  - name: NATS_PASSWORD
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: {{ $.program | upper | replace "-" "_" }}_PASSWORD}
  {{- end }}
  - {name: BERTH_NATS_URL, value: {{ join "," $servers | quote }}}
  {{- $replicas := ternary $nats.replicas $nats.streamReplicas (empty $nats.url) | int }}
  {{- if gt $replicas 1 }}
  - {name: BERTH_NATS_REPLICAS, value: {{ quote $replicas }}}
  {{- end }}
{{- with $nats.tlsSecret }}
secrets: {nats-tls: {{ quote . }}}
args:
  - --nats-ca=/etc/berth-secrets/nats-tls/ca.crt
  {{- if $nats.clientCertificate }}
  - --nats-cert=/etc/berth-secrets/nats-tls/tls.crt
  - --nats-key=/etc/berth-secrets/nats-tls/tls.key
  {{- end }}
{{- end }}
{{- end }}

{{/* The password is not put in the URL, where some characters would need escaping. */}}
{{- define "berth.postgres.connection" -}}
{{- $postgres := .root.Values.postgres -}}
env:
  {{- with include "berth.secret" (dict "root" .root "store" "postgres") }}
  - name: PGPASSWORD
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: password}
  {{- end }}
  - {name: BERTH_DATABASE_URL, value: {{ $postgres.url | default "postgres://berth@berth-postgres:5432/berth" | quote }}}
{{- with $postgres.tlsSecret }}
secrets: {postgres-tls: {{ quote . }}}
{{- end }}
{{- end }}

{{/*
The pod of a server that comes with the chart. Takes component, user and storage. The template "berth.COMPONENT.pod"
gives its container, further volumes, and further fields of its spec. "config" is provided, and so is "data" if there
is a claim or it says needsData. An emptyDir holds up a drain and a scale-down, so for files that may be lost it says
writesToImage instead.
*/}}
{{- define "berth.store.pod" }}
{{- $values := get .root.Values .component }}
{{- $pod := include (printf "berth.%s.pod" .component) .root | fromYaml }}
{{- include "berth.podMetadata" . }}
spec:
  automountServiceAccountToken: false
  {{- include "berth.restrictedPod" . | nindent 2 }}
  {{- with $pod.spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s" $values.image.repository $values.image.tag | quote }}
      {{- include "berth.restrictedContainer" (dict "root" .root "writesToImage" $pod.writesToImage) | nindent 6 }}
      resources: {{- toYaml $values.resources | nindent 8 }}
      {{- toYaml $pod.container | nindent 6 }}
  volumes:
    {{- if .storage.claim }}
    - name: data
      persistentVolumeClaim:
        claimName: {{ quote .storage.claim }}
    {{- else if $pod.needsData }}
    - name: data
      emptyDir: {}
    {{- end }}
    - name: config
      configMap: {name: berth-{{ .component }}}
    {{- with $pod.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/*
A server that comes with the chart. Takes port, files and what its pod does, and optionally serviceName and
setAnnotations.
Its storage has the name of its claim, if any, and for a claim that the chart makes, size and optionally class.
The claim is not a volumeClaimTemplate, which could not be enlarged later.
*/}}
{{- define "berth.store" }}
{{- include "berth.configMap" . }}
---
apiVersion: v1
kind: Service
{{ include "berth.metadata" . }}
spec:
  selector: {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: {{ .component }}, port: {{ .port }}, targetPort: {{ .component }}}
---
apiVersion: apps/v1
kind: StatefulSet
{{ include "berth.metadata" (merge (dict "annotations" .setAnnotations) (pick . "root" "component")) }}
spec:
  serviceName: {{ .serviceName | default (print "berth-" .component) }}
  replicas: 1
  # An ordered set does not replace a pod that never became ready, even once its mistake is corrected.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    {{- include "berth.store.pod" . | nindent 4 }}
{{- if .storage.size }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "berth.metadata" (set . "annotations" (include "berth.keep" . | fromYaml)) }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storage.class }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .storage.size }}}
{{- end }}
{{- end }}
