"""What it means when the API server will not take a Job, or a pod from the Job controller."""

import re

from canary.cluster.errors import ApiError
from canary.model.jobs import Output

_INSTALL = "Install it with `canary manifests | kubectl apply -f -`."
_REMEDIES = {
    r'namespaces "[^"]*" not found': f"The namespace is missing. {_INSTALL}",
    r'serviceaccount "[^"]*" not found': f"The service account is missing. {_INSTALL}",
    r"no PriorityClass with name": f"The PriorityClass is missing. {_INSTALL}",
    r'RuntimeClass "[^"]*" not found': (
        "Set `runtimeClass` to one that `kubectl get runtimeclass` lists, or to null."
    ),
    r"(usage|ratio) per (Container|Pod)": "Raise the LimitRange, or set the pool's `resources`.",
    r"security context constraint": "Set `install.openshift`, and apply the manifests again.",
    r"failed quota.* must specify": "Add what the quota demands to the pool's `resources`.",
}
_FINAL = re.compile(r"is forbidden|is invalid|denied the request|denied request")
_QUOTA = re.compile(r"exceeded quota|failed quota|insufficient quota|status unknown for quota")


def explain_refusal(message: str) -> Output:
    remedy = next((text for sign, text in _REMEDIES.items() if re.search(sign, message)), "")
    problem = "quota_exceeded" if _QUOTA.search(message) else "admission_refused"
    return Output("", problem, f"{message.rstrip('.')}. {remedy}".rstrip())


def is_refusal(error: ApiError) -> bool:
    """As against trouble in the server itself, after which the same request may succeed."""
    if error.status == 500:
        return "failed calling webhook" in error.message
    return error.status in (400, 403, 404, 413, 422) and "status unknown" not in error.message


def is_final(message: str) -> bool:
    """The controller tries again for ever. Only quota frees up, and only a webhook comes back."""
    return bool(_FINAL.search(message)) and not _QUOTA.search(message)
