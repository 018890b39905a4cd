# Lifts the holds that a dead scheduler has left. It needs neither the store nor the configuration.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nccl-canary-release
  namespace: gpu-observability
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nccl-canary-release
rules:
  # The policy nccl-canary-nodes narrows `patch` to lifting that one taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nccl-canary-release
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nccl-canary-release
subjects:
  - kind: ServiceAccount
    name: nccl-canary-release
    namespace: gpu-observability
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nccl-canary-release
  namespace: gpu-observability
spec:
  podSelector:
    matchLabels: {role: nccl-canary-release}
  policyTypes: [Egress]
  egress:
    - ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nccl-canary-release
  namespace: gpu-observability
spec:
  schedule: "*/2 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 120
  successfulJobsHistoryLimit: 0
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels: {role: nccl-canary-release}
        spec:
          restartPolicy: Never
          serviceAccountName: nccl-canary-release
          enableServiceLinks: false
          # Every node that it could run on may be held.
          tolerations:
            - {key: nccl-canary/turn, operator: Exists, effect: NoSchedule}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: release
              image: nccl-canary
              command: [canary, release, --overdue]
              resources:
                requests: {cpu: 50m, memory: 128Mi}
                limits: {cpu: "1", memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              terminationMessagePolicy: FallbackToLogsOnError
