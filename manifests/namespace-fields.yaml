# Makes the policies' bindings follow an overlay's `namespace`.
namespace:
  - kind: ValidatingAdmissionPolicyBinding
    path: spec/matchResources/namespaceSelector/matchLabels/kubernetes.io\/metadata.name
