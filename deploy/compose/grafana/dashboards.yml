apiVersion: 1
providers:
  - name: berth
    folder: Berth
    type: file
    options: {path: /etc/berth/dashboards}
