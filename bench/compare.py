"""Runs workloads on ptrain and on PyTorch in turns, one thread a worker, and prints a table of the two."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch_model import read_config

BENCH = Path(__file__).resolve().parent
LAYOUTS = {"1 worker": (1, "data"), "2 replicas": (2, "data"), "2 stages": (2, "model")}
MEBIBYTE = 1 << 20
RESIDENT_LIMIT = {"mlp": 60 * MEBIBYTE}  # for a CPU worker, beside the data


@dataclass
class Cell:
    workload: str
    layout: str
    ours: list[float] = field(default_factory=list)  # milliseconds a step, for each round
    theirs: list[float] = field(default_factory=list)
    resident_bytes: int = 0
    device: str = ""

    def ratio(self) -> float:
        return statistics.median(theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True))


def run_ptrain(program: Path, config: Path, layout: str, device: str, folder: Path) -> dict[str, Any]:
    workers, mode = LAYOUTS[layout]
    settings = [f"parallel.mode={mode}", f"device.type={device}", "device.threads=1", f"output.dir={folder}"]
    command = [str(program), "-n", str(workers), str(config), *settings, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    summary: dict[str, Any] = json.loads(result.stdout)
    return summary


def run_pytorch(config: Path, workers: int, folder: Path) -> float:
    command = [
        sys.executable,
        str(BENCH / "torch_worker.py"),
        str(config),
        f"{folder}/summary.json",
        f"{folder}/store",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        subprocess.Popen(command, env=environment | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
        for rank in range(workers)
    ]
    try:
        outputs = [process.communicate(timeout=1200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return float(outputs[0])


def data_bytes(config: Path) -> int:
    data = read_config(config)["data"]
    return 4 * int(data["samples"]) * math.prod(int(size) for size in data["shape"].split(","))


def measure(cell: Cell, program: Path, device: str) -> None:
    config = BENCH / "workloads" / f"{cell.workload}.ini"
    with tempfile.TemporaryDirectory() as folder:
        summary = run_ptrain(program, config, cell.layout, device, Path(folder))
        cell.ours.append(summary["step_ms"])
        cell.theirs.append(run_pytorch(config, len(summary["workers"]), Path(folder)))
    cell.resident_bytes = max(worker["peak_resident_bytes"] for worker in summary["workers"]) - data_bytes(
        config
    )
    cell.device = summary["workers"][0]["device_model"]


def print_table(cells: list[Cell]) -> None:
    print(f"{cells[0].device}, PyTorch {version('torch')}, medians of {len(cells[0].ours)} rounds\n")
    print("| workload | layout | ptrain, ms a step | PyTorch | speed ratio | resident beside the data |")
    print("|---|---|--:|--:|--:|--:|")
    for cell in cells:
        times = (
            f"{statistics.median(cell.ours):.2f} | {statistics.median(cell.theirs):.2f} | {cell.ratio():.2f}"
        )
        print(f"| {cell.workload} | {cell.layout} | {times} | {cell.resident_bytes / MEBIBYTE:.0f} MiB |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("workloads", nargs="*", default=["mlp", "wide"], help="files of bench/workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    arguments = parser.parse_args()

    cells = [Cell(workload, layout) for workload in arguments.workloads for layout in arguments.layouts]
    for number in range(1, arguments.rounds + 1):
        for cell in cells:
            measure(cell, arguments.program, arguments.device)
            times = f"{cell.ours[-1]:.2f} ms against {cell.theirs[-1]:.2f}"
            print(f"round {number}: {cell.workload}, {cell.layout}: {times}", file=sys.stderr)
    print_table(cells)
    limits = RESIDENT_LIMIT if arguments.device == "cpu" else {}
    sys.exit(
        any(cell.ratio() < 1 or cell.resident_bytes > limits.get(cell.workload, math.inf) for cell in cells)
    )


if __name__ == "__main__":
    main()
