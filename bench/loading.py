"""Measures how fast data load, the memory that they take, and how long a step waits for its batch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 5
ONE_STEP = "[train]\nsteps = 1\nbatch_size = 1\n"
LINEAR = "[layers]\nout = linear 10\n" + ONE_STEP
TINY_GPT = "[model]\npreset = gpt2\nlayers = 1\nwidth = 8\nheads = 1\ncontext = 8\n" + ONE_STEP


class Bench:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder
        self.has_missed = False

    def train(self, *arguments: str) -> dict[str, Any]:
        command = [
            str(self.program),
            *arguments,
            "device.type=cpu",
            "output.dir=run",
            "--overwrite",
            "--json",
        ]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stderr.decode())
        summary: dict[str, Any] = json.loads(result.stdout)
        return summary

    def seconds(self, config: str, *arguments: str) -> float:
        """Of a whole run of one step, at its fastest."""
        (self.folder / "a.ini").write_text(config)
        times = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            self.train("a.ini", "device.threads=1", *arguments)
            times.append(time.perf_counter() - start)
        return min(times)

    def report(self, what: str, figure: str, target: str, is_met: bool) -> None:
        print(f"| {what} | {figure} | {target}{'' if is_met else ', missed'} |", flush=True)
        self.has_missed |= not is_met


def write_table(path: Path, rows: int) -> list[str]:
    random = np.random.default_rng(0)
    lines = [
        f"r{row},{'abc'[row % 3]},"
        + ",".join(f"{value:.6g}" for value in random.normal(size=20))
        + f",c{row % 10}\n"
        for row in range(1000)
    ]
    header = "id,kind," + ",".join(f"x{column}" for column in range(20)) + ",label\n"
    with path.open("w") as table:
        table.writelines([header, *["".join(lines)] * (rows // 1000)])
    return [f"data.train={path}", "data.ignore=id", "data.categorical=kind"]


def write_array(path: Path, rows: int) -> list[str]:
    np.save(path.with_suffix(".x.npy"), np.ones((rows, 200), np.float32))
    np.save(path.with_suffix(".y.npy"), np.arange(rows) % 10)
    return [f"data.train={path.with_suffix('.x.npy')}", f"data.train_labels={path.with_suffix('.y.npy')}"]


def measure_growth(bench: Bench, name: str, write: Callable[[Path, int], list[str]]) -> float:
    """Returns the seconds that the largest file adds to a run."""
    idle, few, many = (
        bench.seconds(LINEAR, *write(bench.folder / name, rows)) for rows in (1000, 101_000, 1_001_000)
    )
    growth = (many - idle) / (few - idle)
    bench.report(f"{name}: time for ten times the rows", f"{growth:.1f} times", "at most 12", growth <= 12)
    return many - idle


def measure_tokenizer(bench: Bench) -> None:
    """The model is tiny, so that reading the text is the work. The words are the manual's and the code's."""
    text = "".join(
        path.read_text() for pattern in ("docs/*.md", "*/*.[ch]") for path in sorted(ROOT.glob(pattern))
    )
    times = []
    for size in (1000, 20_000_000):
        (bench.folder / "a.txt").write_text((text * (1 + size // len(text)))[:size])
        times.append(bench.seconds(TINY_GPT, "data.train=a.txt", "data.tokenizer=hf:distilbert/distilgpt2"))
    speed = 20 / (times[1] - times[0])
    bench.report("tokenizing", f"{speed:.1f} MB/s", "at least 5", speed >= 5)


def write_texts(path: Path, rows: int) -> list[str]:
    """Of 100 bytes each. Any other suffix than .jsonl makes them one text."""
    line = "{}" if path.suffix != ".jsonl" else '{{"text": "{}", "label": "c{}"}}'
    lines = "".join(line.format(f"{row:10}" * 10, row % 10) + "\n" for row in range(1000))
    with path.open("w") as texts:
        texts.writelines([lines] * (rows // 1000))
    return [f"data.train={path}", "data.tokenizer=bytes", "data.context=128"]


def measure_memory(bench: Bench) -> None:
    """The table and the array are larger than those that stay mapped."""
    steps, embedding = "[train]\nsteps = 200\nbatch_size = 32\n", "[layers]\ne = embedding 256 8\n"
    for what, name, write, rows, layers in (
        ("text", "a.txt", write_texts, 300_000, embedding + "out = linear 256\n"),
        ("records", "a.jsonl", write_texts, 300_000, embedding + "out = linear 256\n"),
        (
            "texts to classify",
            "a.jsonl",
            write_texts,
            300_000,
            embedding + "p = pool mean\nout = linear 10\n",
        ),
        ("table", "a.csv", write_table, 1_700_000, "[layers]\nout = linear 10\n"),
        ("array", "a", write_array, 400_000, "[layers]\nout = linear 10\n"),
    ):
        (bench.folder / "a.ini").write_text(layers + steps)
        small, large = (
            bench.train("a.ini", "device.threads=1", *write(bench.folder / name, count))["workers"][0][
                "peak_resident_bytes"
            ]
            for count in (rows, 10 * rows)
        )
        for path in bench.folder.glob("a.*"):
            path.unlink()
        figure = f"{small / 1e6:.0f} and {large / 1e6:.0f} MB"
        bench.report(
            f"{what}: peak resident, then at ten times the size",
            figure,
            "at most 1.2 times",
            large <= 1.2 * small,
        )


def write_photos(folder: Path) -> None:
    """Of ImageNet's usual size, and with as much detail."""
    random = np.random.default_rng(0)
    for number in range(160):
        path = folder / f"class{number % 2}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(125, 167, 3), dtype=np.uint8)).resize((500, 375)).save(
            path, quality=92
        )


def measure_wait(bench: Bench, name: str, *arguments: str) -> None:
    summary = bench.train(str(ROOT / "configs" / name), *arguments)
    share = max(worker["batch_wait_seconds"] for worker in summary["workers"]) / summary["train_seconds"]
    workers = len(summary["workers"])
    bench.report(
        f"{name} on {workers} worker{'s' * (workers > 1)}: waiting for batches",
        f"{share:.1%} of a step",
        "under 3%",
        share < 0.03,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "ptrain")
    program = parser.parse_args().program.resolve()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(program, Path(folder))
        print("| what | measured | target |\n|---|--:|---|")
        seconds = measure_growth(bench, "CSV", write_table)
        speed = os.path.getsize(bench.folder / "CSV") / seconds / 1e6
        bench.report("CSV: loading", f"{speed:.0f} MB/s", "at least 100", speed >= 100)
        measure_growth(bench, "npy", write_array)
        measure_tokenizer(bench)
        measure_memory(bench)
        for workers in ("1", "2"):
            measure_wait(bench, "mlp.ini", "-n", workers, "train.epochs=2")
            measure_wait(bench, "cnn.ini", "-n", workers, "train.steps=200")
        write_photos(bench.folder / "photos")
        measure_wait(bench, "photos.ini", "data.train=photos", "train.epochs=2")
    sys.exit(bench.has_missed)


if __name__ == "__main__":
    main()
