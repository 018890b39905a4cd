"""How surely and how soon drift is found, on the simulated fleet of tests/support/histories.py.

Each trial is a 128-node cell with 8 rails, three faulty ports and congestion, swept by all three
probes, with a baseline from its first five nights. The change begins on a random night. The
analysis sees only the nights up to the deadline, so "found" means found by then. Every scenario
runs again with 30% of the nights missing at random; nights are then counted as measured, except
for the decaying port, which goes on decaying unmeasured. Intervals are 95% Wilson intervals.
"""

import argparse

import numpy as np
from scipy.stats import binomtest

from canary.model.drift import DriftKind, Extent
from canary.model.runs import FABRIC, NVLINK, RAIL
from tests.support.histories import KEYS, Sweeps


def sweeps(seed, nights, gaps, keep=()):
    made = Sweeps(seed, nights=nights, probes=(NVLINK, RAIL, FABRIC))
    missing = made.random.random(nights) < gaps
    missing[[*range(5), *keep]] = False
    made.measured[missing] = False
    return made


def on_rails(drifts):
    return [drift for drift in drifts if drift.key == KEYS[RAIL]]


def flat(seed, gaps):
    return {"any finding in a flat history of 90 nights": bool(sweeps(seed, 90, gaps).drifts())}


def step(seed, gaps):
    random = np.random.default_rng([seed, 1])
    first = int(random.integers(10, 80))
    after = first + np.cumsum([0, *random.geometric(1 - gaps, 2)])
    made = sweeps(seed, after[-1] + 1, gaps, keep=after)
    made.measured[np.setdiff1d(np.arange(first, after[-1]), after)] = False
    made.speed[first:] *= 0.98
    made.upgrade("driver", "575", first)
    found = on_rails(made.drifts())
    steps = [d for d in found if d.kind is DriftKind.STEP and d.closes_gate]
    return {
        "2% step: found by its third night": bool(steps),
        "2% step: dated to the night": any(made.night_of(d.since) == first for d in steps),
        "2% step: one finding, with the driver": len(found) == 1 and "driver" in found[0].software,
    }


def decay(seed, gaps):
    first = int(np.random.default_rng([seed, 2]).integers(0, 51))
    made = sweeps(seed, first + 40, gaps)  # on its last night the port has lost 3.9%
    node, rail = made.healthy_port()
    made.speed[first:, node, rail] *= 1 - 0.001 * np.arange(40)
    drifts = made.drifts()
    port = ((made.names[node],), made.rail_names[rail])
    named = [drift for drift in drifts if (drift.nodes, drift.rail) == port]
    return {
        "port losing 0.1% a night: named before 4%": bool(named),
        "port losing 0.1% a night: called a trend": any(d.kind is DriftKind.TREND for d in named),
        "port losing 0.1% a night: another is named": any(d.nodes != port[0] for d in drifts),
    }


def rollout(seed, gaps):
    first = int(np.random.default_rng([seed, 3]).integers(10, 80))
    made = sweeps(seed, first + 3, gaps, keep=range(first, first + 3))
    nodes = made.random.choice(made.nodes, made.nodes // 4, replace=False)
    made.speed[first:, nodes] *= 0.98
    made.upgrade("driver", "575", first, nodes)
    extents = [drift.extent for drift in on_rails(made.drifts())]
    return {"2% on a quarter of the nodes: one rollout by night 3": extents == [Extent.ROLLOUT]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    print(f"SIMULATED, {trials} trials each. Targets: flat at most 5%; step and port found.")
    print(f"{'':54}{'every night':26}30% of nights missing")
    for scenario in (flat, step, decay, rollout):
        results = [[scenario(seed, gaps) for seed in range(trials)] for gaps in (0, 0.3)]
        for name in results[0][0]:
            shares = (share(sum(trial[name] for trial in column), trials) for column in results)
            print(f"{name:54}" + "".join(f"{text:26}" for text in shares), flush=True)


def share(hits, trials):
    low, high = binomtest(hits, trials).proportion_ci(method="wilson")
    return f"{hits / trials:.1%} ({low:.1%} to {high:.1%})"


if __name__ == "__main__":
    main()
