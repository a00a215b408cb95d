apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodestorages.berth.storage
spec:
  group: berth.storage
  names:
    categories:
    - berth
    kind: NodeStorage
    plural: nodestorages
    singular: nodestorage
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.cordon
      name: Cordon
      type: boolean
    - jsonPath: .status.summary.pools
      name: Pools
      type: string
    - jsonPath: .status.summary.volumes
      name: Volumes
      type: integer
    - jsonPath: .status.summary.promised
      name: Promised
      type: string
    - jsonPath: .status.summary.free
      name: Free
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The storage pools of the node of the same name.
        properties:
          spec:
            description: The admin's policy for the pools of this node, whichever driver they belong to.
            properties:
              abandonedPools:
                description: >-
                  The ids of directory pools whose disks will not return. A new pool may then be
                  made in the place of each.
                items:
                  type: string
                type: array
              cordon:
                description: Closes every pool of the node to new volumes.
                type: boolean
              evacuate:
                description: Also moves every volume of Berth's local driver to other nodes.
                type: boolean
              pools:
                additionalProperties:
                  properties:
                    cordon:
                      description: >-
                        Closes the pool to new volumes. On a volume group it also closes the group's
                        thin pools.
                      type: boolean
                    evacuate:
                      description: Also moves every volume of Berth's local driver to other pools.
                      type: boolean
                    overcommit:
                      description: "For a thin pool: how many times its size it may promise, such as 2.5."
                      x-kubernetes-preserve-unknown-fields: true
                    reserve:
                      description: "Free space to keep back from new volumes: a size such as 20Gi, or a share of the pool such as 10%."
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                description: Policy by pool name. A thin pool is `group/pool`.
                type: object
            type: object
          status:
            description: What the node's agent found. Absent on a node that runs none.
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              pools:
                default: []
                items:
                  properties:
                    freeBytes:
                      description: "What can still be promised: net of every listed volume, before the admin's reserve."
                      format: int64
                      type: integer
                    granularityBytes:
                      description: Volumes take a multiple of this.
                      format: int64
                      type: integer
                    health:
                      description: One of healthy, missing-disk, read-only and unavailable.
                      type: string
                    id:
                      description: The UUID stored in the pool. Absent if the pool cannot be found.
                      nullable: true
                      type: string
                    kind:
                      description: One of directory, thick and thin.
                      type: string
                    layout:
                      description: "For a directory pool: what its new volumes are. Absent means directory."
                      enum:
                      - image
                      - directory
                      - null
                      nullable: true
                      type: string
                    location:
                      description: Where the pool is on the node.
                      type: string
                    message:
                      description: Why the pool is not healthy.
                      nullable: true
                      type: string
                    name:
                      type: string
                    physicalBytes:
                      description: A thin pool's size before overcommit.
                      format: int64
                      nullable: true
                      type: integer
                    reserveBytes:
                      description: The reserve that the agent's configuration gives. One in the spec takes its place.
                      format: int64
                      nullable: true
                      type: integer
                    shared:
                      description: Space that other pools of this node draw on too.
                      nullable: true
                      properties:
                        freeBytes:
                          format: int64
                          type: integer
                        id:
                          type: string
                      required:
                      - freeBytes
                      - id
                      type: object
                    sizeBytes:
                      format: int64
                      type: integer
                    sizeEnforced:
                      description: Whether a writer is stopped at its volume's size.
                      type: boolean
                    volumeLimit:
                      description: The cap on logical volumes in the pool's group, if it has one.
                      nullable: true
                      properties:
                        max:
                          format: int64
                          type: integer
                        used:
                          format: int64
                          type: integer
                      required:
                      - max
                      - used
                      type: object
                    volumes:
                      default: []
                      items:
                        properties:
                          bytes:
                            format: int64
                            type: integer
                          missing:
                            description: The bytes are promised, but the volume's data is not there.
                            type: boolean
                          name:
                            type: string
                          unmade:
                            description: The bytes are promised, and the volume is yet to be made or filled.
                            type: boolean
                        required:
                        - bytes
                        - name
                        type: object
                      type: array
                    warning:
                      description: Present while writes to the pool's volumes are about to fail, or failing.
                      nullable: true
                      type: string
                    writtenBytes:
                      description: How much of a thin pool's physical size is written, to a whole percent.
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - freeBytes
                  - granularityBytes
                  - health
                  - kind
                  - location
                  - name
                  - sizeBytes
                  - sizeEnforced
                  type: object
                type: array
              summary:
                default:
                  free: ""
                  pools: ""
                  promised: ""
                  volumes: 0
                description: Rounded totals, for people to read.
                properties:
                  free:
                    type: string
                  pools:
                    description: Healthy pools out of all, such as 2/3.
                    type: string
                  promised:
                    type: string
                  volumes:
                    format: int64
                    type: integer
                required:
                - free
                - pools
                - promised
                - volumes
                type: object
            type: object
        required:
        - spec
        title: NodeStorage
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localvolumes.berth.storage
spec:
  group: berth.storage
  names:
    categories:
    - berth
    kind: LocalVolume
    plural: localvolumes
    singular: localvolume
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .status.poolName
      name: Pool
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .spec.intent
      name: Intent
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.claim.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.claim.name
      name: Claim
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The intent to have a volume on a node, named as its PersistentVolume's handle.
          Deleting it erases no data.
        properties:
          spec:
            properties:
              bytes:
                format: int64
                minimum: 1.0
                type: integer
              claim:
                description: The claim that the volume was made for.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                required:
                - name
                - namespace
                - uid
                type: object
              intent:
                description: "Create: make the volume. Keep: it has been handed to a user, and is never made again. Erase: destroy its data."
                enum:
                - Create
                - Keep
                - Erase
                type: string
                x-kubernetes-validations:
                - message: "the intent only moves forward: Create, Keep, Erase"
                  rule: self == oldSelf || oldSelf == 'Create' || self == 'Erase'
              layout:
                description: For a new volume in a directory pool, in place of the pool's own.
                enum:
                - image
                - directory
                - null
                nullable: true
                type: string
              node:
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a volume cannot move
                  rule: self == oldSelf
              poolId:
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a volume cannot move
                  rule: self == oldSelf
              snapshot:
                description: What is known of a local snapshot. It goes with the snapshot to another node.
                nullable: true
                properties:
                  bytes:
                    description: That volume's size.
                    format: int64
                    type: integer
                  class:
                    description: >-
                      That volume's StorageClass, to whose pools the snapshot keeps if it cannot lie
                      beside it.
                    nullable: true
                    type: string
                  content:
                    description: The VolumeSnapshotContent that asked for it. Others may have its handle since.
                    nullable: true
                    type: string
                  of:
                    description: >-
                      The volume that it is of, which may be gone. Empty for a snapshot that was
                      found on a disk.
                    type: string
                  takenAt:
                    description: When it was first whole, in nanoseconds since 1970. It holds no later write.
                    format: int64
                    nullable: true
                    type: integer
                required:
                - bytes
                - of
                type: object
              source:
                description: It begins as a copy of this, and is Pending until it is whole.
                nullable: true
                properties:
                  block:
                    description: Pods get the data as a raw device.
                    type: boolean
                  filesystem:
                    description: The filesystem to make, should the source be a directory and the copy a device.
                    nullable: true
                    type: string
                  volume:
                    description: A LocalVolume on any node, which may be a snapshot.
                    type: string
                required:
                - volume
                type: object
              together:
                description: >-
                  The volumes that are reserved or refused as one, this one among them. Empty if
                  it stands alone.
                items:
                  type: string
                type: array
              transfer:
                description: Its part in a move, or in the making of a copy.
                nullable: true
                properties:
                  block:
                    description: Pods get the volume as a raw device.
                    type: boolean
                  origin:
                    description: "Of an import: the name of another driver's logical volume, or the path of its directory."
                    nullable: true
                    type: string
                  peer:
                    description: The one agent that data may go to or come from. Nothing is copied without it.
                    nullable: true
                    properties:
                      address:
                        description: Where a receiver listens.
                        nullable: true
                        type: string
                      certificate:
                        description: As PEM. An agent makes a new one each time it starts.
                        type: string
                      volume:
                        type: string
                    required:
                    - certificate
                    - volume
                    type: object
                  role:
                    description: "Send, Receive and Import belong to moves. Lend: send the data of one instant, and stay in use. Fill: take that data."
                    enum:
                    - Send
                    - Receive
                    - Import
                    - Lend
                    - Fill
                    type: string
                  stage:
                    default: Live
                    description: "Of the sender. Live: copy in passes. Sealed: also refuse new mounts. Final: once nothing is mounted, copy the rest."
                    enum:
                    - Live
                    - Sealed
                    - Final
                    type: string
                  volumeMove:
                    description: The UID of the VolumeMove, or of the LocalVolume that is being filled.
                    type: string
                required:
                - role
                - volumeMove
                type: object
            required:
            - bytes
            - intent
            - node
            - poolId
            type: object
          status:
            nullable: true
            properties:
              bytes:
                description: What the volume takes from its pool.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              copied:
                description: >-
                  It has all of its source's data. An agent of a release that makes no copies
                  never says so.
                type: boolean
              layout:
                description: >-
                  For a volume in a directory pool. It stays as it was made, whatever the pool's
                  layout becomes.
                enum:
                - image
                - directory
                - null
                nullable: true
                type: string
              phase:
                description: >-
                  Refused and Erased are final. A Lost volume becomes Ready again if its data
                  returns.
                enum:
                - Pending
                - Ready
                - Refused
                - Lost
                - Erased
                type: string
              poolName:
                nullable: true
                type: string
              sealed:
                description: No pod can mount it, because it is moving or is an unfinished copy.
                type: boolean
              size:
                description: The same, rounded for people to read.
                nullable: true
                type: string
              transfer:
                nullable: true
                properties:
                  own:
                    description: How the other agent is to know this one.
                    properties:
                      address:
                        description: Where a receiver listens.
                        nullable: true
                        type: string
                      certificate:
                        description: As PEM. An agent makes a new one each time it starts.
                        type: string
                      volume:
                        type: string
                    required:
                    - certificate
                    - volume
                    type: object
                  progress:
                    default:
                      bytesPerSecond: 0
                      converged: false
                      doneBytes: 0
                      failures: 0
                      passes: 0
                      sentBytes: 0
                      totalBytes: 0
                      verified: false
                    properties:
                      bytesPerSecond:
                        default: 0
                        format: int64
                        type: integer
                      converged:
                        default: false
                        description: Further passes would not shorten the last one.
                        type: boolean
                      delay:
                        description: Why nothing is being copied.
                        nullable: true
                        type: string
                      doneBytes:
                        default: 0
                        description: How much of the present pass has been gone through.
                        format: int64
                        type: integer
                      failures:
                        default: 0
                        description: Passes in a row that began and broke off.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      finalPassMillis:
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      gaveUp:
                        description: The source of a copy has stopped trying.
                        type: boolean
                      passes:
                        default: 0
                        description: Those that are complete.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      sentBytes:
                        default: 0
                        description: In all passes.
                        format: int64
                        type: integer
                      totalBytes:
                        default: 0
                        format: int64
                        type: integer
                      verified:
                        default: false
                        description: >-
                          The source is sealed and unused, and the copy on the target's disk has been
                          found equal to it.
                        type: boolean
                    type: object
                  volumeMove:
                    type: string
                required:
                - own
                - volumeMove
                type: object
            required:
            - phase
            type: object
        required:
        - spec
        title: LocalVolume
        type: object
    selectableFields:
    - jsonPath: .spec.node
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkvolumes.berth.storage
spec:
  group: berth.storage
  names:
    categories:
    - berth
    kind: NetworkVolume
    plural: networkvolumes
    singular: networkvolume
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.claim.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.claim.name
      name: Claim
      type: string
    - jsonPath: .spec.pool
      name: Pool
      priority: 1
      type: string
    - jsonPath: .status.size
      name: Size
      priority: 1
      type: string
    - jsonPath: .status.summary.node
      name: Node
      type: string
    - jsonPath: .status.summary.mode
      name: Mode
      type: string
    - jsonPath: .status.summary.device
      name: Device
      type: string
    - jsonPath: .status.summary.state
      name: State
      type: string
    - jsonPath: .status.summary.fenced
      name: Fenced
      type: string
    - jsonPath: .status.summary.error
      name: Error
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The intent to have an RBD image of the same name, with the nodes that may use
          it and the clients shut out.
        properties:
          spec:
            properties:
              bytes:
                format: int64
                minimum: 1.0
                type: integer
              claim:
                description: The claim that the volume was made for.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                required:
                - name
                - namespace
                - uid
                type: object
              intent:
                description: "Create: make the volume. Keep: it has been handed to a user, and is never made again. Erase: destroy its data."
                enum:
                - Create
                - Keep
                - Erase
                type: string
                x-kubernetes-validations:
                - message: "the intent only moves forward: Create, Keep, Erase"
                  rule: self == oldSelf || oldSelf == 'Create' || self == 'Erase'
              pool:
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a volume cannot move
                  rule: self == oldSelf
              source:
                description: It begins as a copy of this.
                nullable: true
                properties:
                  image:
                    type: string
                  pool:
                    type: string
                  snapshot:
                    description: Without it, the image as it is.
                    nullable: true
                    type: string
                required:
                - image
                - pool
                type: object
            required:
            - bytes
            - intent
            - pool
            type: object
          status:
            nullable: true
            properties:
              access:
                default:
                  fences: []
                  grants: []
                properties:
                  error:
                    description: Why Ceph did not carry out the last change to a fence.
                    nullable: true
                    type: string
                  fences:
                    default: []
                    items:
                      description: A client that lost its grant without a confirmed unmap.
                      properties:
                        attachment:
                          description: The VolumeAttachment behind a grant. Its UID tells two grants to one node apart.
                          properties:
                            name:
                              type: string
                            uid:
                              type: string
                          required:
                          - name
                          - uid
                          type: object
                        boot:
                          description: >-
                            One run of a machine's kernel. A node's name does not tell this, since it can
                            pass to another machine.
                          properties:
                            id:
                              type: string
                            machine:
                              type: string
                          required:
                          - id
                          - machine
                          type: object
                        clean:
                          default: false
                          description: >-
                            The client's machine has reported that the client no longer exists, so the
                            fence can be lifted.
                          type: boolean
                        client:
                          type: string
                        node:
                          type: string
                        removingEntry:
                          description: >-
                            Ceph already had an entry for the client that ends at this time, and one broker
                            is removing it to make a lasting one.
                          format: date-time
                          nullable: true
                          type: string
                        replaced:
                          default: false
                          description: >-
                            Another machine has reported under the node's name. The fence stands, but does
                            not keep that machine out.
                          type: boolean
                        state:
                          description: "Intended: the client may still write. Blocklisted: Ceph refuses it."
                          enum:
                          - Intended
                          - Blocklisted
                          type: string
                      required:
                      - attachment
                      - boot
                      - client
                      - node
                      - state
                      type: object
                    type: array
                  grants:
                    default: []
                    items:
                      description: A node's right to map the volume.
                      properties:
                        attachment:
                          description: The VolumeAttachment behind a grant. Its UID tells two grants to one node apart.
                          properties:
                            name:
                              type: string
                            uid:
                              type: string
                          required:
                          - name
                          - uid
                          type: object
                        error:
                          description: Why the node could not use the grant.
                          nullable: true
                          type: string
                        mapping:
                          nullable: true
                          properties:
                            boot:
                              description: >-
                                One run of a machine's kernel. A node's name does not tell this, since it can
                                pass to another machine.
                              properties:
                                id:
                                  type: string
                                machine:
                                  type: string
                              required:
                              - id
                              - machine
                              type: object
                            client:
                              pattern: ^[\[\]0-9a-f.:]+:[0-9]+/[1-9][0-9]*$
                              type: string
                            device:
                              type: string
                          required:
                          - boot
                          - client
                          - device
                          type: object
                        mode:
                          enum:
                          - ReadWrite
                          - ReadOnly
                          type: string
                        node:
                          type: string
                      required:
                      - attachment
                      - mode
                      - node
                      type: object
                    type: array
                type: object
              bytes:
                description: The size of the image.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              phase:
                default: Pending
                description: >-
                  Refused and Erased are final. A Lost volume becomes Ready again if its data
                  returns.
                enum:
                - Pending
                - Ready
                - Refused
                - Lost
                - Erased
                type: string
              size:
                description: The same, rounded for people to read.
                nullable: true
                type: string
              summary:
                default:
                  device: ""
                  error: ""
                  fenced: ""
                  mode: ""
                  node: ""
                  state: ""
                description: The rest of the status as kubectl shows it. Nothing is decided from it.
                properties:
                  device:
                    default: ""
                    type: string
                  error:
                    default: ""
                    type: string
                  fenced:
                    default: ""
                    type: string
                  mode:
                    default: ""
                    type: string
                  node:
                    default: ""
                    type: string
                  state:
                    default: ""
                    type: string
                type: object
              used:
                default: false
                description: Set before a pod is first given the image. From then on it is never formatted.
                type: boolean
            type: object
        required:
        - spec
        title: NetworkVolume
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: seats.berth.storage
spec:
  group: berth.storage
  names:
    categories:
    - berth
    kind: Seat
    plural: seats
    singular: seat
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.pod
      name: Pod
      type: string
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The place on a node that is kept for the successor of a pod with local data. It
          is named by that pod's UID. Deleting it gives the place up.
        properties:
          spec:
            properties:
              antiAffinity:
                description: The pod's required anti-affinity.
                items:
                  description: >-
                    Defines a set of pods (namely those matching the labelSelector relative to the
                    given namespace(s)) that this pod should be co-located (affinity) or not
                    co-located (anti-affinity) with, where co-located is defined as running on a node whose
                    value of the label with key <topologyKey> matches that of any node on which a pod
                    of the set of pods is running
                  properties:
                    labelSelector:
                      description: >-
                        A label query over a set of resources, in this case pods. If it's null, this
                        PodAffinityTerm matches with no Pods.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    matchLabelKeys:
                      description: >-
                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                        into consideration. The keys are used to lookup values from the incoming pod
                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                        select the group of existing pods which pods will be taken into consideration for
                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                        labels will be ignored. The default value is empty. The same key is forbidden to
                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                        set when labelSelector isn't set.
                      items:
                        type: string
                      type: array
                    mismatchLabelKeys:
                      description: >-
                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                        into consideration. The keys are used to lookup values from the incoming pod
                        labels, those key-value labels are merged with `labelSelector` as `key notin
                        (value)` to select the group of existing pods which pods will be taken into
                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                        incoming pod labels will be ignored. The default value is empty. The same key is
                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                        cannot be set when labelSelector isn't set.
                      items:
                        type: string
                      type: array
                    namespaceSelector:
                      description: >-
                        A label query over the set of namespaces that the term applies to. The term is
                        applied to the union of the namespaces selected by this field and the ones listed
                        in the namespaces field. null selector and null or empty namespaces list means
                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    namespaces:
                      description: >-
                        namespaces specifies a static list of namespace names that the term applies to.
                        The term is applied to the union of the namespaces listed in this field and the
                        ones selected by namespaceSelector. null or empty namespaces list and null
                        namespaceSelector means "this pod's namespace".
                      items:
                        type: string
                      type: array
                    topologyKey:
                      description: >-
                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                        the pods matching the labelSelector in the specified namespaces, where
                        co-located is defined as running on a node whose value of the label with key topologyKey
                        matches that of any node on which any of the selected pods is running. Empty
                        topologyKey is not allowed.
                      type: string
                  required:
                  - topologyKey
                  type: object
                type: array
              claims:
                description: The pod's claims, less its ephemeral ones.
                items:
                  type: string
                minItems: 1
                type: array
              cpuMillis:
                format: int64
                minimum: 0.0
                type: integer
              labels:
                additionalProperties:
                  type: string
                description: The pod's labels, which other pods' anti-affinity may name.
                type: object
              memoryBytes:
                format: int64
                minimum: 0.0
                type: integer
              namespace:
                type: string
              node:
                type: string
              owner:
                description: What would make the pod again.
                nullable: true
                properties:
                  kind:
                    description: With its API group, as in StatefulSet.apps.
                    type: string
                  name:
                    type: string
                required:
                - kind
                - name
                type: object
              pod:
                description: The name of the pod that left.
                type: string
              priority:
                description: A pod of higher priority may take the place.
                format: int32
                type: integer
              volumeMove:
                description: >-
                  The UID of a VolumeMove that is bringing the pod's volumes to the node. Such a
                  seat lasts as long as its object.
                nullable: true
                type: string
            required:
            - claims
            - cpuMillis
            - memoryBytes
            - namespace
            - node
            - pod
            - priority
            type: object
        required:
        - spec
        title: Seat
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.berth.storage
spec:
  group: berth.storage
  names:
    categories:
    - berth
    kind: VolumeMove
    plural: volumemoves
    singular: volumemove
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.source
      name: From
      type: string
    - jsonPath: .status.volumes[0].node
      name: To
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A request to move a local volume, with the other local volumes of its pods.
          Deleting it cancels a move that is not committed.
        properties:
          spec:
            properties:
              allOf:
                description: Plans an evacuation.
                nullable: true
                properties:
                  node:
                    type: string
                  pool:
                    nullable: true
                    type: string
                required:
                - node
                type: object
              claim:
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - name
                - namespace
                type: object
              class:
                description: >-
                  The class whose pools to choose from, in place of the volume's own. The claim
                  keeps the name of its class.
                nullable: true
                type: string
              dryRun:
                description: Only show the plan.
                type: boolean
              force:
                description: Also evict a pod that has no controller, and so will not come back.
                type: boolean
              import:
                description: >-
                  The volume is local-path's, TopoLVM's or OpenEBS's. Berth takes it over where
                  it lies, in a pool of the class.
                type: boolean
              leave:
                description: >-
                  The LocalVolume to get away from. Another pool of its node will do, and so will
                  a move that has happened already.
                nullable: true
                type: string
              node:
                description: >-
                  Where to. By default it is the other node with the most room on which the pods
                  can run.
                nullable: true
                type: string
              pool:
                description: The name of the pool to move to.
                nullable: true
                type: string
              volume:
                description: A PersistentVolume, which need not have a claim.
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - message: "a move cannot be changed: delete it, and make another"
              rule: self == oldSelf
            - message: give one of claim, volume and allOf
              rule: "[has(self.claim), has(self.volume), has(self.allOf)].exists_one(given, given)"
            - message: allOf needs dryRun
              rule: "!has(self.allOf) || (has(self.dryRun) && self.dryRun)"
            - message: an import needs a class, and stays on its node
              rule: "!has(self.__import__) || !self.__import__ || (has(self.class) && !has(self.allOf) && !has(self.node))"
          status:
            nullable: true
            properties:
              endedAt:
                description: MicroTime is version of Time with microsecond level precision.
                format: date-time
                nullable: true
                type: string
              message:
                default: ""
                type: string
              phase:
                default: Pending
                description: |-
                  Up to Finishing the source is the volume, and a failure leads through Returning to Failed. From Committed on the
                  target is. Planned ends a dry run, and Refused a move that never began.
                enum:
                - Pending
                - Planned
                - Refused
                - Holding
                - Copying
                - Stopping
                - Finishing
                - Committed
                - Succeeded
                - Returning
                - Failed
                type: string
              progress:
                default:
                  bytesPerSecond: 0
                  converged: false
                  doneBytes: 0
                  failures: 0
                  passes: 0
                  sentBytes: 0
                  totalBytes: 0
                  verified: false
                description: Of all the volumes together.
                properties:
                  bytesPerSecond:
                    default: 0
                    format: int64
                    type: integer
                  converged:
                    default: false
                    description: Further passes would not shorten the last one.
                    type: boolean
                  delay:
                    description: Why nothing is being copied.
                    nullable: true
                    type: string
                  doneBytes:
                    default: 0
                    description: How much of the present pass has been gone through.
                    format: int64
                    type: integer
                  failures:
                    default: 0
                    description: Passes in a row that began and broke off.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  finalPassMillis:
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  gaveUp:
                    description: The source of a copy has stopped trying.
                    type: boolean
                  passes:
                    default: 0
                    description: Those that are complete.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  sentBytes:
                    default: 0
                    description: In all passes.
                    format: int64
                    type: integer
                  totalBytes:
                    default: 0
                    format: int64
                    type: integer
                  verified:
                    default: false
                    description: >-
                      The source is sealed and unused, and the copy on the target's disk has been
                      found equal to it.
                    type: boolean
                type: object
              source:
                default: ""
                type: string
              startedAt:
                description: MicroTime is version of Time with microsecond level precision.
                format: date-time
                nullable: true
                type: string
              staying:
                description: "Of an evacuation's plan: why each of the other volumes would stay."
                items:
                  type: string
                type: array
              stoppedAt:
                description: MicroTime is version of Time with microsecond level precision.
                format: date-time
                nullable: true
                type: string
              stopping:
                description: >-
                  The UIDs of the pods that may have had the volumes mounted when those were
                  sealed.
                items:
                  type: string
                nullable: true
                type: array
              switchedAt:
                description: When pods could have the volumes again, on the target.
                format: date-time
                nullable: true
                type: string
              volumes:
                default: []
                items:
                  properties:
                    bytes:
                      format: int64
                      type: integer
                    claim:
                      description: Absent if it has none that exists.
                      nullable: true
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                        uid:
                          type: string
                      required:
                      - name
                      - namespace
                      - uid
                      type: object
                    from:
                      description: The LocalVolume on the source.
                      type: string
                    layout:
                      description: "How a directory pool keeps a volume: as an image file on a loop device, or as a subdirectory."
                      enum:
                      - image
                      - directory
                      - null
                      nullable: true
                      type: string
                    node:
                      type: string
                    origin:
                      description: "Of an import: what the other driver calls the volume on the node."
                      nullable: true
                      type: string
                    persistentVolume:
                      type: string
                    pool:
                      type: string
                    poolId:
                      type: string
                    replacement:
                      description: |-
                        From the commit until it exists: the PersistentVolume that takes the old one's place, as JSON.
                        An import keeps the old one here, from before it deletes that.
                      nullable: true
                      type: string
                    to:
                      description: The one on the target.
                      type: string
                  required:
                  - bytes
                  - from
                  - node
                  - persistentVolume
                  - pool
                  - poolId
                  - to
                  type: object
                type: array
              workloads:
                description: The controllers of the pods. No two moves that share one run at once.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: VolumeMove
        type: object
    served: true
    storage: true
    subresources:
      status: {}
