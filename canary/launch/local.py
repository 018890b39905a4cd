"""This machine as a fleet of one node, with a launcher that runs the nvlink probe on it."""

import fcntl
import os
import platform
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from canary.catalog.catalog import Catalog, plain_device_name
from canary.config.pools import Pool
from canary.config.site import Config
from canary.errors import UnavailableError, UsageError
from canary.model.jobs import Outcome, Output, ProbeJob
from canary.model.nodes import Node
from canary.model.runs import Source

_SMI_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class _Running:
    process: subprocess.Popen[bytes]
    log: IO[bytes]
    began: float


class LocalMachine:
    source = Source.LOCAL

    def __init__(self, config: Config, catalog: Catalog) -> None:
        gpus = _ask_smi("--query-gpu=name,driver_version,mig.mode.current")
        if not gpus or any(len(gpu) != 3 for gpu in gpus):
            raise UnavailableError("nvidia-smi lists no GPU", "Check the driver on this machine.")
        device, self._driver, _ = gpus[0]
        self._gpus = len(gpus)
        self._uses_mig = any(mig == "Enabled" for _, _, mig in gpus)
        sku = catalog.sku_of(device) or plain_device_name(device)
        link = catalog.skus[sku].link if sku in catalog.skus else "pcie"
        # A configured pool of this SKU says how many GPUs there should be, and how to probe them.
        pool = next((pool for pool in config.pools if pool.sku == sku), None) or Pool(
            name="local", node_selector={"": ""}, sku=sku, gpus=self._gpus, fabric=link
        )
        self.pool = pool.model_copy(update={"binary": _find_binary(pool.binary)})
        self._running: dict[str, _Running] = {}

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Two local runs would measure each other, and take each other's Jobs for lost."""
        path = Path(tempfile.gettempdir()) / f"nccl-canary-{os.getuid()}.lock"
        with os.fdopen(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600)) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UnavailableError(
                    "Another `canary run --local` is using this machine", "Wait for it to end."
                ) from None
            try:
                yield
            finally:
                for name in self.existing():
                    self.remove(name)

    def nodes(self) -> Sequence[Node]:
        obstacle, detail = self._obstacle()
        boot_id = Path("/proc/sys/kernel/random/boot_id")
        node = Node(
            name=platform.node().partition(".")[0],
            pool=self.pool.name,
            cell="",
            boot_id=boot_id.read_text().strip() if boot_id.exists() else "",
            driver=self._driver,
            kernel=platform.release(),
            gpus=self._gpus,
            obstacle=obstacle,
            obstacle_detail=detail,
        )
        return (node,)

    def start(self, job: ProbeJob) -> Outcome | None:
        if job.name in self._running:
            return None
        (measurement,) = job.measurements
        log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by remove()
        try:
            process = subprocess.Popen(
                measurement.argv,
                env={**os.environ, **measurement.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            log.close()
            return Outcome.without_result(job, "start_failed", str(error))
        self._running[job.name] = _Running(process, log, time.monotonic())
        return None

    def poll(self, jobs: Sequence[ProbeJob]) -> Mapping[str, Outcome]:
        return {job.name: outcome for job in jobs if (outcome := self._outcome(job))}

    def remove(self, name: str) -> bool:
        if running := self._running.pop(name, None):
            if running.process.poll() is None:
                os.killpg(running.process.pid, signal.SIGKILL)
                # A process that is stuck in the driver cannot be killed.
                with suppress(subprocess.TimeoutExpired):
                    running.process.wait(_SMI_TIMEOUT_S)
            running.log.close()
        return True

    def existing(self) -> set[str]:
        return set(self._running)

    def _obstacle(self) -> tuple[str | None, str]:
        if self._uses_mig:
            return "shared_gpus", "MIG is on"
        if self._gpus < self.pool.gpus:
            return "gpus_missing", f"{self._gpus} of {self.pool.gpus} GPUs"
        if not self._running and (tenants := _ask_smi("--query-compute-apps=pid")):
            return "busy", f"process {tenants[0][0]} is using a GPU"
        return None, ""

    def _outcome(self, job: ProbeJob) -> Outcome | None:
        running = self._running.get(job.name)
        if running is None:
            return Outcome.without_result(job, "interrupted")
        (measurement,) = job.measurements
        elapsed, status = time.monotonic() - running.began, running.process.poll()
        if status is None and elapsed < measurement.timeout_s:
            return None
        running.log.seek(0)
        log = running.log.read().decode(errors="replace")
        if status is None:
            output = Output(log, "hang", f"Stopped after {measurement.timeout_s} s.")
        elif status < 0 or status in (126, 127):
            output = Output(log, "pod_failed", f"all_reduce_perf ended with status {status}.")
        else:
            output = Output(log)
        return Outcome({measurement.name: output}, shlex.join(measurement.argv), elapsed)


def _find_binary(configured: str) -> str:
    found = shutil.which(configured) or shutil.which("all_reduce_perf")
    if found is None:
        raise UsageError(
            f"all_reduce_perf is neither at {configured} nor on PATH",
            "Build NVIDIA/nccl-tests and put its build folder on PATH.",
        )
    return found


def _ask_smi(query: str) -> list[list[str]]:
    try:
        answer = subprocess.run(
            ["nvidia-smi", query, "--format=csv,noheader"],
            capture_output=True,
            text=True,
            timeout=_SMI_TIMEOUT_S,
            check=False,
        )
    except FileNotFoundError:
        raise UnavailableError(
            "nvidia-smi is not on PATH, so this machine shows no NVIDIA GPU",
            "Run --local on a GPU node. `canary demo` needs none.",
        ) from None
    except OSError as error:
        raise UnavailableError(
            f"nvidia-smi cannot be run: {error.strerror}", "Check the driver on this machine."
        ) from None
    except subprocess.TimeoutExpired:
        raise UnavailableError("nvidia-smi hangs", "Look for an XID in the kernel log.") from None
    if answer.returncode:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        raise UnavailableError(f"nvidia-smi failed: {said}", "Check the driver on this machine.")
    return [
        [cell.strip() for cell in line.split(",")] for line in answer.stdout.splitlines() if line
    ]
