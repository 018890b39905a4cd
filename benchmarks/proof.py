"""The proof rule's model at length: no false green, and a failure without any one clause."""

import argparse
import time
from unittest.mock import patch

from canary.proof.rules import CLAUSES
from tests.proof.model import FalseGreen, Fleet, play

STEPS_PER_FLEET = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only-whole-rule", action="store_true")
    options = parser.parse_args()
    seed, began = options.seed, time.process_time()
    while Fleet.steps < options.steps:
        play(20, STEPS_PER_FLEET, seed)
        seed += 1
        spent = time.process_time() - began
        said = f"{Fleet.steps:,} steps, {Fleet.greens:,} greens checked, none false"
        print(f"Simulated: {said}; {spent:.0f} s of CPU", flush=True)
    for clause in () if options.only_whole_rule else list(CLAUSES):
        before = Fleet.steps
        with patch.dict(CLAUSES):
            del CLAUSES[clause]
            try:
                play(200, STEPS_PER_FLEET, options.seed, to_the_end=False)
            except FalseGreen as error:
                print(f"Without `{clause}`, after {Fleet.steps - before:,} steps: {error}")
            else:
                raise SystemExit(f"The model does not notice that `{clause}` is off.")


if __name__ == "__main__":
    main()
