"""Data that go through the host's cache, and are too large to stay mapped, give what small ones do."""

import gzip
import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helping import answer, assert_same_weights, summary, write_config, write_table

pytestmark = pytest.mark.usefixtures("folder")
FIRST_ROWS = "shuffle = false; steps = 3; batch_size = 12"
GPT = [
    "model.preset=gpt2",
    "model.layers=1",
    "model.width=8",
    "model.heads=1",
    "model.context=64",
    "model.vocab=256",
]
WORDS = np.random.default_rng(0).choice(["red", "green", "blue", "on", "a", "lighthouse"], (997, 12))
TEXTS = [" ".join(words[: 1 + row % 12]) for row, words in enumerate(WORDS)]


def peak(run="run"):
    return max(worker["peak_resident_bytes"] for worker in summary(run)["workers"])


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


def test_workers_that_map_a_table_learn_what_its_reader_did(ptrain):
    count, kinds, classes = 150_000, ["pear", "Apple", "fig", "apple", "apple"], ["west", "east", "north"]
    rows, x = np.arange(count), np.random.default_rng(0).normal(size=count).round(3)
    for part, some in enumerate(np.array_split(rows, 3)):
        write_table(f"x{part}.csv", "id,x,kind", ((7 * row, x[row], kinds[row % 5]) for row in some))
    write_table("y.csv", "id,label", ((7 * row, classes[row % 3]) for row in rows[::-1]))
    data = "train = x?.csv; train_labels = y.csv; categorical = kind; normalize = none"
    write_config(data, "o = linear 3", "steps = 20; pieces = 4")
    ptrain("-n", "3", "a.ini")
    np.save("x.npy", np.column_stack([x, np.eye(3)[np.array([2, 0, 1, 0, 0])[rows % 5]]]))
    np.save("y.npy", np.array([2, 0, 1])[rows % 3])
    write_config(
        "train = x.npy; train_labels = y.npy", "o = linear 3", "steps = 20; pieces = 4", name="b.ini"
    )
    ptrain("b.ini", "output.dir=arrays")
    assert_same_weights("run", "arrays")

    write_table("new.csv", "kind,id,x", (("plum" if row == 99_000 else "fig", f"r{row}", 1) for row in rows))
    told = ptrain("predict", "run", "-n", "2", "--input", "new.csv", "--output", "p.csv").stderr
    assert "line 99,002, column 'kind': training never saw the category 'plum'" in told
    assert [line.split(",")[0] for line in Path("p.csv").read_text().split()[1:]] == [
        f"r{row}" for row in rows
    ]
    with Path("x1.csv").open("a") as table:
        table.write("5,many,fig\n")
    assert f"line 50,002 of {Path.cwd()}/x1.csv" in ptrain("-n", "2", "a.ini", "--overwrite", status=2).stderr
    assert not list(Path().glob("ptrain-data-*/*"))


def test_a_large_table_stays_out_of_memory(ptrain):
    cells = np.random.default_rng(0).integers(10, size=(1000, 200))
    write_table("small.csv", ",".join(f"c{column}" for column in range(200)), cells)
    header, rows = Path("small.csv").read_text().split("\n", 1)
    Path("large.csv").write_text(header + "\n" + rows * 175)  # 266 MiB of doubles
    write_config("train = small.csv; normalize = none", "o = linear 10", FIRST_ROWS)
    ptrain("a.ini")
    ptrain("a.ini", "data.train=large.csv", "output.dir=large")
    assert_same_weights("run", "large")
    shuffled = ["data.normalize=standard", "data.validation=0.1", "train.shuffle=true", "train.steps=500"]
    ptrain("a.ini", "data.train=large.csv", "output.dir=shuffled", *shuffled)
    assert peak("shuffled") < peak() + 40e6


def test_an_array_in_large_pages_stays_out_of_memory(ptrain):
    np.save("x.npy", np.ones((70_000, 1024), "f4"))  # one write, for which Linux may take pages of 2 MiB
    np.save("y.npy", np.zeros(70_000, int))
    write_config("train = x.npy; train_labels = y.npy", "o = linear 2", "steps = 50")
    ptrain("a.ini")
    assert peak() < 120e6


def test_more_shards_than_descriptors_stay_out_of_memory(ptrain):
    tokens = np.random.default_rng(0).integers(11, 200, size=300 * 200_000, dtype="u2")  # without a line feed
    for part, some in enumerate(np.split(tokens, 300)):
        np.save(f"part{part:03}.npy", some)
    np.save("all.npy", tokens)
    write_config("train = all.npy", "", "steps = 30")
    ptrain("a.ini", *GPT)
    command = [os.environ["PTRAIN_PROGRAM"], "a.ini", *GPT, "data.train=part*.npy", "output.dir=parts"]
    subprocess.run(
        command, check=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    )
    assert_same_weights("run", "parts")
    assert max(peak(), peak("parts")) < 110e6


@pytest.mark.parametrize("has_labels", [False, True], ids=["records", "passages"])
def test_many_records_stay_out_of_memory(ptrain, has_labels):
    records = [{"text": text, "label": "bca"[row % 3]} for row, text in enumerate(TEXTS)]
    write_lines("small.jsonl", records)
    for part in range(2):
        Path(f"part{part}.jsonl").write_text(Path("small.jsonl").read_text() * 250)
    Path("part2.jsonl").write_bytes(gzip.compress(Path("small.jsonl").read_bytes()))
    layers = "e = embedding 256 4; " + ("p = pool mean; o = linear 3" if has_labels else "o = linear 256")
    write_config("train = small.jsonl; tokenizer = bytes; context = 64", layers, FIRST_ROWS)
    ptrain("a.ini")
    ptrain("-n", "1", "a.ini", "data.train=part?.jsonl", "output.dir=large")
    assert_same_weights("run", "large")
    assert peak("large") < peak() + 30e6


def test_records_of_several_packings_are_each_scored_once(ptrain):
    write_lines("small.jsonl", ({"text": text[:9]} for text in TEXTS))
    for part in range(2):
        Path(f"part{part}.jsonl").write_text(Path("small.jsonl").read_text() * 45)
    write_config("train = small.jsonl; tokenizer = bytes", "", "steps = 20; lr = 0.03; batch_size = 256")
    ptrain("a.ini", *GPT)
    padded = answer(ptrain("eval", "run", "data.test=small.jsonl", "--json"))
    packed = answer(ptrain("eval", "run", "-n", "2", "data.test=part?.jsonl", "data.pack=true", "--json"))
    assert packed["test_loss"] == pytest.approx(padded["test_loss"], rel=1e-5)


def test_a_window_of_tokens_may_lie_in_shards_of_two_types(ptrain):
    tokens = np.random.default_rng(0).integers(200, size=3_000_000)
    np.save("a0.npy", tokens[:100].astype("i4"))
    np.save("a1.npy", tokens[100:300].astype("i8"))
    np.save("a2.npy", tokens[300:].astype("u2"))
    np.save("small.npy", tokens[:10_000])
    write_config("train = small.npy", "", FIRST_ROWS)
    ptrain("a.ini", *GPT)
    ptrain("a.ini", *GPT, "data.train=a?.npy", "output.dir=large")
    assert_same_weights("run", "large")
