{{- if include "berth.provisions" . }}
{{- $component := dict "root" . "component" "node-agent" "clusterScoped" true }}
# Holds each agent to the node that its token names, and to the agent's part of each object.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "berth.metadata" $component }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [berth.storage]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources:
          [nodestorages, nodestorages/status, localvolumes, localvolumes/status, networkvolumes, networkvolumes/status]
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [leases]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:berth-node-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - {name: kind, expression: request.kind.kind}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: sameAnnotationsAndOwners
      expression: >-
        variables.new.metadata.?annotations == variables.old.metadata.?annotations &&
        variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences
    - {name: labels, expression: "variables.new.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "variables.old.metadata.?labels.orValue({})"}
    - {name: nodeLabel, expression: "variables.labels[?'berth.storage/node'].orValue('')"}
    - {name: grants, expression: "variables.new.?status.?access.?grants.orValue([])"}
    - {name: oldGrants, expression: "variables.old.?status.?access.?grants.orValue([])"}
    - {name: fences, expression: "variables.new.?status.?access.?fences.orValue([])"}
    - {name: oldFences, expression: "variables.old.?status.?access.?fences.orValue([])"}
    # An agent turns a mapping that another boot recorded under its node's grant into a fence.
    - name: priorFences
      expression: >-
        variables.fences.filter(fence, !(fence.node == variables.node && fence.state == 'Intended' &&
          variables.oldGrants.exists(grant, grant.node == fence.node && grant.attachment == fence.attachment &&
            has(grant.mapping) && grant.mapping.client == fence.client)))
  validations:
    - message: an agent's token must name its node
      reason: Forbidden
      expression: variables.node != ''

    - message: an agent may write only its own NodeStorage
      reason: Forbidden
      expression: variables.kind != 'NodeStorage' || variables.new.metadata.name == variables.node
    - message: an agent may not set a NodeStorage's spec
      reason: Forbidden
      expression: >-
        variables.kind != 'NodeStorage' || (request.operation == 'UPDATE' ? variables.new.spec == variables.old.spec :
          !variables.new.spec.?cordon.orValue(false) && !variables.new.spec.?evacuate.orValue(false) &&
          size(variables.new.spec.?pools.orValue({})) == 0)

    - message: an agent may write only its own node's LocalVolumes
      reason: Forbidden
      expression: variables.kind != 'LocalVolume' || variables.old.spec.node == variables.node
    - message: an agent may change only a LocalVolume's status and its own finalizer
      reason: Forbidden
      expression: >-
        variables.kind != 'LocalVolume' || (
          variables.new.spec == variables.old.spec &&
          variables.labels == variables.oldLabels && variables.sameAnnotationsAndOwners &&
          variables.new.metadata.?finalizers.orValue([]).filter(name, name != 'berth.storage/node-agent') ==
          variables.old.metadata.?finalizers.orValue([]).filter(name, name != 'berth.storage/node-agent'))

    - message: an agent may write only NetworkVolumes that have a grant or a fence for its node
      reason: Forbidden
      expression: >-
        variables.kind != 'NetworkVolume' || variables.new.?status == variables.old.?status ||
        (variables.oldGrants + variables.oldFences).exists(entry, entry.node == variables.node)
    - message: an agent may change only the mapping and error of its own grant
      reason: Forbidden
      expression: >-
        variables.kind != 'NetworkVolume' || (
          variables.grants.map(grant, grant.node == variables.node ? [grant.attachment, grant.mode] : [grant]) ==
          variables.oldGrants.map(grant, grant.node == variables.node ? [grant.attachment, grant.mode] : [grant]))
    - message: an agent may change a fence only to report its own client gone
      reason: Forbidden
      expression: >-
        variables.kind != 'NetworkVolume' || (
          variables.priorFences.map(fence, fence.node == variables.node ? [fence.attachment, fence.client, fence.state] : [fence]) ==
          variables.oldFences.map(fence, fence.node == variables.node ? [fence.attachment, fence.client, fence.state] : [fence]))
    - message: an agent may not change the state of an image, except to mark it used
      reason: Forbidden
      expression: >-
        variables.kind != 'NetworkVolume' || (
          variables.new.spec == variables.old.spec &&
          ['phase', 'bytes', 'size', 'conditions'].all(key, variables.new.?status[?key] == variables.old.?status[?key]) &&
          variables.new.?status.?access.?error == variables.old.?status.?access.?error &&
          (variables.new.?status.?used.orValue(false) || !variables.old.?status.?used.orValue(false)))

    # A name that is too long is cut, and ends with a dash and 16 digits of a hash, which CEL cannot compute.
    - message: an agent may write only its own Lease
      reason: Forbidden
      expression: >-
        variables.kind != 'Lease' || (
          variables.new.spec.?holderIdentity.orValue('') == variables.node &&
          (variables.new.metadata.name == 'node-agent.' + variables.node || (
            size('node-agent.' + variables.node) > 253 &&
            variables.new.metadata.name.matches('^node-agent[.].+-[0-9a-f]{16}$') &&
            ('node-agent.' + variables.node).startsWith(
              variables.new.metadata.name.substring(0, size(variables.new.metadata.name) - 17)) &&
            (request.operation == 'CREATE' || variables.old.spec.holderIdentity == variables.node))))

    - message: an agent may write only its own Node
      reason: Forbidden
      expression: variables.kind != 'Node' || variables.new.metadata.name == variables.node
    - message: an agent may change a Node only by setting the label berth.storage/node to its name
      reason: Forbidden
      expression: >-
        variables.kind != 'Node' || (
          variables.new.?spec == variables.old.?spec && variables.sameAnnotationsAndOwners &&
          variables.new.metadata.?finalizers == variables.old.metadata.?finalizers &&
          [variables.labels, variables.oldLabels].all(labels, labels.all(key,
            key == 'berth.storage/node' || variables.labels[?key] == variables.oldLabels[?key])) &&
          (size(variables.node) <= 63 ? variables.nodeLabel == variables.node :
            variables.nodeLabel.matches('^.+-[0-9a-f]{16}$') &&
            variables.node.startsWith(variables.nodeLabel.substring(0, size(variables.nodeLabel) - 17))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "berth.metadata" $component }}
spec:
  policyName: berth-node-agent
  validationActions: [Deny]
{{- end }}
