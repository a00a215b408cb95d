{{- define "berth.scheduler.clusterRules" }}{{ end }}

{{/* What kube-scheduler's own role gives it for its own Lease. */}}
{{- define "berth.scheduler.rules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote .Values.scheduler.name }}]
  verbs: [get, list, watch, update]
{{- end }}

{{- define "berth.scheduler.fixedConfig" }}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: {{ quote .Release.Namespace }}
  resourceName: {{ quote .Values.scheduler.name }}
{{- /* TopoLVM's pod webhook requests a resource that no node has, for an extender that Berth takes the place of. */}}
{{- $plugins := list }}
{{- $fit := dict }}
{{- range .Values.scheduler.profile.pluginConfig }}
  {{- if eq .name "NodeResourcesFit" }}
    {{- $fit = deepCopy (.args | default dict) }}
  {{- else }}
    {{- $plugins = append $plugins . }}
  {{- end }}
{{- end }}
{{- $ignored := concat ($fit.ignoredResources | default list) (list "topolvm.io/capacity" "topolvm.cybozu.com/capacity") }}
{{- $plugins = append $plugins (dict "name" "NodeResourcesFit" "args" (set $fit "ignoredResources" (uniq $ignored))) }}
profiles:
  - {{ merge (dict "schedulerName" .Values.scheduler.name "pluginConfig" $plugins) .Values.scheduler.profile | toJson }}
extenders:
  - urlPrefix: http://127.0.0.1:8099
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: {{ .Values.scheduler.extenderWeight }}
    nodeCacheCapable: true
{{- end }}

{{/* Upstream has no image for a vendor's version, such as v1.34.1-eks-1 or v1.34.1+k3s1. */}}
{{- define "berth.scheduler.tag" }}
{{- $version := semver .Capabilities.KubeVersion.Version }}
{{- .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch) }}
{{- end }}

{{- define "berth.scheduler.pod" }}
{{- $scheduler := .Values.scheduler }}
container:
  name: kube-scheduler
  image: {{ printf "%s:%s" $scheduler.image.repository (include "berth.scheduler.tag" .) | quote }}
  {{- include "berth.restrictedContainer" (dict "root" .) | nindent 2 }}
  command: [kube-scheduler]
  args:
    - --config=/etc/berth/config.yaml
    # Spares a role binding in kube-system. Tokens still open its metrics.
    - --authentication-skip-lookup=true
    {{- range $scheduler.extraArgs }}
    - {{ quote . }}
    {{- end }}
  ports:
    - {name: scheduler, containerPort: 10259}
  livenessProbe:
    {httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}, initialDelaySeconds: 10, timeoutSeconds: 15, failureThreshold: 8}
  readinessProbe: {httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}, timeoutSeconds: 5, periodSeconds: 5}
  resources: {{ toJson $scheduler.resources }}
  volumeMounts:
    - {name: config, mountPath: /etc/berth, readOnly: true}
volumes:
  - {name: config, configMap: {name: berth-scheduler}}
{{- end }}

{{- if include "berth.schedules" . }}
{{- $fixed := include "berth.scheduler.fixedConfig" . | fromYaml }}
{{- $config := mergeOverwrite (deepCopy .Values.scheduler.config) $fixed | toYaml }}
{{- include "berth.configMap" (dict "root" . "component" "scheduler" "files" (dict "config.yaml" $config)) }}

{{- /* The gateway shares the pod's account, and so has kube-scheduler's permissions and no more. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
{{- include "berth.binding" (dict "root" $ "component" "scheduler" "name" (print "berth-" .)
      "kind" "ClusterRole" "clusterScoped" true "role" (print "system:" .)) }}
{{- end }}

{{- $args := list "--listen=127.0.0.1:8099" (print "--scheduler-lease=" (include "berth.schedulerLease" .)) }}
{{- /* Every pod with a managed volume waits for it, so it always has a standby. */}}
{{- include "berth.service" (dict "root" . "component" "scheduler" "program" "extender-gateway" "values" .Values.gateway
      "env" (list (dict "name" "BERTH_SCHEDULER_VERSION" "value" (include "berth.scheduler.tag" .)))
      "replicas" (max 2 .Values.replicas) "uses" (list "nats") "args" $args "config" $config "beside" (include "berth.scheduler.pod" . | fromYaml)) }}
{{- end }}
