# The setting install.signatures, with Kyverno. Patch in your public key.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
