"""Runs that a release has written, on data that later releases read otherwise.

`python release_runs.py PROGRAM` has that release write tests/checkpoints/format-1-runs anew."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from helping import weights, write_config, write_png, write_table

KEPT = Path(__file__).parent.parent / "checkpoints/format-1-runs"
TRAIN = "optimizer = sgd; lr = 0.01; batch_size = 5; steps = 2"


def numbers(*shape, below=251):
    """They look random, and are the same under any NumPy."""
    return (np.arange(np.prod(shape)) ** 3 % 65521 % below).reshape(shape)


def unscaled_table():
    towns, answers = ["Orléans", "paris", "Paris"], ["yes", "Yes", "no"]
    write_table(
        "t.csv", "id,town,x,y", [[i, towns[i % 3], i % 7 / 7, answers[i // 2 % 3]] for i in range(12)]
    )
    Path("t.csv").write_bytes(Path("t.csv").read_text().encode("cp1252"))
    write_config("train = t.csv; categorical = town; validation = 0.25", "o = linear 3", TRAIN)
    return "t.csv"


def large_numbers():
    write_table("t.csv", "id,time", [[f"p{i}", 1_760_000_000 + 50 * i] for i in range(12)])
    write_table("y.csv", "id,y", [[f"p{11 - i}", 900_000_000 + 40 * (i % 5)] for i in range(12)])
    write_config(
        "train = t.csv; train_labels = y.csv; ignore = id; normalize = standard",
        "o = linear 1",
        f"{TRAIN}; loss = mse",
    )
    return "t.csv"


def photos():
    for i in range(6):
        pixels = numbers(6, 2, 2, 4, below=65521)[i].astype("u2" if i < 3 else "u1")
        write_png(f"d/{['cat', 'Cat'][i % 2]}/{i}.png", pixels)
    write_png("d/cat/left-out", np.zeros((2, 2, 3), "u1"))
    write_config("train = d; shape = 3,2,2", "f = flatten; o = linear 2", TRAIN)
    return "d/Cat"


def channels_last():
    np.save("x.npy", numbers(6, 5, 2, 3).astype("u1"))
    np.save("y.npy", numbers(6, 3, 2, below=3))
    write_config("train = x.npy; train_labels = y.npy", "c = conv2d 3 kernel=1", TRAIN)
    return "x.npy"


def wide_tokens():
    numbers(13, below=5).astype("<u4").tofile("t.bin")
    np.save("x.npy", numbers(2, 4, below=5))
    write_config("train = t.bin; context = 4", "e = embedding 5 2; o = linear 5", TRAIN)
    return "x.npy"


CASES = [unscaled_table, large_numbers, photos, channels_last, wide_tokens]


def go_on(ptrain, source):
    """What the run's weights predict, and what they are two steps later."""
    ptrain("predict", "a.ini", "--weights", "run/checkpoints/step-2", "--input", source, "--output", "p.npy")
    ptrain("a.ini", "--resume", "train.steps=3")
    ptrain("a.ini", "--resume", "train.steps=4")
    ptrain("predict", "a.ini", "--weights", "run", "--input", source, "--output", "later.npy")
    return {"before": np.load("p.npy"), "after": np.load("later.npy")} | weights()


def record(case, program):
    def ptrain(*arguments):
        subprocess.run([program, *arguments], check=True, capture_output=True)

    source, kept = case(), KEPT / case.__name__
    ptrain("a.ini")
    shutil.rmtree(kept, ignore_errors=True)
    shutil.copytree("run/checkpoints", kept / "checkpoints")
    found = {
        name: [float(f"{value:.7g}") for value in values.ravel()]
        for name, values in go_on(ptrain, source).items()
    }
    (kept / "expected.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    release = os.path.abspath(sys.argv[1])
    for each in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            record(each, release)
