# Capacity, history and dashboards. Places nothing, and changes no workload or volume.
mode: observe-only
monitoring:
  dashboards:
    enabled: true
