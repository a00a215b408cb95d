{{/* Where the bundled Postgres keeps history. Lookups find nothing under `helm template`, so none is relied on. */}}

{{/* The chart's class for Postgres's claim, or nothing if its volumes may be out of the pod's reach. */}}
{{- define "berth.history.ownClass" }}
{{- $agent := .Values.agent }}
{{- $hasPoolEverywhere := false }}
{{- range $agent.pools }}{{ $hasPoolEverywhere = or $hasPoolEverywhere (not (or .nodes .nodeSelector)) }}{{ end }}
{{- $ours := list (.Values.nodeSelector | default dict) (.Values.affinity | default dict) }}
{{- $agents := list ($agent.nodeSelector | default dict) ($agent.affinity | default dict) }}
{{- $runsAnywhere := not (compact $ours) }}
{{- $runsByPools := and $hasPoolEverywhere (or (not (compact $agents)) (deepEqual $ours $agents)) }}
{{- if and (include "berth.provisions" .) (or $runsAnywhere $runsByPools) }}
  {{- $classes := .Values.storageClasses | default dict }}
  {{- $defaults := list }}
  {{- range $name, $class := $classes }}{{ if $class.default }}{{ $defaults = append $defaults $name }}{{ end }}{{ end }}
  {{- range concat (list "berth-local") $defaults (keys $classes | sortAlpha) }}
    {{- $class := get $classes . | default dict }}
    {{- if and (hasKey $classes .) (dig "enabled" true $class) (or $agent.pools (eq (dig "driver" "" $class) "rbd")) }}
      {{- . }}{{ break }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* "true" if the cluster can be asked, and has no default class of another driver that makes volumes. */}}
{{- define "berth.history.lacksDefaultClass" }}
{{- $lacks := lookup "v1" "Namespace" "" "kube-system" }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
  {{- $marks := pick (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class"
        "storageclass.beta.kubernetes.io/is-default-class" }}
  {{- if and (has "true" (values $marks)) (not (regexMatch "\\.berth\\.storage$|/no-provisioner$" .provisioner)) }}
    {{- $lacks = false }}
  {{- end }}
{{- end }}
{{- if $lacks }}true{{ end }}
{{- end }}

{{/* The storage that berth.store takes. A claim that exists keeps its class and size unless the values give others. */}}
{{- define "berth.history.storage" }}
{{- $persistence := .Values.postgres.persistence }}
{{- $storage := dict }}
{{- if .Values.postgres.url }}
{{- else if $persistence.existingClaim }}
  {{- $storage = dict "claim" $persistence.existingClaim }}
{{- else if $persistence.enabled }}
  {{- $isAuto := eq (toString $persistence.enabled) "auto" }}
  {{- $existing := (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "berth-postgres").spec | default dict }}
  {{- $lacksDefault := include "berth.history.lacksDefaultClass" . }}
  {{- $class := $persistence.storageClass | default $existing.storageClassName }}
  {{- if and (not $class) (not $existing) (or $isAuto $lacksDefault) }}
    {{- $class = include "berth.history.ownClass" . }}
  {{- end }}
  {{- if or $class $existing (not $isAuto) (not $lacksDefault) }}
    {{- $size := coalesce $persistence.size (dig "resources" "requests" "storage" "" $existing) (ternary "4Gi" "20Gi" $isAuto) }}
    {{- $storage = dict "claim" "berth-postgres" "class" $class "size" $size }}
  {{- end }}
{{- end }}
{{- toYaml $storage }}
{{- end }}

{{/* The claim that the cluster's Postgres has now, if any. */}}
{{- define "berth.history.presentClaim" }}
{{- range dig "spec" "template" "spec" "volumes" list (lookup "apps/v1" "StatefulSet" .Release.Namespace "berth-postgres") }}
  {{- if eq .name "data" }}{{ dig "persistentVolumeClaim" "claimName" "" . }}{{ end }}
{{- end }}
{{- end }}

{{/*
The StatefulSet's serviceName, which only names its pod's subdomain, and cannot be changed. It is made of all that
history depends on: the claim and whether Berth serves it, or with no claim the whole pod. So the API server refuses an
update that would leave history behind, whichever tool sends it. Takes what berth.store does.
*/}}
{{- define "berth.history.serviceName" }}
{{- $claim := .storage.claim | default "" }}
{{- if and $claim (eq $claim (include "berth.history.presentClaim" .root)) }}
  {{- (lookup "apps/v1" "StatefulSet" .root.Release.Namespace "berth-postgres").spec.serviceName }}
{{- else if $claim }}
  {{- $isOwn := and (include "berth.provisions" .root) (hasKey (.root.Values.storageClasses | default dict) (.storage.class | default "")) }}
  {{- printf "berth-postgres-%s" (print $claim (empty $isOwn) | sha256sum | trunc 10) }}
{{- else }}
  {{- printf "berth-postgres-%s" (include "berth.store.pod" . | fromYaml | toJson | sha256sum | trunc 10) }}
{{- end }}
{{- end }}
