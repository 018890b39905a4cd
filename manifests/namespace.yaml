apiVersion: v1
kind: Namespace
metadata:
  name: gpu-observability
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted
---
# Under the -10 at which Cluster Autoscaler would add a node for a pod.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: nccl-canary
value: -1000000
preemptionPolicy: Never
description: NCCL probes. They preempt nobody, and any tenant preempts them.
