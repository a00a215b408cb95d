# All that the test changes in the page's install, for debug programs on one emulated processor.

# Renewals every two seconds would take most of that processor, and still come too late.
extraEnv:
  - {name: BERTH_LEADER_LEASE_DURATION, value: 90s}
  - {name: BERTH_LEADER_RENEW_DEADLINE, value: 75s}
  - {name: BERTH_LEADER_RETRY_PERIOD, value: 15s}
scheduler:
  config:
    leaderElection: {leaseDuration: 90s, renewDeadline: 75s, retryPeriod: 15s}
  # With the default requests of both containers, the node has no room for a third pod during a rollout.
  resources:
    requests: {cpu: 50m}
gateway:
  resources:
    requests: {cpu: 50m}
# The processor is always busy, so each pod gets only the share that it requests.
agent:
  resources:
    requests: {cpu: 100m}
