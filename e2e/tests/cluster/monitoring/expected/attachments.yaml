- panels:
    $driver:
      - {driver: disk.example.com}
      - {driver: local.berth.storage}
      - {driver: local.csi.openebs.io}
      - {driver: rbd.berth.storage}
    Attaches: [{Attaches: 3}]
    Failures: [{Failures: 1..9}]
    Fences in force: [{Fences: 1}]
    Oldest unfinished: {value: 1200..1800}
    Events: {including: {attach-requested: 5, attached: 3, detach-requested: 1, detached: 1, fenced: 1}}
    Unfinished: {including: {disk.example.com attach: 1, local.csi.openebs.io mount: 1}}
    Time to attach: {including: {rbd.berth.storage mean: 0..90, rbd.berth.storage longest: 0..90}}
    Time to detach: {rbd.berth.storage mean: 0.001..90, rbd.berth.storage longest: 0.001..90}
    Timeline:
      unordered:
        - {claim: default/v0-db-0}
        - {claim: default/v0-db-1}
        - {claim: default/queue-0}
        - {claim: shop/logs, node: own}
        - {claim: shop/orders, node: own}
        - {claim: shop/orders, node: detached}
    Attachments:
      unordered:
        - {State: attached, Namespace: default, Claim: v0-db-0, Pod: db-0, Driver: local.csi.openebs.io, Until: null}
        - {State: attached, Claim: v0-db-1}
        - {State: waiting, Claim: queue-0, Pod: queue, Attach: null}
        - {State: waiting, Claim: logs, Node: own, Failures: 1, Last error: it's busy}
        - {State: detached, Claim: orders, Volume: orders, Attach: 0..90, Detach: 0.001..90}
    Fences: [{Node: own, Namespace: shop, Claim: orders, Volume: orders, Client: "127.0.0.1:0/7", Until: null}]
    Moves:
      unordered:
        - {Event: move-started, Node: own, Claim: cache, Way: from own to pool vg on thin, Error: null}
        - {Event: move-failed, Node: own, Claim: cache, Downtime: null, Error: it was cancelled}

- choose: {driver: disk.example.com}
  panels:
    Failures: [{Failures: 1}]
    Events: {attach-requested: 1, attach-failed: 1}
    Attachments: [{Claim: logs}]
    Fences: []

- choose: {node: own, namespace: shop, claim: " orders "}
  panels:
    Timeline: [{node: own}, {node: detached}]
    Attachments: [{Claim: orders}]
    Fences: [{Claim: orders}]

- choose: {claim: "orders' OR 'a' = 'a"}
  panels:
    Timeline: []
    Attachments: []
    Fences: []
    Moves: []
