# Narrows the right to patch nodes, for the scheduler and for the CronJob that lifts overdue holds.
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
        request.userInfo.username.matches(
        '^system:serviceaccount:[^:]+:nccl-canary-(scheduler|release)$')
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
    # A hold may be given back even on a node that has left its pool.
    - name: onlyReleases
      expression: >-
        size(variables.added) == 0 && size(variables.removed) > 0 &&
        variables.removed.all(taint, taint.key == 'nccl-canary/turn') &&
        variables.labelsAndAnnotations.all(pair, pair[0] == pair[1]) &&
        object.spec.?unschedulable == oldObject.spec.?unschedulable
  validations:
    - expression: >-
        variables.onlyReleases || !request.userInfo.username.endsWith(':nccl-canary-release')
      reason: Forbidden
      message: This account may only lift the taint nccl-canary/turn.
    - expression: variables.inPool || variables.onlyReleases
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
        taint.key in ['nccl-canary/fault', 'nccl-canary/quarantine', 'nccl-canary/turn'] ||
        taint.key == variables.startupTaint)
      reason: Forbidden
      message: >-
        The scheduler may change only taints of its own: fault, quarantine, turn and start-up.
    - expression: >-
        variables.added.all(taint, taint.key != 'nccl-canary/turn' ||
        taint.?value.orValue('').matches('^[0-9]{10}$'))
      reason: Forbidden
      message: The taint nccl-canary/turn must have its deadline as its value, in Unix seconds.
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
