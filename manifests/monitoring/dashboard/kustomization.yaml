# For Grafana's sidecar, which loads ConfigMaps with this label. Or import dashboard.json itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: monitoring
configMapGenerator:
  - name: nccl-canary-dashboard
    files: [nccl-canary.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
