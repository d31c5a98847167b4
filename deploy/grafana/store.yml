apiVersion: 1
datasources:
  - name: fleetdrill
    uid: fleetdrill
    type: grafana-postgresql-datasource
    url: timescaledb:5432
    user: reader
    isDefault: true
    secureJsonData:
      password: $__file{/run/secrets/reader_password}
    jsonData:
      database: fleetdrill
      sslmode: disable
      postgresVersion: 1500
      timescaledb: true
