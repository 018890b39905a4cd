"""Names a run's failure by its earliest specific sign; later errors are usually fallout."""

import re
from enum import IntEnum
from typing import NamedTuple

from canary.model.reasons import REASONS, Weight
from canary.nccl.secrets import scrub

_LONGEST_LINE = 500


class Clarity(IntEnum):
    CAUSE = 0
    LIKELY_CAUSE = 1
    SYMPTOM = 2
    VAGUE = 3


class Sign(NamedTuple):
    clarity: Clarity
    code: str
    line: str


_GPU_FAULT = (
    "uncorrectable|ECC error|unspecified launch failure|GPU is lost|fallen off the bus"
    "|hardware stack error|contained error|launch timed out"
)
_CUDA_FAILURE = "(?:CUDA|Cuda|HIP) failure"
_COMPLETION = "Got (?:completion|CQE)"
# The first pattern that matches a line decides it.
_SIGNATURES = tuple(
    (clarity, code, re.compile(pattern))
    for clarity, code, pattern in (
        (Clarity.CAUSE, "ib_protection_error",
         rf"{_COMPLETION}.{{0,300}}(?:(?<!vendor )(?:error |status=)4\b|LOC_PROT_ERR)"),
        (Clarity.LIKELY_CAUSE, "ib_completion_error",  # a flush follows another error
         rf"{_COMPLETION}.{{0,300}}(?:(?<!vendor )(?:error |status=)5\b|WR_FLUSH_ERR)"),
        (Clarity.CAUSE, "ib_completion_error",
         rf"{_COMPLETION}.{{0,300}}(?:error|status)|IBV_WC_RETRY_EXC_ERR"),
        (Clarity.CAUSE, "ib_async_fatal", "async fatal event"),
        (Clarity.CAUSE, "ibv_modify_qp", "ibv_modify_qp failed"),
        (Clarity.CAUSE, "ibv_reg_mr",
         r"ibv_(?:reg_mr|reg_dmabuf_mr|create_qp|create_cq)\w* failed"),
        (Clarity.CAUSE, "hca_missing",
         r"Failed to initialize any NET plugin|network IB\w* not found"),
        (Clarity.CAUSE, "fabric_manager", "system not yet initialized"),
        (Clarity.CAUSE, "gpu_error", f"{_CUDA_FAILURE}.{{0,300}}(?:{_GPU_FAULT})"),
        (Clarity.CAUSE, "cuda_error", f"Test {_CUDA_FAILURE}|^Cuda failure"),
        (Clarity.CAUSE, "nvls_error",
         r"Failed to bind NVLink SHARP|nvls\.cc.{0,80}Cuda failure(?!.{0,20}out of memory)"),
        (Clarity.CAUSE, "mnnvl_setup", "MNNVL.{0,80}available but not (?:working|supported)"),
        (Clarity.CAUSE, "invalid_usage",
         r"Invalid number of GPUs|invalid sizes? (?:specified )?for|USAGE: \S*_perf"),
        (Clarity.CAUSE, "duplicate_gpu",
         "Duplicate GPU detected|Multiple Ranks are using the same GPU"),
        (Clarity.CAUSE, "shm_too_small",
         "failed to extend /dev/shm|Error while creating shared memory segment"),
        (Clarity.LIKELY_CAUSE, "launcher_error",
         "Could not resolve hostname|(?:ORTE|PRTE) (?:was unable|has lost|does not know how)"
         "|not enough slots available|(?:mpirun|prterun) was unable to|ssh: connect to host"
         r"|Permission denied \(publickey|Host key verification failed|attempt to run as root"
         "|error while loading shared libraries|srun: error: Unable to"
         "|(?:mpirun|_perf(?:_mpi)?): (?:command not found|not found|No such file)"),
        (Clarity.SYMPTOM, "nccl_remote_error",
         "remote process exited or there was a network error"),
        (Clarity.SYMPTOM, "hang", r": Test timeout|Test timeout \("),
        (Clarity.SYMPTOM, "cuda_error", f"{_CUDA_FAILURE}|unhandled cuda error"),
        (Clarity.VAGUE, "connection_closed", "Connection closed by remote peer"),
        (Clarity.VAGUE, "nccl_error", r"NCCL failure|Test failure \S+:\d"),
    )
)  # fmt: skip
_ANY = re.compile("|".join(pattern.pattern for _, _, pattern in _SIGNATURES))
_TEST_GAVE_UP = re.compile("Test (?:NCCL|CUDA|HIP) failure|Test timeout")
BEFORE_ANY_RUN = frozenset({"launcher_error", "invalid_usage"})


def sign_in(line: str) -> Sign | None:
    if _ANY.search(line):
        for clarity, code, pattern in _SIGNATURES:
            if pattern.search(line):
                return Sign(clarity, code, line)
    return None


class Signs:
    """The signs of failure in one run, in the order of their first appearance."""

    def __init__(self) -> None:
        self._first: dict[tuple[Clarity, str], Sign] = {}
        self._gave_up = False

    def add(self, sign: Sign) -> None:
        self._first.setdefault((sign.clarity, sign.code), sign)
        self._gave_up = self._gave_up or bool(_TEST_GAVE_UP.search(sign.line))

    def forget_launcher(self) -> None:
        """Drop the launcher's errors: the test started, so a retry must have succeeded."""
        self._first.pop((Clarity.LIKELY_CAUSE, "launcher_error"), None)

    def failure(self, complete: bool, no_device_line: str | None = None) -> Sign | None:
        signs = list(self._first.values())
        if complete and not self._gave_up:
            # NCCL warns of much that it then works around. A hardware error still counts.
            signs = [sign for sign in signs if REASONS[sign.code].weight is Weight.ERROR]
        elif signs and no_device_line:
            signs.append(Sign(Clarity.LIKELY_CAUSE, "hca_missing", no_device_line))
        if not signs:
            return None
        sign = min(signs, key=lambda sign: sign.clarity)
        return sign._replace(line=scrub(sign.line.strip()[: 8 * _LONGEST_LINE])[:_LONGEST_LINE])
