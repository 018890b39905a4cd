"""Asks a container registry, anonymously, for the digest that a tag has now."""

import hashlib
import re
from collections.abc import Collection

import httpx

from canary.errors import UnavailableError, UsageError

_REFERENCE = re.compile(
    r"((?P<host>localhost(:\d+)?|[\w-]+([.][\w-]+)+(:\d+)?|[\w-]+:\d+)/)?"
    r"(?P<name>[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*)(:(?P<tag>\w[\w.-]*))?"
    r"(@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_LOOPBACK = ("localhost", "127.0.0.1")
_TIMEOUT_S = 30
_BY_HAND = (
    "Write its digest in the draft, from `crane digest` or `docker buildx imagetools inspect`."
)


def parse_image(image: str) -> re.Match[str]:
    if found := _REFERENCE.fullmatch(image):
        return found
    raise UsageError(f"{image!r} is not an image", "Write it as HOST/REPOSITORY:TAG.")


def digest_of(image: str, architectures: Collection[str] = ()) -> str:
    """Raises UnavailableError if the registry does not tell, or lacks one of the architectures."""
    parts = parse_image(image)
    host, name = parts["host"] or "docker.io", parts["name"]
    if host == "docker.io":
        host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    scheme = "http" if host.partition(":")[0] in _LOOPBACK else "https"
    url = f"{scheme}://{host}/v2/{name}/manifests/{parts['tag'] or 'latest'}"
    try:
        with httpx.Client(timeout=_TIMEOUT_S, follow_redirects=True) as client:
            headers = {"Accept": ", ".join(_MANIFESTS)}
            answer = client.get(url, headers=headers)
            if answer.status_code == 401 and (token := _anonymous_token(client, answer, name)):
                answer = client.get(url, headers=headers | {"Authorization": f"Bearer {token}"})
            if not answer.is_success:
                why = {401: "wants a login for", 403: "wants a login for", 404: "does not have"}
                said = why.get(answer.status_code, f"answered {answer.status_code} for")
                raise UnavailableError(f"The registry {host} {said} {image}", _BY_HAND)
            manifest = answer.json()
            if manifest["schemaVersion"] != 2:
                raise ValueError("its manifest is of an old kind")
            built = {
                m.get("platform", {}).get("architecture") for m in manifest.get("manifests", ())
            }
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        raise UnavailableError(f"The registry {host} gave no digest ({error})", _BY_HAND) from None
    if built and (lacking := sorted(set(architectures) - built)):
        raise UnavailableError(
            f"{image} is not built for {', '.join(lacking)}", "Name one that is with --image."
        )
    return f"sha256:{hashlib.sha256(answer.content).hexdigest()}"


def _anonymous_token(client: httpx.Client, refusal: httpx.Response, name: str) -> str | None:
    """Most registries want a token even for a public image, and say where to get it."""
    kind, _, rest = refusal.headers.get("WWW-Authenticate", "").partition(" ")
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
    if kind.lower() != "bearer" or "realm" not in challenge:
        return None
    query = {"service": challenge.get("service", ""), "scope": f"repository:{name}:pull"}
    answer = client.get(challenge["realm"], params=query)
    granted = dict(answer.json()) if answer.is_success else {}
    return granted.get("token") or granted.get("access_token")
