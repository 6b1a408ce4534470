"""Trains configs/pretrain.ini on Python's standard library, with each optimizer at three rates."""

import argparse
import json
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from running import BENCH, output_of

CONFIG = BENCH.parent / "configs" / "pretrain.ini"
TEXT = f"data.train={sysconfig.get_path('stdlib')}/*.py"
RATES = {"adamw": (5e-4, 1e-3, 2e-3), "muon": (5e-3, 1e-2, 2e-2)}
STEPS = {"adamw": 600, "muon": 420}  # Muon is to reach AdamW's loss in 0.7 of its steps
MOST_SHARE = 1.3  # of the orthogonalising, that any of four workers does
LAYOUTS = {
    "replicas": ["parallel.mode=data"],
    "slices": ["parallel.mode=tensor"],
    "2 stages of 2 replicas": ["parallel.mode=hybrid"],
    "stages": ["parallel.mode=model"],
}


def train(program: Path, optimizer: str, rate: float) -> dict[str, Any]:
    steps = STEPS[optimizer]
    keys = [f"optimizer={optimizer}", f"lr={rate}", f"steps={steps}", f"decay_steps={steps // 3}"]
    with tempfile.TemporaryDirectory() as folder:
        usual = [TEXT, "output.eval_every=1e9", "device.threads=1", f"output.dir={folder}", "--json"]
        return dict(
            json.loads(output_of(program, "-n", "2", CONFIG, *(f"train.{key}" for key in keys), *usual))
        )


def largest_share(program: Path, layout: list[str]) -> float:
    def flops(optimizer: str) -> list[int]:
        plan = output_of(
            program, "plan", "-n", "4", CONFIG, *layout, f"train.optimizer={optimizer}", "--json"
        )
        return [worker["work"]["flops"] for worker in json.loads(plan)["workers"]]

    own = [muon - adamw for muon, adamw in zip(flops("muon"), flops("adamw"), strict=True)]
    return max(own) * len(own) / sum(own)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    program = parser.parse_args().program
    best = {}
    print("| optimizer | steps | rate | validation loss | seconds |\n|---|--:|--:|--:|--:|")
    for optimizer, rates in RATES.items():
        results = []
        for rate in rates:
            run = train(program, optimizer, rate)
            results.append((run["test_loss"], run["train_seconds"]))
            print(
                f"| {optimizer} | {run['steps']} | {rate:g} | "
                f"{run['test_loss']:.3f} | {run['train_seconds']:.1f} |",
                flush=True,
            )
        best[optimizer] = min(results)
    shares = {name: largest_share(program, layout) for name, layout in LAYOUTS.items()}
    print("\nThe largest of four workers' shares of the orthogonalising:")
    print(", ".join(f"{share:.2f} as {name}" for name, share in shares.items()))
    is_ahead = all(muon < adamw for muon, adamw in zip(best["muon"], best["adamw"], strict=True))
    sys.exit(not is_ahead or max(shares.values()) > MOST_SHARE)


if __name__ == "__main__":
    main()
