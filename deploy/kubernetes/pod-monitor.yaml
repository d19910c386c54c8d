apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fraudstream
spec:
  # The label's value becomes `job`, which the alert rules look for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [fraudstream, fraudstream-feedback]}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
