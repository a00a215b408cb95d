- choose: {node: own}
  panels:
    $driver: [{driver: local.berth.storage}, {driver: local.csi.openebs.io}]
    $node: [{node: n0}, {node: n1}, {node: n2}, {node: own}, {node: silent}, {node: thin}]
    $pool: [{pool_name: a}, {pool_name: b}, {pool_name: broken}, {pool_name: data/thin}, {pool_name: locked}]
    Size: [{Size: 546Gi}]
    Used: [{Used: 0.643}]
    Room: [{Room: 174Gi}]
    Pools: [{Pools: 11}]
    Pools 85% full: [{Pools: 5}]
    Unhealthy pools: [{Pools: 3}]
    Fleet capacity: {Size: 546Gi, Used: 351Gi, Free: 195Gi}
    Used by driver and kind:
      local.berth.storage directory: 0
      local.berth.storage thick: 0.525
      local.berth.storage thin: 0.25
      local.csi.openebs.io thick: 0.939
      local.csi.openebs.io thin: 0.96
    Pools that need attention first:
      - {Node: own, Pool: broken, Health: missing-disk, Full: null, Room: 0}
      - {Node: own, Pool: locked, Health: read-only, Full: null, Room: 0}
      - {Node: silent, Pool: it's, Health: stale, Full: null, Room: 0}
      - {Node: thin, Pool: fast, Full: 1}
      - {Node: thin, Pool: fast/fast_thinpool, Kind: thin, Full: 0.96}
      - {Node: n0, Pool: vg, Driver: local.csi.openebs.io, Cordoned: false, Full: 0.875, Size: 32Gi, Room: 4Gi}
      - {Node: n1, Full: 0.875}
      - {Node: n2, Full: 0.875}
      - {Node: own, Pool: b, Full: 0.8, Reserve: 1Gi, Room: 2Gi}
      - {Node: own, Pool: a, Full: 0.4}
      - {Node: own, Pool: data/thin, Full: 0.25}
    Used by zone: {east: 28Gi, none: 323Gi}
    Usable by zone: {east: 4Gi, none: 170Gi}
    Behind taints by zone: {east: 0, none: 0}
    Unusable by zone: {east: 0, none: 21Gi}
    Classes that fill first:
      - {Class: lvm, Outlook: filling, Days left: 12, Room: 12Gi, Growth a day: 1Gi, Days of history: 28}
      - {Class: local, Outlook: filling, Days left: 389..391, Room: 158Gi}
    Pools that fill first:
      - {Node: thin, Pool: fast/fast_thinpool, Days left: 2, Room: 4Gi, Growth a day: 2Gi}
      - {Node: n0, Pool: vg, Days left: 4}
      - {Node: own, Pool: b, Days left: 8, Room: 2Gi, Growth a day: 256Mi, Days of history: 28}
      - {Node: own, Pool: a, Days left: 40..42}
    Pools by outlook:
      - {Outlook: full, Pools: 1}
      - {Outlook: full within 7 days, Pools: 2}
      - {Outlook: full within 30 days, Pools: 1}
      - {Outlook: full later, Pools: 1}
      - {Outlook: not growing, Pools: 1}
      - {Outlook: unknown, Pools: 5}
    Thin pools:
      - {Node: thin, Full: 0.96, Overcommit cap: 2.5, May promise: 250Gi, Promised: null, Physical: 100Gi, Written: 96Gi}
      - {Node: own, Full: 0.25, Overcommit cap: 2, May promise: 200Gi, Promised: 50Gi, Physical: 100Gi, Written: null}
    Fragmented nodes: [{Node: own, Kind: thick, Pools: 2, Room: 8Gi, Largest volume: 6Gi, Fragmentation: 0.25}]
    Nodes that fit a volume:
      - {Volume: 1Gi, Nodes: 5}
      - {Volume: 10Gi, Nodes: 1}
      - {Volume: 100Gi, Nodes: 1}
      - {Volume: 500Gi, Nodes: 0}
      - {Volume: 1Ti, Nodes: 0}
    Node capacity: {Size: 240Gi, Used: 71Gi, Free: 169Gi}
    Used by pool:
      a (local.berth.storage): 0.4
      b (local.berth.storage): 0.7
      broken (local.berth.storage): 1
      data/thin (local.berth.storage): 0.25
      locked (local.berth.storage): 0
    Free by pool:
      a (local.berth.storage): 6Gi
      b (local.berth.storage): 3Gi
      broken (local.berth.storage): 0
      data/thin (local.berth.storage): 150Gi
      locked (local.berth.storage): 10Gi

- choose: {driver: local.csi.openebs.io, node: thin, pool: fast/fast_thinpool}
  panels:
    $node: [{node: n0}, {node: n1}, {node: n2}, {node: thin}]
    Size: [{Size: 296Gi}]
    Fleet capacity: {Size: 296Gi, Used: 280Gi, Free: 16Gi}
    Classes that fill first: [{Class: lvm}]
    Pools that fill first: [{Node: thin}, {Node: n0}]
    Thin pools: [{Node: thin}]
    Fragmented nodes: []
    Used by pool: {fast/fast_thinpool (local.csi.openebs.io): 0.96}

- choose: {node: silent, pool: it's}
  panels:
    Free by pool: {it's (local.berth.storage): 10Gi}
