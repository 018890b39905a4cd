"""`canary serve`, `canary pause` and `canary resume`."""

from typing import Annotated

import typer

from canary.cli.baseline import login
from canary.cli.command import command
from canary.cli.output import say
from canary.cli.session import Session
from canary.errors import StoreError

app = typer.Typer()


@command(app, "serve", reports=False)
def serve(
    session: Session,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For health, metrics, pages and JSON routes.")
    ] = "127.0.0.1:8080",
) -> None:
    """Run the scheduler: probe on a join, a reboot or a flap, and every night."""
    from canary.server import http
    from canary.server.service import Service

    session.require_pools()
    for pool in session.config.pools:
        session.config.image_of(pool)
    with http.listen_on(listen) as listener:
        if session.store.simulated:
            raise StoreError(
                "This store holds simulated runs", "Name another with --db or CANARY_DB."
            )
        http.serve(Service(session.site, session.api), listener)


@command(app, "pause")
def pause(
    session: Session,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown by `canary status`.")] = "",
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who pauses. [default: your login]")
    ] = None,
) -> None:
    """Launch no probe until `canary resume`. Running ones finish, and requests keep waiting."""
    from canary.gates import scheduler_state

    _require_the_clusters_store(session)
    paused = scheduler_state.pause(session.site, by or login(), reason)
    session.report(
        {"paused": True, **paused}, lambda: say("Probing is paused until `canary resume`.")
    )


@command(app, "resume")
def resume(session: Session) -> None:
    """Launch probes again, after `canary pause`."""
    from canary.gates import scheduler_state

    _require_the_clusters_store(session)
    was_paused = scheduler_state.resume(session.site)
    session.report(
        {"paused": False, "was_paused": was_paused},
        lambda: say("Probing has resumed." if was_paused else "Probing was not paused."),
    )


def _require_the_clusters_store(session: Session) -> None:
    """Pausing another store would seem to work, and stop nothing.

    A cluster that does not answer is no reason to refuse: that is when people pause.
    """
    from canary.cluster.errors import NoClusterError
    from canary.errors import ClusterError

    try:
        session.require_store()
    except NoClusterError:
        pass
    except ClusterError as error:
        session.progress(
            f"warning: cannot tell whether this is the scheduler's store: {error.cause}"
        )
