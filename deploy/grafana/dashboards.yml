apiVersion: 1
providers:
  - name: fleetdrill
    type: file
    options:
      path: /dashboards
