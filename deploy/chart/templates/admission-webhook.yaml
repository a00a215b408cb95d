{{- define "berth.admission-webhook.clusterRules" }}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- if not .Values.webhook.existingSecret }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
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

{{- if include "berth.admits" . }}
{{- $webhook := .Values.webhook }}
{{- $component := dict "root" . "component" "admission-webhook" }}
{{- $args := list "--listen=0.0.0.0:8443" (print "--scheduler-name=" .Values.scheduler.name)
      (print "--scheduler-lease=" (include "berth.schedulerLease" .)) }}
{{- $secrets := dict }}
{{- with $webhook.existingSecret }}
  {{- $secrets = dict "tls" . }}
  {{- $args = concat $args (list "--tls-cert-file=/etc/berth-secrets/tls/tls.crt" "--tls-key-file=/etc/berth-secrets/tls/tls.key") }}
{{- end }}
{{- include "berth.service" (dict "root" . "component" "admission-webhook" "values" $webhook "args" $args "secrets" $secrets
      "ports" (list (dict "name" "webhook" "containerPort" 8443))) }}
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
    - {name: webhook, port: 443, targetPort: webhook}
{{- /* AKS otherwise takes over namespaceSelector, and every later server-side apply fails on the conflict. */}}
{{- $annotations := merge (dict) ($webhook.annotations | default dict) (dict "admissions.enforcer/disabled" "true") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "berth.metadata" (dict "root" . "component" "admission-webhook" "name" "berth" "clusterScoped" true
     "annotations" $annotations) }}
webhooks:
  - name: scheduler.berth.storage
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: berth-admission-webhook, path: /mutate}
      {{- /* Otherwise the field is the webhook's to write, and must be absent here. */}}
      {{- with $webhook.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      {{- $selector := $webhook.namespaceSelector | default dict }}
      {{- with $selector.matchLabels }}
      matchLabels: {{- toYaml . | nindent 8 }}
      {{- end }}
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list .Release.Namespace "kube-system" | uniq | toJson }}
        {{- with $selector.matchExpressions }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    matchConditions:
      - name: has-storage
        expression: >-
          has(object.spec.volumes) &&
          object.spec.volumes.exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral) || has(v.csi))
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
