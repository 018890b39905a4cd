# The scheduler's alert rules. They need the Prometheus Operator; docs/how-to/monitoring.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rules.yaml
