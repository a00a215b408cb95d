{{- define "berth.admission-webhook.clusterRules" }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- if include "berth.seats" . }}
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
- {apiGroups: [berth.storage], resources: [seats], verbs: [list, watch, create, delete]}
{{- include "berth.eventRules" . }}
{{- end }}
{{- if not .Values.webhook.existingSecret }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations{{ if include "berth.seats" . }}, validatingwebhookconfigurations{{ end }}]
  resourceNames: [berth]
  verbs: [get, list, watch, patch]
{{- end }}
{{- end }}

{{- define "berth.admission-webhook.rules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .Values.scheduler.name }}], verbs: [list, watch]}
{{- if not .Values.webhook.existingSecret }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-webhook-tls], verbs: [get, list, watch, update]}
{{- end }}
{{- end }}

{{/* What every webhook has. Takes port and path, and optionally selector, which narrows its namespaces. */}}
{{- define "berth.webhook" -}}
clientConfig:
  service: {namespace: {{ quote .root.Release.Namespace }}, name: berth-admission-webhook, port: {{ .port }}, path: {{ .path }}}
  {{- /* Otherwise the field is the webhook's to write, and must be absent here. */}}
  {{- with .root.Values.webhook.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
namespaceSelector:
  {{- $selector := .selector | default dict }}
  {{- with $selector.matchLabels }}
  matchLabels: {{- toYaml . | nindent 4 }}
  {{- end }}
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ list .root.Release.Namespace "kube-system" "kube-public" "kube-node-lease" | uniq | toJson }}
    {{- with $selector.matchExpressions }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
failurePolicy: Ignore
timeoutSeconds: 3
admissionReviewVersions: [v1]
{{- end }}

{{- if include "berth.admits" . }}
{{- $webhook := .Values.webhook }}
{{- $component := dict "root" . "component" "admission-webhook" }}
{{- $args := list (print "--scheduler-name=" .Values.scheduler.name)
      (print "--scheduler-lease=" (include "berth.schedulerLease" .)) }}
{{- if include "berth.seats" . }}
  {{- $args = concat $args (list "--keep-seats" (print "--seat-life=" (dig "life" "60s" (.Values.seats | default dict)))) }}
{{- end }}
{{- $secrets := dict }}
{{- with $webhook.existingSecret }}
  {{- $secrets = dict "tls" . }}
  {{- $args = concat $args (list "--tls-cert-file=/etc/berth-secrets/tls/tls.crt" "--tls-key-file=/etc/berth-secrets/tls/tls.key") }}
{{- end }}
{{- /*
Each of two replicas has a port of the Service to itself, and the API server calls both. A Service would send half of
the calls to a replica whose node has just died, and would show neither replica the bindings that the other admitted.
*/}}
{{- $ports := dict "1" 443 "2" 444 }}
{{- include "berth.rbac" $component }}
{{- range $replica, $_ := $ports }}
{{- /* On the host's network the replicas may share a node, so they share no port. */}}
{{- $port := add (include "berth.webhookPort" $) (and $webhook.hostNetwork (eq $replica "2") | empty | ternary 0 1) }}
{{- include "berth.deployment" (dict "root" $ "component" "admission-webhook" "name" (print "berth-admission-webhook-" $replica)
      "labels" (dict "berth.storage/replica" $replica) "replicas" 1 "values" $webhook "secrets" $secrets
      "args" (prepend $args (print "--listen=:" $port))
      "hostNetwork" $webhook.hostNetwork "healthPort" (and $webhook.hostNetwork (add $port 2))
      "ports" (list (dict "name" (print "webhook-" $replica) "containerPort" $port))) }}
{{- end }}
{{- include "berth.budget" $component }}
{{- if not $webhook.existingSecret }}
{{- include "berth.secretsPolicy" (dict "root" . "component" "admission-webhook" "secrets" (list "berth-webhook-tls")) }}
{{- end }}
---
apiVersion: v1
kind: Service
{{ include "berth.metadata" $component }}
spec:
  selector: {{- include "berth.selector" $component | nindent 4 }}
  ports:
    {{- range $replica, $port := $ports }}
    - {name: webhook-{{ $replica }}, port: {{ $port }}, targetPort: webhook-{{ $replica }}}
    {{- end }}
{{- /* AKS otherwise takes over namespaceSelector, and every later server-side apply fails on the conflict. */}}
{{- $annotations := merge (dict) ($webhook.annotations | default dict) (dict "admissions.enforcer/disabled" "true") }}
{{- $configuration := dict "root" . "component" "admission-webhook" "name" "berth" "clusterScoped" true "annotations" $annotations }}
{{- $off := list }}
{{- range list "disabled" "false" "no" "off" }}
  {{- $off = concat $off (list . (title .) (upper .)) }}
{{- end }}
{{- $selector := deepCopy ($webhook.namespaceSelector | default dict) }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list)
      (dict "key" "berth.storage/scheduling" "operator" "NotIn" "values" $off)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "berth.metadata" $configuration }}
webhooks:
  {{- range $replica, $port := $ports }}
  - name: scheduler{{ if ne $replica "1" }}-{{ $replica }}{{ end }}.berth.storage
    {{- include "berth.webhook" (dict "root" $ "port" $port "path" "/mutate" "selector" $selector) | nindent 4 }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    matchConditions:
      - name: has-storage
        expression: >-
          has(object.spec.volumes) &&
          object.spec.volumes.exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral) || has(v.csi))
      {{- if ne $replica "1" }}
      - {name: still-unassigned, expression: "object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']"}
      {{- end }}
    reinvocationPolicy: IfNeeded
    sideEffects: None
  {{- end }}
  {{- if include "berth.provisions" . }}
  {{- range $replica, $port := $ports }}
  - name: contents-{{ $replica }}.berth.storage
    {{- include "berth.webhook" (dict "root" $ "port" $port "path" "/contents") | nindent 4 }}
    rules:
      - {operations: [CREATE], apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], resources: [volumesnapshotcontents]}
    matchConditions:
      - name: could-go-unseen
        expression: >-
          object.spec.driver in ['local.berth.storage', 'rbd.berth.storage'] && has(object.spec.source.snapshotHandle) &&
          !('snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection' in object.metadata.?finalizers.orValue([]))
    sideEffects: None
  {{- end }}
  {{- end }}
{{- if include "berth.seats" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "berth.metadata" $configuration }}
webhooks:
  {{- range $replica, $port := $ports }}
  {{- $common := include "berth.webhook" (dict "root" $ "port" $port "path" "/validate") }}
  - name: bindings-{{ $replica }}.berth.storage
    {{- $common | nindent 4 }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings]}
    sideEffects: NoneOnDryRun
  - name: claims-{{ $replica }}.berth.storage
    {{- $common | nindent 4 }}
    rules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims]}
    matchConditions:
      - name: gets-a-node
        expression: >-
          object.metadata.?annotations[?'volume.kubernetes.io/selected-node'].hasValue() &&
          !oldObject.metadata.?annotations[?'volume.kubernetes.io/selected-node'].hasValue()
    sideEffects: NoneOnDryRun
  {{- end }}
{{- end }}
{{- end }}
