apiVersion: kyverno.io/v1
kind: Policy
metadata:
  name: nccl-canary-signatures
  namespace: gpu-observability
spec:
  background: false
  rules:
    - name: signed-images
      match:
        any:
          - resources:
              kinds: [Pod]
      verifyImages:
        - imageReferences: ["*"]
          failureAction: Enforce
          mutateDigest: false
          attestors:
            - entries:
                - keys:
                    publicKeys: YOUR PUBLIC KEY
