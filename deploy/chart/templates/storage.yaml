{{- if include "berth.provisions" . }}
{{- $component := dict "root" . "component" "storage" "clusterScoped" true }}
{{- /* Kept, since without it Kubernetes waits for each volume in use to be attached, which nothing does. */}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "berth.metadata" (dict "root" . "component" "storage" "clusterScoped" true "name" "local.berth.storage"
     "annotations" (include "berth.keep" . | fromYaml)) }}
spec:
  attachRequired: false
  storageCapacity: {{ .Values.csiDriver.storageCapacity }}
  fsGroupPolicy: File
{{- if .Values.ceph.enabled }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "berth.metadata" (set $component "name" "rbd.berth.storage") }}
spec:
  attachRequired: true
  fsGroupPolicy: File
{{- end }}

{{- $snapshots := .Values.snapshotClass | default dict }}
{{- if and (dig "enabled" true $snapshots) (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1/VolumeSnapshotClass") }}
{{- range $driver := ternary (list "local" "rbd") (list "local") .Values.ceph.enabled }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
{{ include "berth.metadata" (dict "root" $ "component" "storage" "clusterScoped" true "name" (print "berth-" $driver)
     "annotations" (dict "snapshot.storage.kubernetes.io/is-default-class" (toString (dig "default" true $snapshots)))) }}
driver: {{ $driver }}.berth.storage
deletionPolicy: {{ $snapshots.deletionPolicy | default "Delete" }}
{{- end }}
{{- end }}

{{- range $name, $class := .Values.storageClasses }}
{{- if dig "enabled" true $class }}
{{- $annotations := deepCopy ($class.annotations | default dict) }}
{{- if $class.default }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}{{ end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "berth.metadata" (dict "root" $ "component" "storage" "clusterScoped" true "name" $name "annotations" $annotations) }}
provisioner: {{ $class.driver | default "local" }}.berth.storage
volumeBindingMode: {{ $class.volumeBindingMode | default "WaitForFirstConsumer" }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
{{- range $field, $value := pick $class "parameters" "mountOptions" "allowedTopologies" }}
{{- with $value }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
