"""What saving and losing a worker cost: snapshots, a kill, a stall, and the pause for a checkpoint."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from failures import workers_of
from running import BENCH, output_of

WORKLOADS = ("mlp", "wide", "cnn", "gpt")
MOST_LOST_SECONDS, MOST_SECONDS_TO_STEP, MOST_SNAPSHOT_SHARE, MOST_PAUSE_SHARE = 5, 5, 0.03, 0.2
TIMEOUT = 2
WORKERS = 2


def watch_snapshots(folder: Path, seconds: float) -> float:
    """The most that a kill would have lost: from a snapshot's beginning until the next one is whole."""
    begun: dict[str, float] = {}
    whole: dict[str, float] = {}
    start = time.monotonic()
    while time.monotonic() - start < seconds or len(whole) < 3:
        for path in folder.glob("checkpoints/step-*"):
            step, _, kind = path.name.partition(".")
            begun.setdefault(step, time.monotonic())
            if kind == "snapshot":
                whole.setdefault(step, time.monotonic())
        time.sleep(0.02)
    steps = list(whole)
    return max(whole[later] - begun[earlier] for earlier, later in zip(steps[1:], steps[2:], strict=False))


def await_restarts(folder: Path, count: int) -> Any:
    while len(restarts := json.loads((folder / "details.json").read_text())["restarts"]) < count:
        time.sleep(0.05)
    return restarts[-1]


def seconds_to_step(job: "subprocess.Popen[bytes]", folder: Path, number: int, restarts: int) -> float:
    victim, start = workers_of(job.pid)[-1], time.monotonic()
    os.kill(victim, number)
    await_restarts(folder, restarts)
    return time.monotonic() - start


def break_workload(program: Path, workload: str, seconds: float) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as name:
        keys = [f"output.dir={name}", "train.steps=1e9", "device.threads=1", f"device.timeout={TIMEOUT}"]
        command = [str(program), "-n", f"1:{WORKERS}", str(BENCH / "workloads" / f"{workload}.ini"), *keys]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
            lost = watch_snapshots(Path(name), seconds)
            after_kill = seconds_to_step(job, Path(name), signal.SIGKILL, 1)
            job.send_signal(signal.SIGUSR2)
            await_restarts(Path(name), 2)
            after_stall = seconds_to_step(job, Path(name), signal.SIGSTOP, 3) - TIMEOUT
            job.terminate()
    return lost, after_kill, after_stall


def snapshot_share(program: Path, workload: str, seconds: float) -> float:
    """Worker 0's pauses and its writer's processor time, since whole runs vary by more than those."""
    config = BENCH / "workloads" / f"{workload}.ini"
    with tempfile.TemporaryDirectory() as name:
        command: list[str | Path] = [
            program,
            "-n",
            f"1:{WORKERS}",
            config,
            f"output.dir={name}",
            "device.threads=1",
            "--json",
            "--overwrite",
            "output.keep_checkpoints=0",
        ]
        steps = round(seconds * 1e3 / json.loads(output_of(*command))["step_ms"])
        summary = json.loads(output_of(*command, f"train.steps={steps}"))
    return float(
        (summary["save_pause_seconds"] + summary["save_background_seconds"]) / summary["train_seconds"]
    )


def checkpoint_pause(program: Path, is_async: bool) -> float:
    keys = [
        "data.shape=8",
        "train.batch_size=4",
        "train.precision=fp32",
        "device.attention=auto",
        "train.steps=5",
    ]
    keys += ["output.checkpoint_every=4", "output.keep_checkpoints=0", f"output.async_save={is_async}"]
    with tempfile.TemporaryDirectory() as name:
        config = BENCH / "workloads" / "gpt2_124m.ini"
        return float(
            json.loads(output_of(program, "-n", "4", config, f"output.dir={name}", "--json", *keys))[
                "save_pause_seconds"
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--rounds", type=int, default=1, help="of the checkpoint of GPT-2 124M")
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    given = parser.parse_args()
    has_missed = False
    print("| workload | most work lost | kill to step | stall to step, less the timeout | snapshots' share |")
    print("|---|--:|--:|--:|--:|")
    for workload in given.workloads:
        lost, after_kill, after_stall = break_workload(given.program, workload, given.seconds)
        share = snapshot_share(given.program, workload, given.seconds)
        has_missed |= (
            lost > MOST_LOST_SECONDS
            or max(after_kill, after_stall) > MOST_SECONDS_TO_STEP
            or share > MOST_SNAPSHOT_SHARE
        )
        print(
            f"| {workload} | {lost:.1f} s | {after_kill:.1f} s | {after_stall:.1f} s | {share:.1%} |",
            flush=True,
        )
    if given.rounds > 0:
        background, through_first = (
            statistics.median(checkpoint_pause(given.program, is_async) for _ in range(given.rounds))
            for is_async in (True, False)
        )
        print(
            f"\nA checkpoint of GPT-2 124M on 4 workers: {background:.2f} s, "
            f"and {through_first:.2f} s through worker 0"
        )
        has_missed |= background > MOST_PAUSE_SHARE * through_first
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
