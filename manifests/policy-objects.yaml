# RBAC cannot narrow `create` by name or by content. Without this policy, whoever launches probes
# could have a token issued into a run's Secret, or divert traffic with a Service's externalIPs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nccl-canary-objects
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [secrets, services, configmaps]
      - apiGroups: [resource.nvidia.com]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [computedomains]
  matchConditions:
    # The scheduler and operators. Administrators and controllers may also update.
    - name: may-only-create
      expression: "!authorizer.requestResource.check('update').allowed()"
  variables:
    - name: kind
      expression: request.kind.kind
    - name: item
      expression: dyn(object)
  validations:
    - expression: >-
        object.metadata.name.startsWith('probe-') ||
        variables.kind == 'ConfigMap' && object.metadata.name == 'nccl-canary-store'
      reason: Forbidden
      message: The name of a run's object must begin with probe-.
    - expression: variables.kind != 'Secret' || variables.item.type == 'Opaque'
      reason: Forbidden
      message: A run's Secret must have the type Opaque.
    - expression: >-
        variables.kind != 'Service' || variables.item.spec.?clusterIP.orValue('') == 'None' &&
        size(variables.item.spec.?externalIPs.orValue([])) == 0
      reason: Forbidden
      message: A run's Service must be headless, with no externalIPs.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nccl-canary-objects
spec:
  policyName: nccl-canary-objects
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: gpu-observability}
