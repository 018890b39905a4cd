# A node of a pool leaves its cordon only through the return-to-service gate.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nccl-canary-uncordon
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: an-uncordon
      expression: >-
        oldObject.spec.?unschedulable.orValue(false) && !object.spec.?unschedulable.orValue(false)
  variables:
    # The first two are settings.
    - name: pools
      expression: "[]"
    - name: exempt
      expression: "[]"
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    # Sharing a GPU adds to its product's name, and the node stays in its pool.
    - name: inPool
      expression: >-
        variables.pools.exists(pool, pool.all(key, key in variables.oldLabels &&
        (variables.oldLabels[key] == pool[key] || key == 'nvidia.com/gpu.product' &&
        (variables.oldLabels[key] == pool[key] + '-SHARED' ||
        variables.oldLabels[key].startsWith(pool[key] + '-MIG-')))))
    # Kubernetes stamps each cordon's taint with its time, so a pass cannot outlive its cordon.
    - name: passed
      expression: >-
        oldObject.spec.?taints.orValue([]).exists(taint,
        taint.key == 'node.kubernetes.io/unschedulable' &&
        dyn(taint).?timeAdded.orValue('registration') ==
        object.metadata.?annotations[?'nccl-canary/passed-cordon'].orValue(''))
    - name: override
      expression: object.metadata.?annotations[?'nccl-canary/uncordon-override'].orValue('')
    # Only in the very request that uncordons, so that an old reason opens nothing.
    - name: overridden
      expression: >-
        variables.override != '' && variables.override !=
        oldObject.metadata.?annotations[?'nccl-canary/uncordon-override'].orValue('')
  validations:
    - expression: >-
        !variables.inPool || variables.passed || variables.overridden ||
        request.userInfo.username in variables.exempt
      reason: Forbidden
      messageExpression: >-
        'The node has not passed the return-to-service gate during this cordon. Run `canary gate
        node ' + object.metadata.name + ' --uncordon`. In an emergency, uncordon it in one patch
        that gives a new reason in the annotation nccl-canary/uncordon-override.'
  auditAnnotations:
    - key: override
      valueExpression: "variables.overridden ? string(variables.override) : ''"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nccl-canary-uncordon
spec:
  policyName: nccl-canary-uncordon
  validationActions: [Deny]
