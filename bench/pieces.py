"""Times each workload with and without train.pieces in turns, one thread a worker, and prints the cost."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from running import BENCH, output_of

MOST_COST = {"gpt": 1.10, "cnn": 1.10, "wide": 1.35, "mlp": 1.35}  # of a step in 4 pieces, over one in none
WORKERS = (1, 2)


def step_ms(program: Path, workload: str, workers: int, *settings: str) -> float:
    config = BENCH / "workloads" / f"{workload}.ini"
    with tempfile.TemporaryDirectory() as folder:
        usual = ["device.threads=1", f"output.dir={folder}", "--json"]
        return float(json.loads(output_of(program, "-n", str(workers), config, *settings, *usual))["step_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("workloads", nargs="*", default=list(MOST_COST))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    arguments = parser.parse_args()

    has_missed = False
    print("| a step in 4 pieces, over none | 1 worker | 2 workers | at most |\n|---|--:|--:|--:|")
    for workload in arguments.workloads:
        costs = [
            statistics.median(
                step_ms(arguments.program, workload, workers, "train.pieces=4")
                / step_ms(arguments.program, workload, workers)
                for _ in range(arguments.rounds)
            )
            for workers in WORKERS
        ]
        has_missed |= max(costs) > MOST_COST[workload]
        print(f"| {workload} | {costs[0]:.2f} | {costs[1]:.2f} | {MOST_COST[workload]:.2f} |", flush=True)
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
