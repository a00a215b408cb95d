- panels:
    Gateways in charge: {value: 1}
    Pods waiting for room: {value: 1}
    Ranked nodes: {value: 6}
    Rankings stale for: {value: 0}
    Time to filter: {median: 0.00001..2.5, 99th percentile: 0.00001..2.5}
    Calls: {including: {filter offered: 0.0001..1}}
    Waits for open offers: {Mean: 0..30, Longest: 0..30}
    Filter outcomes: {including: {offered: 3..30, refused: 1..30}}
    Refusals by reason: {no-pool: 1..30, no-room: 1..30}
    Latest refusals:
      unordered:
        - {Namespace: default, Pod: late, Times: 1..30, Reason: no-room, Nodes: 3, Class: lvm, Needed: 20Gi, Free: 4Gi, Held: 0}
        - {Pod: late, Reason: no-pool, Nodes: 3}
    Offers and holds: {offers: 0, holds: 1}
    Held space: {held: 2Gi}
    Time without an answer: {rankings: 0, ceph: 1..600, linstor: 0, openebs: 0, topolvm: 0, csi-storage-capacity: 0}
    Stale pools: {stale: 1}

- choose: {namespace: default, pod: " late "}
  panels:
    Latest refusals: [{Pod: late}, {Pod: late}]

- choose: {pod: "late' OR 'a' = 'a"}
  panels:
    Latest refusals: []
