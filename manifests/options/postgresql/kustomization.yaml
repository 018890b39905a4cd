# The setting install.databaseSecret: two replicas, with the store's URL in the key `url` of the
# Secret nccl-canary-database.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: nccl-canary-data, namespace: gpu-observability}
      $patch: delete
  - target: {kind: Deployment, name: nccl-canary-scheduler}
    patch: |
      - {op: replace, path: /spec/replicas, value: 2}
      - {op: test, path: /spec/template/spec/volumes/0/name, value: data}
      - {op: remove, path: /spec/template/spec/volumes/0}
      - {op: remove, path: /spec/template/spec/containers/0/volumeMounts/0}
      - op: replace
        path: /spec/template/spec/containers/0/env/0
        value:
          name: CANARY_DB
          valueFrom:
            secretKeyRef: {name: nccl-canary-database, key: url}
  - target: {kind: NetworkPolicy, name: nccl-canary-scheduler}
    patch: |
      - op: add
        path: /spec/egress/-
        value:
          ports:
            - {protocol: TCP, port: 5432}
