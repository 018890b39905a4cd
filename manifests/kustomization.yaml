# The base of an install. `canary manifests` prints these same files, filled in from a
# configuration. docs/getting-started/install.md shows the overlay that does so with Kustomize.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpu-observability
resources:
  - namespace.yaml
  - policy-workloads.yaml
  - policy-objects.yaml
  - policy-nodes.yaml
  - network.yaml
  - accounts.yaml
  - people.yaml
  - scheduler.yaml
configMapGenerator:
  - name: nccl-canary-config
    literals:
      - "canary.yaml={}"
configurations:
  - namespace-fields.yaml
