apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nccl-canary-scheduler
  namespace: gpu-observability
spec:
  selector:
    matchLabels: {role: nccl-canary-scheduler}
  endpoints:
    # A series' `node` is the node that was measured, and no target label may replace it.
    - {port: http, path: /metrics, interval: 60s, honorLabels: true}
