"""Injects troubles into one of four CPU workers on the real clock, and sees whether the run names them.

usage: python3 bench/stragglers.py [CLEAN_RUNS]
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from running import BENCH, output_of

BUILD = Path(os.environ.get("PTRAIN_PROGRAM", BENCH.parent / "build/ptrain")).parent
WORKERS, STEPS, BATCH = 4, 200, 1024
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", str(WORKERS)]


def model(is_pipeline: bool, heavy: int | None) -> list[str]:
    """Ten like layers for each stage, and three more for a heavy one."""
    counts = [13 if stage == heavy else 10 for stage in range(WORKERS)]
    keys = [f"layers.s{stage}_{i}=linear 128" for stage, count in enumerate(counts) for i in range(count)]
    pipeline = ["parallel.mode=model", "parallel.split=s1_0,s2_0,s3_0", "parallel.micro_batches=8"]
    return keys + pipeline * is_pipeline


class Runner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.errors: list[float] = []  # of the throughput, against the stopwatch
        flags = ["-O2", "-D_GNU_SOURCE", f"-I{BENCH.parent}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}"]
        output_of(
            os.environ.get("CC", "cc"), BENCH / "straggle.c", *flags, "-lptrain", "-o", folder / "straggle"
        )

    def find_straggler(self, trouble: str, rank: int, is_pipeline: bool) -> Any:
        keys = [f"train.steps={STEPS}", f"train.batch_size={BATCH}", "train.lr=1e-6", "device.type=cpu"]
        keys += [f"output.dir={self.folder}/run", *model(is_pipeline, rank if trouble == "share" else None)]
        seconds = float(output_of(*MPIRUN, self.folder / "straggle", trouble, str(rank), *keys))
        summary = json.loads((self.folder / "run/summary.json").read_text())
        self.errors.append(summary["samples_per_second"] * seconds / (STEPS * BATCH) - 1)
        return summary["straggler"]


def main(runner: Runner, clean_runs: int) -> int:
    troubles = [
        ("a device 20% slower", "device", False),
        ("pauses for a tenth of the time", "pauses", False),
        ("a slow loader", "data", False),
        ("a stage 30% heavier", "share", True),
    ]
    print("| injected | right worker and cause |\n|---|--:|")
    misses = 0
    for title, cause, is_pipeline in troubles:
        found = [runner.find_straggler(cause, rank, is_pipeline) for rank in range(WORKERS)]
        wrong = [
            one for rank, one in enumerate(found) if not one or (one["rank"], one["cause"]) != (rank, cause)
        ]
        print(f"| {title} | {WORKERS - len(wrong)} of {WORKERS} |", *wrong, flush=True)
        misses += len(wrong)
    named = [one for run in range(clean_runs) if (one := runner.find_straggler("none", 0, run % 2 == 1))]
    print(f"| nothing: no worker is named | {clean_runs - len(named)} of {clean_runs} |", *named)
    error = max(map(abs, runner.errors))
    print(f"\nThe reported throughput is within {error:.1%} of the stopwatch's.")
    return 0 if misses == 0 and 20 * len(named) <= clean_runs and error <= 0.03 else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Runner(Path(name)), int(sys.argv[1]) if len(sys.argv) > 1 else 20))
