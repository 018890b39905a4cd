"""How long a night's probes keep one node from tenants. Modelled: no GPU is measured.

A table takes its iterations, one checking pass and two halves at each size, at the busbw of the
simulator's H100 node. Each start of all_reduce_perf adds NCCL's set-up, and each Job the hold that
benchmarks.nodes measures on real kubelets. That needs root; --hold gives its figure instead.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.nodes import hold_s
from canary.config.pools import Sweep, Sweeps
from canary.launch.simulator.hardware import SimulatedHardware
from tests.nodes.cluster import real_cluster
from tests.nodes.operating import Operator

# "Init timings ... total 2.30" in a public log of two H100 nodes, with NCCL 2.22.
NCCL_SET_UP_S = 2.3
LATENCY_S = 20e-6
SERIAL = Sweep(min_size=8, max_size=8 << 30, factor=2, iterations=20, warmup=5)


def table_s(sweep: Sweep, ranks: int, busbw: float) -> float:
    factor = 2 * (ranks - 1) / ranks
    once = sum(LATENCY_S + size * factor / (busbw * 1e9) for size in sweep.sizes)
    return NCCL_SET_UP_S + once * (sweep.warmup + 2 * (sweep.iterations + 1))


def measured_hold_s() -> float:
    with real_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        operators = [Operator(cluster, Path(tempfile.mkdtemp(dir=folder))) for _ in range(3)]
        operators[0].install()
        return statistics.median(hold_s(operator, "--probe", "rail") for operator in operators)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold", type=float, metavar="SECONDS")
    hold = parser.parse_args().hold or measured_hold_s()
    sweeps, node = Sweeps(), SimulatedHardware()
    jobs = {
        "nvlink": hold + table_s(sweeps.nvlink, 8, node.nvls_busbw),
        "eight rails at once": hold + table_s(sweeps.rail, 2, node.port_busbw),
        "fabric": hold + table_s(sweeps.fabric, 32, node.ring_busbw),
    }
    for name, seconds in jobs.items():
        print(f"{name:24}{seconds:6.1f} s")
    night = sum(jobs.values())
    print(f"{'a night':24}{night:6.1f} s a node (target 60), with a hold of {hold:.1f} s a Job")
    print(f"{'with one rail retest':24}{night + jobs['eight rails at once']:6.1f} s")
    serial = hold + 8 * table_s(SERIAL, 2, node.port_busbw)
    print(f"{'-b 8 -e 8G -f 2, 8 times':24}{serial:6.1f} s, for the rails alone")


if __name__ == "__main__":
    main()
