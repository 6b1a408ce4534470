"""Trains configs/cnn.ini in fp32 and in bf16, and prints the accuracy and the activation memory of each."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LEAST_ACCURACY, WIDEST_GAP, MOST_MEMORY = 0.916, 0.005, 0.6
MEBIBYTE = 1 << 20


def train(command: list[str], *settings: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [*command, *settings, f"output.dir={folder}", "--json"], stdout=subprocess.PIPE, check=True
        )
    summary: dict[str, Any] = json.loads(result.stdout)
    return summary


def peak_of(summary: dict[str, Any]) -> int:
    return sum(worker["peak_allocated_bytes"] for worker in summary["workers"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "ptrain")
    arguments = parser.parse_args()

    accuracy, memory = {}, {}
    print("| precision | test accuracy | activation memory |\n|---|--:|--:|")
    for precision in ("fp32", "bf16"):
        command = [
            str(arguments.program),
            "-n",
            str(arguments.workers),
            str(ROOT / "configs" / "cnn.ini"),
            f"train.precision={precision}",
        ]
        summary = train(command)
        # Only activations grow with the batch, so twice the batch adds one batch's worth of them.
        doubled = train(command, "train.steps=2", f"train.batch_size={2 * sum(summary['layout']['shares'])}")
        accuracy[precision], memory[precision] = summary["test_accuracy"], peak_of(doubled) - peak_of(summary)
        print(f"| {precision} | {accuracy[precision]:.4f} | {memory[precision] / MEBIBYTE:.1f} MiB |")
    gap, share = abs(accuracy["fp32"] - accuracy["bf16"]), memory["bf16"] / memory["fp32"]
    print(f"\nbf16 ends {100 * gap:.2f} points from fp32, with {share:.2f} of its activation memory")
    sys.exit(accuracy["fp32"] < LEAST_ACCURACY or gap > WIDEST_GAP or share > MOST_MEMORY)


if __name__ == "__main__":
    main()
