# It holds in every namespace that has opted in, so it names our repositories and no others.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: nccl-canary-signatures
spec:
  images:
    - glob: YOUR REPOSITORY
  authorities:
    - key:
        data: YOUR PUBLIC KEY
