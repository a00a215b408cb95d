apiVersion: 1
datasources:
  - name: Berth history
    uid: berth-history
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: grafana
    jsonData: {database: berth, sslmode: disable, postgresVersion: 1500}
    secureJsonData: {password: playground}
  - name: Berth metrics
    uid: berth-metrics
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData: {timeInterval: 5s}
