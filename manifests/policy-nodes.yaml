# Narrows the scheduler's right to patch nodes. It applies to nobody else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nccl-canary-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    # In any namespace, so that an overlay which moves the install cannot escape the policy.
    - name: the-scheduler
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:nccl-canary-scheduler$')
  variables:
    # The first two are settings.
    - name: pools
      expression: "[]"
    - name: startupTaint
      expression: '""'
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    # Sharing a GPU adds to its product's name, and the node stays in its pool.
    - name: inPool
      expression: >-
        variables.pools.exists(pool, pool.all(key, key in variables.oldLabels &&
        (variables.oldLabels[key] == pool[key] || key == 'nvidia.com/gpu.product' &&
        (variables.oldLabels[key] == pool[key] + '-SHARED' ||
        variables.oldLabels[key].startsWith(pool[key] + '-MIG-')))))
    - name: taints
      expression: object.spec.?taints.orValue([])
    - name: oldTaints
      expression: oldObject.spec.?taints.orValue([])
    - name: added
      expression: variables.taints.filter(taint, !(taint in variables.oldTaints))
    - name: removed
      expression: variables.oldTaints.filter(taint, !(taint in variables.taints))
    # Each as [before, after] and the other way round, so that a removal counts as a change.
    - name: labelsAndAnnotations
      expression: >-
        [[variables.oldLabels, object.metadata.?labels.orValue({})],
        [object.metadata.?labels.orValue({}), variables.oldLabels],
        [oldObject.metadata.?annotations.orValue({}), object.metadata.?annotations.orValue({})],
        [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]]
    - name: specs
      expression: >-
        [[dyn(oldObject.spec), dyn(object.spec)], [dyn(object.spec), dyn(oldObject.spec)]]
  validations:
    - expression: variables.inPool
      reason: Forbidden
      message: >-
        The scheduler may change only the nodes of its pools. After changing `pools`,
        apply `canary manifests` again.
    - expression: >-
        variables.labelsAndAnnotations.all(pair, pair[0] == pair[1] || pair[0].all(key,
        key.startsWith('nccl-canary/') || key in pair[1] && pair[1][key] == pair[0][key]))
      reason: Forbidden
      message: The scheduler may change only labels and annotations that begin with nccl-canary/.
    - expression: >-
        (variables.added + variables.removed).all(taint,
        taint.key.startsWith('nccl-canary/') || taint.key == variables.startupTaint)
      reason: Forbidden
      message: >-
        The scheduler may change only taints that begin with nccl-canary/, and the start-up taint.
    - expression: variables.added.all(taint, taint.effect != 'NoExecute')
      reason: Forbidden
      message: The scheduler may add no NoExecute taint, which would evict tenants.
    # An owner that does not exist would make the garbage collector delete the node.
    - expression: >-
        variables.specs.all(pair, pair[0].all(key, key in ['taints', 'unschedulable'] ||
        key in pair[1] && pair[1][key] == pair[0][key])) &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      reason: Forbidden
      message: The scheduler may change nothing else of a node but its cordon.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nccl-canary-nodes
spec:
  policyName: nccl-canary-nodes
  validationActions: [Deny]
