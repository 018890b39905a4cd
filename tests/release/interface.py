"""Everything that a program can depend on, as lines of text, found by using all of it once."""

import inspect
import re
from dataclasses import fields, is_dataclass

from prometheus_client.parser import text_string_to_metric_families

import canary
from canary.config.site import Config
from canary.model.reasons import REASONS
from canary.store import views
from tests.release.declared import commands, settings
from tests.support.dcgm import node_cards, page
from tests.support.serving import NO_NIGHTS, Scheduler, store_of
from tests.support.simulated import outside_log

NODES = ("n1", "n2", "n3", "n4")
ROUTES = (
    *("/healthz", "/readyz", "/metrics", "/", "/cells/c1", "/runs/1", "/baselines", "/capacity"),
    *("/api/v1/status", "/api/v1/gates/cell/c1", "/api/v1/gates/node/n1"),
)
# In order. Each prints JSON; the number is its exit code.
HEALTHY = """
0 db upgrade
0 init
0 run --dry-run --rail a
0 run
0 baseline propose --min-nodes 4
0 baseline approve 1 --by release --reason sample
0 baseline approve 2 --by release --reason sample
0 baseline approve 3 --by release --reason sample
0 baseline list
0 baseline show 1
0 gate cell c1
0 gate node n1
0 parse outside.log
0 ingest outside.log --cell c0 --at 2026-01-15
0 runs rejudge --all
2 runs show 0
"""
FAULTY = """
1 run --rail a
1 gate cell c1
0 status
0 waive 1 --by release --reason sample --for 1d
0 gate history
0 runs list
0 runs show 1
0 runs log 1
0 drift
0 report -o review.html
0 capacity --metrics n1.prom
0 quarantine n4 --reason sample
0 pause --reason sample
0 resume
0 db prune --dry-run
0 db backup canary-backup.db
"""


def declared():
    for words, command in commands():
        yield f"command {' '.join(words)}"
        for position, param in enumerate(command.params):
            names = param.opts if param.param_type_name == "option" else [f"argument {position}"]
            yield from (f"command {' '.join(words)}: {name}" for name in names)
    yield from (f"setting {key}" for key, _, _ in settings(Config))
    yield from (f"reason {code}" for code in REASONS)
    for name in canary.__all__:
        value = getattr(canary, name)
        parts = getattr(value, "_fields", ())
        if inspect.isfunction(value):
            parts = inspect.signature(value).parameters
        elif is_dataclass(value):
            parts = [field.name for field in fields(value)]
        yield from (f"python {name}", *(f"python {name}: {part}" for part in parts))


def used(cluster):
    """Also leaves a store with something of everything in it."""
    cluster.hardware.noise = cluster.hardware.port_spread = 0
    cluster.configure(nightly=NO_NIGHTS)
    cluster.add_nodes(*NODES)
    (cluster.folder / "outside.log").write_text(outside_log("old-1"))
    (cluster.folder / "n1.prom").write_text(page(node_cards("n1")))
    yield from _commands(cluster, HEALTHY)
    cluster.hardware.speeds["n2", "mlx5_0"] = 0.5
    yield from _commands(cluster, FAULTY)
    scheduler = Scheduler(cluster).ready()
    for route in ROUTES:
        answer = scheduler.get(route)
        yield f"route {route}: {answer.status_code}"
        if route.startswith("/api"):
            yield from (f"route {route}: {path}" for path in _paths(answer.json()))
    for family in text_string_to_metric_families(scheduler.get("/metrics").text):
        for sample in family.samples if family.name.startswith("nccl_canary") else ():
            yield from (f"metric {sample.name}: {label}" for label in ("value", *sample.labels))
    scheduler.kill()
    with store_of(cluster) as store, store.read() as connection:
        for view in views.names(connection):
            yield from (f"view {view}: {name}" for name in views.read(connection, view)[0])


def _commands(cluster, script):
    for code, *words in map(str.split, script.strip().split("\n")):
        answer = cluster.canary(*words, "--json")
        assert answer.code == int(code), words
        name = re.sub(r" (-|\S*[\d.]).*", "", " ".join(words))
        yield from (f"json {name}: {path}" for path in _paths(answer.json))


def _paths(value, path=""):
    """Kubernetes objects and variables are not ours, so their insides are left out."""
    if isinstance(value, dict) and not path.endswith((".objects[]", ".env", ".config")):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, f"{path}[]")
