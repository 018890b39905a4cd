# For the GPU Operator's dcgm-exporter and the Prometheus Operator. docs/how-to/silicon.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpu-operator
resources:
  - network-policy.yaml
  - rules.yaml
  - service-monitor.yaml
configMapGenerator:
  - name: nccl-canary-dcgm-counters
    files: [dcgm-metrics.csv=counters.csv]
    options: {disableNameSuffixHash: true}
