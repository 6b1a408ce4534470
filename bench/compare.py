"""Runs the workloads on ptrain, PyTorch and JAX in turns, one thread a worker, and prints tables of them."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cells import (
    CROWD,
    LARGE,
    MEGAFLOPS,
    ONE,
    REPLICAS,
    SHARDS,
    SHORT,
    SLICES,
    STAGES,
    THREADS,
    Cell,
    Manner,
    Turn,
)
from results import LEAST_SCALING, MISSED, chart_of, rival_lines, scaling_lines, target_lines
from running import BENCH, output_of, pytorch_command, write_layers

JAX = BENCH.parent / ".tools/jax/bin/python"


def on_core(index: int) -> list[str]:
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[index])]


class Bench:
    def __init__(self, program: Path, device: str, folder: Path) -> None:
        self.program, self.device, self.folder = program, device, folder
        self.device_model = self.jax_version = ""
        flags = ["-O3", "-march=native", "-ffp-contract=fast"]
        output_of(os.environ.get("CC", "cc"), *flags, BENCH / "peak.c", "-o", folder / "peak")

    def train(self, cell: Cell, prefix: list[str], *keys: str) -> dict[str, Any]:
        layout, config = cell.layout, BENCH / "workloads" / f"{cell.workload}.ini"
        settings = [layout.setting, f"device.type={self.device}", f"device.threads={layout.threads}", *keys]
        command = [self.program, "-n", str(layout.workers), config, *settings, "--overwrite", "--json"]
        summary: dict[str, Any] = json.loads(output_of(*prefix, *map(str, command)))
        return summary

    def run_ptrain(self, cell: Cell) -> dict[str, Any]:
        is_held = cell.layout == ONE and self.device == "cpu"  # or its loader would use the second core
        summary = self.train(cell, on_core(0) * is_held, f"output.dir={self.folder}/run")
        write_layers(self.program, BENCH / "workloads" / f"{cell.workload}.ini", [], self.folder)
        return summary

    def run_halves(self, cell: Cell) -> float:
        """Two runs at once that needn't talk, each with a core and half of the batch."""

        def run(core: int) -> float:
            keys = [f"train.batch_size={cell.batch_size // 2}", f"output.dir={self.folder}/half-{core}"]
            return float(self.train(Cell(cell.workload, ONE), on_core(core), *keys)["step_ms"])

        with ThreadPoolExecutor() as pool:
            return max(pool.map(run, range(2)))

    def run_jax(self, steps: int) -> float:
        """XLA takes a thread for each core that it may use."""
        command = [JAX, BENCH / "jax_worker.py", self.folder / "layers.ini", steps]
        report = json.loads(output_of(*on_core(0), *map(str, command)))
        self.jax_version = report["version"]
        return float(report["step_ms"])

    def run_pytorch(self, workers: int, manner: Manner, steps: int) -> list[dict[str, Any]]:
        """Under the layout of ptrain's last run. Returns each worker's report."""
        (self.folder / "store").unlink(missing_ok=True)
        command = pytorch_command(self.folder, steps, manner.micro_batches, manner.is_compiled)
        environment = os.environ | {
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "THP_MEM_ALLOC_ENABLE": "1",  # huge pages, which ptrain has too
        }
        processes = [
            subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment | {"RANK": str(rank)},
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(workers)
        ]
        try:
            outputs = [process.communicate(timeout=1200)[0] for process in processes]
        finally:
            for process in processes:
                process.kill()
        if any(process.returncode != 0 for process in processes):
            sys.exit("PyTorch has failed, for the reason above")
        return [json.loads(output.splitlines()[-1]) for output in outputs]  # after gloo's own lines

    def choose_manner(self, cell: Cell, summary: dict[str, Any]) -> Manner:
        """By short runs: first the number of micro-batches, and then whether to compile."""
        times: dict[Manner, float] = {}

        def fastest_with(*manners: Manner) -> Manner:
            for manner in manners:
                reports = self.run_pytorch(cell.layout.workers, manner, max(summary["steps"] // 5, 4))
                times[manner] = reports[0]["step_ms"]
                print(
                    f"{cell.workload}, {cell.layout.name}: {manner}: {times[manner]:.2f} ms", file=sys.stderr
                )
                if not manner.is_compiled:  # whose compiler would count too
                    resident = max(report["resident_bytes"] for report in reports)
                    cell.their_bytes = min(cell.their_bytes or resident, resident)
            return min(times, key=times.__getitem__)

        eager = fastest_with(*map(Manner, (2, 4, 8) if cell.layout == STAGES else (1,)))
        return fastest_with(replace(eager, is_compiled=True))

    def run_peak(self) -> float:
        """The best of some tries: a busy host can only lower it, which would flatter the share."""
        return max(map(float, output_of(*on_core(0), self.folder / "peak").split()))

    def take_turn(self, cell: Cell) -> dict[str, Any]:
        """A run of ptrain, with its yardsticks right beside it, since the machine's speed drifts."""
        peak = self.run_peak()
        summary = self.run_ptrain(cell)
        turn = Turn(summary["step_ms"], max(peak, self.run_peak()))
        cell.batch_size = sum(summary["layout"]["shares"])
        if self.device == "cpu" and cell.layout in (REPLICAS, STAGES):
            turn.ceiling = self.run_halves(cell)
            cell.bubble = 1 / (summary["layout"]["micro_batches"] + 1) if cell.layout == STAGES else 0
        if self.device == "cpu" and cell.layout == ONE and JAX.exists():
            turn.jitted = self.run_jax(summary["steps"])
        cell.turns.append(turn)
        return summary

    def measure(self, cell: Cell) -> None:
        if cell.layout.has_rival and not cell.manner:
            cell.manner = self.choose_manner(cell, self.run_ptrain(cell))
        has_close_targets = self.device == "cpu" and cell.layout in (ONE, REPLICAS, STAGES)
        for _ in range(3 if has_close_targets else 1):
            summary = self.take_turn(cell)
        if cell.manner:
            cell.theirs.append(
                self.run_pytorch(cell.layout.workers, cell.manner, summary["steps"])[0]["step_ms"]
            )
        cell.ours.append(summary["step_ms"])
        cell.starts.append(summary["start_seconds"])
        cell.our_bytes = max(worker["peak_resident_bytes"] for worker in summary["workers"])
        self.device_model = summary["workers"][0]["device_model"]


def list_cells(workloads: list[str], on_cpu: bool) -> list[Cell]:
    has_bf16 = not on_cpu or "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    layouts = [ONE, REPLICAS, STAGES, SHARDS, SLICES, *[SHORT] * has_bf16, *[THREADS, CROWD] * on_cpu]
    return [
        Cell(workload, layout)
        for workload in workloads
        for layout in layouts
        if workload in {CROWD: LEAST_SCALING[CROWD], SHARDS: LARGE, SLICES: LARGE}.get(layout, workloads)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("workloads", nargs="*", default=list(MEGAFLOPS), help="files of bench/workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    arguments = parser.parse_args()
    on_cpu = arguments.device == "cpu" or (
        arguments.device == "auto" and "cuda:0" not in output_of(arguments.program, "devices")
    )
    if on_cpu:  # both sides get the same two cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    cells = list_cells(arguments.workloads, on_cpu)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.program, "cpu" if on_cpu else "cuda", Path(folder))
        for number in range(1, arguments.rounds + 1):
            for cell in cells:
                bench.measure(cell)
                rival = f" against {cell.theirs[-1]:.2f}" if cell.theirs else ""
                print(
                    f"round {number}: {cell.workload}, {cell.layout.name}: {cell.ours[-1]:.2f} ms{rival}",
                    file=sys.stderr,
                )

    rivalled = [cell for cell in cells if cell.theirs]
    peaks = sorted(turn.peak for cell in cells for turn in cell.turns)
    peak = f" at {statistics.median(peaks):.0f} GFLOP/s a core ({peaks[0]:.0f} to {peaks[-1]:.0f})" * on_cpu
    title = f"{bench.device_model}{peak}, PyTorch {version('torch')}, medians of {arguments.rounds} rounds"
    lines = [title, "", *rival_lines(rivalled, on_cpu)]
    if on_cpu:
        lines += ["", f"JAX {bench.jax_version}", "", *target_lines(cells), "", *scaling_lines(cells)]
    print("\n".join(lines))
    if arguments.chart:
        arguments.chart.write_text(chart_of(rivalled, f"Speed over PyTorch's. {title}"))
    sys.exit(any(MISSED in line for line in lines))


if __name__ == "__main__":
    main()
