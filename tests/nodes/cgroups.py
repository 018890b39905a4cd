"""Cgroups for the test cluster, beneath this process's own, so that its limits still hold."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.servers import wait_for

_MOUNTS = Path("/sys/fs/cgroup")
# On a busy machine, the default share would give the whole cluster the CPU time of one process.
_CAPS = {"memory.limit_in_bytes": 8 << 30, "pids.max": 8192, "cpu.shares": 6 * 1024}


def own_cgroups():
    """This process's folder in each version 1 hierarchy, by the name of its mount point."""
    folders = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        name = controllers.removeprefix("name=")
        if name and (_MOUNTS / name).is_dir():
            folders[name] = _MOUNTS / name / path.lstrip("/")
    return folders


def make_child(parent, name):
    child = parent / name
    child.mkdir()
    for setting in ("cpuset.cpus", "cpuset.mems"):  # nothing can join a cpuset while they are empty
        if (child / setting).exists():
            (child / setting).write_text((parent / setting).read_text())
    return child


def joining(folders):
    """The start of a command line whose rest runs in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
    return ["sh", "-ec", script, "sh", *folders, "--"]


@contextmanager
def capped_subtrees():
    roots = []
    try:
        for parent in own_cgroups().values():
            roots.append(make_child(parent, f"nccl-canary-test-{os.getpid()}"))
            for setting, cap in _CAPS.items():
                if (roots[-1] / setting).exists():
                    (roots[-1] / setting).write_text(str(cap))
        yield roots
    finally:
        wait_for(lambda: all(map(_removed, roots)), "the cgroups to empty")


def _removed(root):
    for folder, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):  # busy until its last process has gone
            Path(folder).rmdir()
    return not root.exists()
