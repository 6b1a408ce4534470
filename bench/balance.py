"""Measures the planner on two workers and two cores: its predictions, its choice, and shares = auto.

usage: python3 bench/balance.py [RUNS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = os.environ.get("PTRAIN_PROGRAM", str(ROOT / "build/ptrain"))
CORES = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
LAYOUTS = ["single", "data-primary", "data", "model", "data-balanced", "auto"]


def run_pinned(folder: Path, *arguments: str) -> Any:
    """Runs two workers, each on a core of its own, and returns their JSON."""
    worker = [PROGRAM, *arguments, f"output.dir={folder}", "device.type=cpu", "--json"]
    first, second = (["-np", "1", "taskset", "-c", core, *worker] for core in CORES)
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *first, ":", *second]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def judge_planner(scratch: Path, workload: str, runs: int) -> bool:
    config = str(ROOT / f"bench/workloads/{workload}.ini")
    results = [
        {layout["name"]: layout for layout in run_pinned(scratch, "bench", config)["layouts"]}
        for _ in range(runs)
    ]
    errors = [
        statistics.median(run[name]["predicted_step_ms"] / run[name]["step_ms"] for run in results)
        for name in LAYOUTS
    ]
    behind = max(
        statistics.median(run["auto"]["step_ms"] / run[name]["step_ms"] for run in results)
        for name in LAYOUTS
    )
    print(f"| {workload} | {' | '.join(f'{error:.2f}' for error in errors)} | {behind:.2f} |", flush=True)
    return all(abs(error - 1) <= 0.2 for error in errors) and behind <= 1.1


def read_losses(folder: Path) -> list[float]:
    return [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def judge_shares(scratch: Path) -> bool:
    busy = [
        subprocess.Popen(["taskset", "-c", CORES[1], "sh", "-c", "while :; do :; done"]) for _ in range(2)
    ]
    try:
        config = [str(ROOT / "bench/workloads/gpt.ini"), "output.log_every=1"]
        equal, auto = (
            run_pinned(scratch / how, *config, f"parallel.shares={how}") for how in ["equal", "auto"]
        )
    finally:
        for process in busy:
            process.kill()
    pairs = zip(read_losses(scratch / "equal"), read_losses(scratch / "auto"), strict=True)
    difference = max(abs(a - b) for a, b in pairs)
    ratio: float = equal["step_ms"] / auto["step_ms"]
    print(
        f"\nWith two busy processes on one worker's core, shares = auto goes to {auto['layout']['shares']}: "
        f"{ratio:.2f} times as fast a step, {equal['train_seconds'] / auto['train_seconds']:.2f} over the "
        f"whole run, with losses within {difference:.0e}."
    )
    return ratio >= 1.5 and difference <= 1e-4


def main(scratch: Path, runs: int) -> int:
    print(f"| workload | {' | '.join(LAYOUTS)} | auto over the best |\n|---|{'--:|' * (len(LAYOUTS) + 1)}")
    verdicts = [judge_planner(scratch, workload, runs) for workload in ["mlp", "wide", "cnn", "gpt"] if runs]
    return 0 if all([*verdicts, judge_shares(scratch)]) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 3))
