global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts/rules.yaml]

scrape_configs:
  - job_name: berth
    file_sd_configs:
      - files: [targets/*.yml]
    relabel_configs:
      - {source_labels: [__address__], regex: "(.+):.+", target_label: component}
      - {source_labels: [component], regex: "node-[0-9]+", target_label: component, replacement: node-agent}
