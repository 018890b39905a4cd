"""A ticket as a ZIP file: a page of summary, the logs, the counters and a way to reproduce it."""

import io
import json
import shlex
import zipfile
from collections import defaultdict
from dataclasses import asdict

from canary.clock import rfc3339
from canary.config.base import format_size
from canary.model.runs import ALL_REDUCE, UNKNOWN, Topology
from canary.nccl.secrets import scrub
from canary.nccl.variables import REMOVED
from canary.operations.nodes import event_json
from canary.operations.tickets import Attachments, Ticket
from canary.report.rendering import render_text


def archive(ticket: Ticket, attached: Attachments) -> bytes:
    command = reproduction(ticket)
    counters = {
        "ports": [each._asdict() for each in attached.counters],
        "no_ports_because": attached.no_counters_because or None,
        "events": list(map(event_json, ticket.events)),
        "gpus_by_run": {run: list(map(asdict, gpus)) for run, gpus in ticket.gpus.items()},
    }
    files = {
        "summary.txt": scrub(
            render_text("ticket.txt", ticket=ticket, attached=attached, command=command)
        ),
        "counters.json": json.dumps(counters, indent=1, default=rfc3339),
        **({"reproduce.sh": f"#!/bin/sh\n{command}\n"} if command else {}),
        **{
            f"{folder}/run-{each.run.id}.log": attached.logs[each.run.id]
            for folder, details in (("failing", ticket.failing), ("partners", ticket.clearing))
            for each in details
            if each.run.id in attached.logs
        },
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, text in files.items():
            zipped.writestr(name, text.encode(errors="replace"))
    return content.getvalue()


def reproduction(ticket: Ticket) -> str:
    """A plain Open MPI command. Empty if no run or rail says what to measure."""
    last = ticket.failing[-1] if ticket.failing else None
    hosts = last.run.nodes if last else (*ticket.finding.nodes[:1], "ANY-HEALTHY-NODE")
    if planned := ticket.measurement:
        slots, program = planned.processes_per_node, planned.argv
        # The pod's interface and our own variables mean nothing on the host.
        variables = {
            name: value
            for name, value in planned.env.items()
            if value != REMOVED and not name.startswith(("NCCL_SOCKET_IFNAME", "CANARY_"))
        }
    elif last and hosts:
        key, variables = last.run.key, {"NCCL_DEBUG": "INFO"}
        sizes = [row.size_bytes for row in last.rows if row.size_bytes] or [1 << 30]
        slots = Topology.parse(key.topology).gpus_per_node or 1
        name = f"{ALL_REDUCE if key.collective == UNKNOWN else key.collective}_perf"
        limits = ("-b", format_size(min(sizes)), "-e", format_size(max(sizes)))
        program = (name, *limits, "-f", "2", "-g", "1")
    else:
        return ""
    # Nodes that name the rail's HCA differently each get a part of their own.
    by_hca = defaultdict(list)
    for host in hosts:
        by_hca[ticket.hcas.get(host)].append(f"{host}:{slots}")
    lines = [f"mpirun --map-by ppr:{slots}:node --bind-to none"]
    for hca, some in by_hca.items():
        own = variables | ({"NCCL_IB_HCA": f"={hca}"} if hca else {})
        lines += [
            shlex.join(("-np", str(slots * len(some)), "--host", ",".join(some))),
            *(shlex.join(("-x", f"{name}={value}")) for name, value in own.items()),
            shlex.join(program),
            ":",
        ]
    return " \\\n  ".join(lines[:-1])
