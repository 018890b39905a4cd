# The exporter's page names tenants' pods, so only Prometheus's namespace may read it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nccl-canary-dcgm-scrape
spec:
  podSelector:
    matchLabels: {app: nvidia-dcgm-exporter}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: 9400, protocol: TCP}
