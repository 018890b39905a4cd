"""Finds the cluster as kubectl does, except that it never guesses localhost:8080."""

import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config, load_kube_config

from canary.cluster.errors import NoClusterError
from canary.errors import ConfigError


def load_credentials(context: str | None) -> Any:
    """The client's Configuration, which renews expiring tokens when it is asked for one."""
    named = os.environ.get("KUBECONFIG")
    candidates = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep)]
    files = [path for path in candidates if path.is_file() and path.stat().st_size]
    configuration = Configuration(host="")
    if files:
        _load_files(files, context, configuration)
    elif context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
        try:
            load_incluster_config(configuration)
        except (ConfigException, OSError) as error:
            raise NoClusterError(
                f"This pod has no credentials for its cluster: {error}",
                "Mount its service account's token, or set KUBECONFIG.",
            ) from None
    else:
        raise NoClusterError(
            f"No cluster is configured: there is no kubeconfig at {named or candidates[0]}",
            "Set KUBECONFIG to the file that kubectl uses for the cluster.",
        )
    return configuration


def _load_files(files: list[Path], context: str | None, configuration: Any) -> None:
    joined = os.pathsep.join(map(str, files))
    remedy = "Check KUBECONFIG and --context against `kubectl config get-contexts`."
    try:
        context = context or _current_context(files)
        if context is None:
            raise NoClusterError(f"The kubeconfig {joined} has no current context", remedy)
        load_kube_config(joined, context, configuration)
    except (ConfigException, OSError) as error:
        raise ConfigError(f"The kubeconfig {joined} cannot be used: {error}", remedy) from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError):
        # These messages quote the file, which holds credentials.
        raise ConfigError(f"{joined} is not a valid kubeconfig", remedy) from None
    if "://" not in configuration.host:
        raise ConfigError(f"The context {context} in {joined} names no server's URL", remedy)


def _current_context(files: list[Path]) -> str | None:
    """The first that any file names, as for kubectl. The Python client would take the last."""
    for file in files:
        if name := yaml.safe_load(file.read_text()).get("current-context"):
            return str(name)
    return None
