"""How fast a large INFO-heavy log is read, and in how much memory.

A synthetic log of 16 ranks is padded with NCCL's INFO lines: two in three are `Channel ... via`
lines, which the parser must read, and the rest are per-operation lines. It is written at 10 MB,
100 MB and 1,000 MB, and at 100 MB again behind `kubectl logs --timestamps`. Each is read by the
command `canary parse --json` in a process of its own, so start-up counts. The time is the best of
three; memory is the process's peak resident size.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.tables import Log

TARGET_MB_PER_S = 50
TARGET_PEAK_MB = 150
_LOG = Log(hosts=("node01", "node02"))


def write_log(path: Path, megabytes: int, timestamps: bool) -> None:
    lines = []
    for number in range(9000):
        rank = number % 16
        stamp = f"2026-03-04T10:11:12.{number:09}Z " * timestamps
        speaker = f"{stamp}{_LOG.hosts[rank // 8]}:{4100 + rank}:{4200 + rank} [{rank % 8}]"
        message = (
            f"Channel {number % 32:02}/0 : {rank}[{rank % 8}] -> 8[0] [send] via NET/IB/0/GDRDMA"
            if number % 3
            else f"AllReduce: opCount {number:x} sendbuff 0x7f2c4e000000 recvbuff 0x7f2a4e000000 "
            "count 268435456 datatype 7 op 0 root 0 comm 0x55ba38f2abd0 [nranks=16]"
        )
        lines.append(f"{speaker} NCCL INFO {message}\n")
    padding = "".join(lines)
    with path.open("w") as file:
        file.write("\n".join([*_LOG.preamble(), *_LOG.header(), ""]))
        for _ in range(round(megabytes * 1e6 / len(padding))):
            file.write(padding)
        file.write("\n".join([*_LOG.rows(), *_LOG.footer(), ""]))


def measure(path: Path) -> tuple[float, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "canary", "parse", "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        [run] = json.load(process.stdout)["runs"]
        _, _, usage = os.wait4(process.pid, 0)
    if not run["footer_matches_rows"]:
        raise SystemExit("The log was misread")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main() -> None:
    print(f"Target at 100 MB: {TARGET_MB_PER_S} MB/s in under {TARGET_PEAK_MB} MB, and linear.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        for megabytes, timestamps in ((10, False), (100, False), (100, True), (1000, False)):
            write_log(path, megabytes, timestamps)
            seconds, peak = min(measure(path) for _ in range(3))
            size = path.stat().st_size / 1e6
            print(
                f"{size:6.0f} MB{' with timestamps' * timestamps:16} {seconds:6.2f} s "
                f"{size / seconds:5.0f} MB/s  peak {peak:.0f} MB"
            )


if __name__ == "__main__":
    main()
