# The setting install.signatures, with sigstore's policy-controller. Patch in your public key.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
patches:
  - target: {kind: Namespace}
    patch: |
      - {op: add, path: /metadata/labels/policy.sigstore.dev~1include, value: "true"}
