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


def run_pinned(folder: Path, *arguments: str) -> Any:
    """Runs two workers, each on a core of its own, and returns their JSON."""
    worker = [PROGRAM, *arguments, f"output.dir={folder}", "device.type=cpu", "--json"]
    first, second = (["-np", "1", "taskset", "-c", core, *worker] for core in CORES)
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *first, ":", *second]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def judge_planner(scratch: Path, workload: str, runs: int) -> bool:
    config = str(ROOT / f"bench/workloads/{workload}.ini")
    results = [
        {
            layout["name"]: layout
            for layout in run_pinned(scratch, "bench", config)["layouts"]
            if layout.get("step_ms")
        }
        for _ in range(runs)
    ]
    errors = {
        name: statistics.median(run[name]["predicted_step_ms"] / run[name]["step_ms"] for run in results)
        for name in results[0]
    }
    behind = max(
        statistics.median(run["auto"]["step_ms"] / run[name]["step_ms"] for run in results) for name in errors
    )
    figures = ", ".join(f"{name} {error:.2f}" for name, error in errors.items())
    print(f"| {workload} | {figures} | {behind:.2f} |", flush=True)
    return all(abs(error - 1) <= 0.15 for error in errors.values()) and behind <= 1.05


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
        verdict = run_pinned(scratch, "bench", str(ROOT / "bench/workloads/mlp.ini"))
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
    says_so = "machine is busy" in json.dumps(verdict)
    print(f"bench {'says' if says_so else 'fails to say'} that the machine is busy.")
    return ratio >= 1.5 and difference <= 1e-4 and says_so


def main(scratch: Path, runs: int) -> int:
    print("| workload | predicted over measured | auto over the best |\n|---|---|--:|")
    verdicts = [judge_planner(scratch, workload, runs) for workload in ["mlp", "wide", "cnn", "gpt"] if runs]
    return 0 if all([*verdicts, judge_shares(scratch)]) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 3))
