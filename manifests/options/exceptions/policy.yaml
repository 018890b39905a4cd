# Pod Security has no level between `baseline` and `privileged`. So where a pool is granted an
# exception, this policy enforces `restricted` in its place, less what that pool was granted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nccl-canary-exceptions
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [jobs]
  matchConditions:
    # A pod that was admitted under earlier settings must still be able to lose its finalizers.
    - name: something-changes
      expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  variables:
    # The first two are settings, by pool: its node selector, and what it is granted.
    - name: selectors
      expression: "{}"
    - name: grants
      expression: "{}"
    - name: pod
      expression: "request.kind.kind == 'Job' ? dyn(object).spec.template : dyn(object)"
    - name: spec
      expression: variables.pod.spec
    - name: containers
      expression: >-
        variables.spec.containers + variables.spec.?initContainers.orValue([]) +
        variables.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        ([variables.spec] + variables.containers).filter(c, has(c.securityContext))
        .map(c, c.securityContext)
    - name: pool
      expression: variables.pod.?metadata.?labels[?'nccl-canary/pool'].orValue('')
    - name: granted
      expression: >-
        variables.spec.?serviceAccountName.orValue('') == 'nccl-canary' &&
        variables.pool in dyn(variables.grants) && has(variables.spec.nodeSelector) &&
        dyn(variables.selectors)[variables.pool].all(key, key in variables.spec.nodeSelector &&
        variables.spec.nodeSelector[key] == dyn(variables.selectors)[variables.pool][key]) ?
        dyn(variables.grants)[variables.pool] : dyn([])
  validations:
    - expression: >-
        'privileged' in variables.granted || variables.containers.all(c,
        !c.?securityContext.?privileged.orValue(false) &&
        !c.?securityContext.?allowPrivilegeEscalation.orValue(true))
      reason: Forbidden
      message: Privilege needs `exceptions.privileged`, and is for that pool's nodes alone.
    - expression: >-
        'hostNetwork' in variables.granted || !variables.spec.?hostNetwork.orValue(false)
      reason: Forbidden
      message: The host's network needs `exceptions.hostNetwork`, and is for that pool's nodes alone.
    - expression: >-
        variables.spec.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.configMap) ||
        has(v.secret) || has(v.downwardAPI) || has(v.projected) || has(v.persistentVolumeClaim) ||
        has(v.hostPath) && v.hostPath.path.startsWith('/') && v.hostPath.path in variables.granted &&
        variables.containers.all(c,
        c.?volumeMounts.orValue([]).all(m, m.name != v.name || m.?readOnly.orValue(false))))
      reason: Forbidden
      message: A host's path needs `exceptions.hostPaths`, and is read-only and for that pool alone.
    - expression: >-
        !variables.spec.?hostPID.orValue(false) && !variables.spec.?hostIPC.orValue(false) &&
        variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
      reason: Forbidden
      message: No exception covers the host's processes, IPC or ports.
    - expression: >-
        variables.spec.?securityContext.?runAsNonRoot.orValue(false) &&
        variables.contexts.all(s, s.?runAsNonRoot.orValue(true) && s.?runAsUser.orValue(1) != 0)
      reason: Forbidden
      message: No exception covers root.
    - expression: >-
        variables.containers.all(c, 'ALL' in c.?securityContext.?capabilities.?drop.orValue([]) &&
        size(c.securityContext.capabilities.?add.orValue([])) == 0 &&
        c.securityContext.?procMount.orValue('Default') == 'Default')
      reason: Forbidden
      message: No exception covers a capability or an unmasked /proc.
    - expression: >-
        variables.spec.?securityContext.?seccompProfile.hasValue() &&
        size(variables.spec.securityContext.?sysctls.orValue([])) == 0 &&
        variables.contexts.all(s, s.?seccompProfile.?type.orValue('') != 'Unconfined' &&
        s.?appArmorProfile.?type.orValue('') != 'Unconfined' && !has(s.windowsOptions) &&
        [s.?seLinuxOptions.?type, s.?seLinuxOptions.?user, s.?seLinuxOptions.?role]
        .all(each, each.orValue('') == '')) &&
        variables.pod.?metadata.?annotations.orValue({}).all(key,
        !key.startsWith('container.apparmor.security.beta.kubernetes.io/'))
      reason: Forbidden
      message: No exception covers sysctls, or the settings of seccomp, AppArmor and SELinux.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nccl-canary-exceptions
spec:
  policyName: nccl-canary-exceptions
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: gpu-observability}
