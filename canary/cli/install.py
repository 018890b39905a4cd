"""Setting up: draft a configuration, print the install, and check it."""

import shlex

import typer

from canary.cli.command import command
from canary.cli.session import Session

app = typer.Typer()


@command(app, "manifests", reports=False)
def manifests(session: Session) -> None:
    """Print the install for this configuration, for `kubectl apply -f -`.

    It needs no cluster, and holds no secret. Apply it again after any change to the configuration.
    """
    from canary.install.credentials import CREDENTIALS_SECRET, credential_files
    from canary.install.manifests import install_objects
    from canary.install.source import to_yaml

    session.require_pools()
    config = session.config
    print(to_yaml(*install_objects(config)), end="")
    create = ["kubectl", "-n", config.namespace, "create", "secret", "generic"]
    needed = []
    if files := credential_files(config):
        needed.append([CREDENTIALS_SECRET, *(f"--from-file={k}={v}" for k, v in files.items())])
    if name := config.install.database_secret:
        needed.append([name, "--from-file=url=FILE_WITH_THE_URL"])
    for words in needed:
        session.progress(
            f"The scheduler starts once this Secret exists:\n  {shlex.join(create + words)}"
        )
