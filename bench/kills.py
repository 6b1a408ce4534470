"""Kills runs at random moments, resumes each under a random layout, and compares it with an unbroken run.

usage: python3 bench/kills.py [KILLS]
"""

import array
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = os.environ.get("PTRAIN_PROGRAM", str(Path(__file__).resolve().parents[1] / "build/ptrain"))
TOLERANCE = 1e-4
CONFIG = """
[data]
dataset = synthetic
shape = 8
samples = 500
validation = 0.1
[model]
preset = gpt2
layers = 2
width = 16
heads = 2
context = 8
vocab = 50
dropout = 0.1
[train]
steps = 400
batch_size = 14
eps = 1e-3
lr_schedule = cosine
clip_norm = 1
[device]
type = cpu
threads = 1
[output]
log_every = 1
checkpoint_every = 2
"""


def draw_layout(chance: random.Random) -> list[str]:
    workers = chance.randint(1, 4)
    stages = chance.choice([count for count in range(1, 5) if workers % count == 0])
    keys = {
        "mode": "hybrid",
        "stages": stages,
        "micro_batches": chance.randint(1, 4),
        "schedule": chance.choice(["1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble_v"]),
        "shard": chance.choice(["none", "optimizer", "gradients"]),
        "recompute": chance.choice(["false", "true"]),
    }
    return ["-n", str(workers), *(f"parallel.{key}={value}" for key, value in keys.items())]


def family_of(process: int) -> list[int]:
    """The process and its descendants, parents first."""
    children: list[str] = []
    with contextlib.suppress(OSError):
        for path in Path(f"/proc/{process}/task").glob("*/children"):
            children += path.read_text().split()
    return [process, *(member for child in children for member in family_of(int(child)))]


def run_until_killed(command: list[str], chance: random.Random) -> bool:
    """Kills one worker or every process. Returns False if the run finished first."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
        try:
            errors = job.communicate(timeout=chance.uniform(0.05, 1.5))[1]
        except subprocess.TimeoutExpired:
            family = family_of(job.pid)
            for victim in chance.choice([family, family[-1:]]):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim, signal.SIGKILL)
            errors = job.communicate(timeout=60)[1]
    if "damaged" in errors or job.returncode == 2:
        sys.exit(f"{' '.join(command)}\n{errors}")
    return job.returncode != 0


def read_figures(folder: Path) -> tuple[list[tuple[str, int]], list[float]]:
    """The events in their order, and every loss and weight."""
    events = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    weights = (folder / "model.safetensors").read_bytes()
    values = array.array("f", weights[8 + int.from_bytes(weights[:8], "little") :])
    return [(event["event"], event["step"]) for event in events], [*(e["loss"] for e in events), *values]


def main(scratch: Path, wanted: int) -> None:
    os.environ |= {"TMPDIR": str(scratch), "OMPI_MCA_btl_vader_backing_directory": str(scratch)}
    (scratch / "run.ini").write_text(CONFIG)
    base = [PROGRAM, str(scratch / "run.ini"), "--resume"]
    subprocess.run([*base, f"output.dir={scratch}/whole"], check=True, capture_output=True)
    expected_events, expected = read_figures(scratch / "whole")
    chance = random.Random(0)
    kills = in_saves = runs = 0
    largest = 0.0
    while kills < wanted:
        runs += 1
        folder = scratch / f"run-{runs}"
        while run_until_killed([*base, f"output.dir={folder}", *draw_layout(chance)], chance):
            kills += 1
            in_saves += any(folder.glob("checkpoints/step-*.*"))
        events, figures = read_figures(folder)
        difference = max(abs(ours - theirs) for ours, theirs in zip(figures, expected, strict=True))
        if events != expected_events or not difference <= TOLERANCE:
            sys.exit(f"run {runs} differs from the unbroken one, by {difference:.1e}")
        largest = max(largest, difference)
    print(f"{kills} kills, {in_saves} of them within a save, in {runs} runs; all ended within {largest:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 200)
