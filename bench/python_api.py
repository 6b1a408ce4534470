"""Times ptrain.train on a module beside the program on the same layers, arrays and weights."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import torch
import torchvision  # type: ignore[import-untyped]
from torch import nn

from running import output_of

sys.path.insert(0, str(Path(__file__).parent.parent / "python"))
import ptrain  # noqa: E402

MOST_SECONDS, MOST_STEP_RATIO = 0.5, 1.05  # the latter allows for noise: it is the same program


def make_cases() -> dict[str, tuple[nn.Module, tuple[int, ...], int, int]]:
    """Each with its inputs' shape, its batch and its steps."""
    mlp = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    resnet = torchvision.models.resnet18(num_classes=10)
    return {
        "MLP on 179 MiB": (mlp, (60000, 1, 28, 28), 256, 500),
        "ResNet-18": (resnet, (512, 3, 64, 64), 16, 16),
    }


def time_pair(model: nn.Module, shape: tuple[int, ...], batch: int, steps: int) -> tuple[float, float]:
    """The seconds that Python adds, and the ratio of the steps."""
    chance = np.random.default_rng(0)
    x, y = chance.random(shape, dtype=np.float32), chance.integers(10, size=shape[0])
    start = time.perf_counter()
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        run = ptrain.train(model, (x, y), train={"steps": steps, "batch_size": batch}, device={"threads": 1})
    in_python = time.perf_counter() - start
    np.save("x.npy", x)
    np.save("y.npy", y)
    files = ["data.train=x.npy", "data.train_labels=y.npy", f"train.init={run.weights}"]
    start = time.perf_counter()
    alone = json.loads(output_of(os.environ["PTRAIN_PROGRAM"], run.folder / "config.ini", *files, "--json"))
    around_alone = time.perf_counter() - start - alone["train_seconds"]
    return in_python - run.summary["train_seconds"] - around_alone, run.summary["step_ms"] / alone["step_ms"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    os.environ["PTRAIN_PROGRAM"] = str(parser.parse_args().build.resolve() / "ptrain")
    torch.set_num_threads(1)
    has_missed = False
    print("| module | seconds added, at first | later | step, over the program's |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, case in make_cases().items():
            added, ratios = zip(*(time_pair(*case) for _ in range(5)), strict=True)
            later, ratio = statistics.median(added[1:]), statistics.median(ratios)
            print(f"| {name} | {added[0]:.2f} | {later:.2f} | {ratio:.2f} |", flush=True)
            has_missed |= max(added[0], later) > MOST_SECONDS or ratio > MOST_STEP_RATIO
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
