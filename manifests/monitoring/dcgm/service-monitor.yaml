apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nccl-canary-dcgm
spec:
  selector:
    matchLabels: {app: nvidia-dcgm-exporter}
  endpoints:
    - port: gpu-metrics
      path: /metrics
      interval: 30s
      # A series' `pod` is then the tenant that holds the card, not the exporter.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
