"""Runs that branch, mix their sources, and last long."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from helping import answer, assert_same_weights, summary, weights, write_config, write_table

MODEL = "tok = embedding 256 8 std=0.1; attn = attention 2; head = linear 256"


@pytest.fixture(autouse=True)
def config(folder):
    chance = np.random.default_rng(0)
    for name, count in ("a", 803), ("b", 161):
        chance.integers(97, 123, count).astype(np.uint16).tofile(f"{name}.bin")
    write_config(
        "train = a.bin; context = 8; validation = 0.1; tokenizer = bytes",
        MODEL,
        "batch_size = 8; pieces = 2; steps = 20; optimizer = muon; ema_decay = 0.9",
    )


def model(run="run", name="model"):
    return Path(run, f"{name}.safetensors").read_bytes()


def lines(run="run", name="metrics"):
    return [json.loads(line) for line in Path(run, f"{name}.jsonl").read_text().splitlines()]


def files_in(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


@pytest.mark.parametrize("data", [[], ["data.train=a.bin,b.bin", "data.probabilities=0.3,0.7"]])
def test_a_branch_with_nothing_changed_is_its_parent(ptrain, data):
    ptrain("a.ini", *data, "output.keep_every=7", "output.checkpoint_every=1", "output.keep_checkpoints=1")
    assert sorted(os.listdir("run/checkpoints")) == ["step-14", "step-20", "step-7"]
    before = files_in("run")
    branch = ["a.ini", *data, "train.resume_from=run/checkpoints/step-7"]
    ptrain(*branch, "output.dir=branch", "train.steps=15", "-n", "2")
    ptrain(*branch, "output.dir=branch", "--resume")
    assert model("branch") == model() and model("branch", "ema") == model("run", "ema")
    assert summary("branch")["parent"] == {"checkpoint": f"{Path.cwd()}/run/checkpoints/step-7", "step": 7}
    assert "Branched after step 7" in Path("branch/report.html").read_text()
    assert "leaves untouched" in ptrain(*branch, "--overwrite", status=2).stderr
    assert (
        "nothing left to do"
        in ptrain("a.ini", *data, "train.resume_from=run", "output.dir=c", status=2).stderr
    )
    assert (
        "train.optimizer was muon"
        in ptrain(*branch, "output.dir=c", "train.optimizer=adamw", status=2).stderr
    )
    assert files_in("run") == before


def rows_seen(ptrain, run, *keys):
    """Row n moves only the weight n, by the same amount each time that it is in a batch."""
    ptrain("a.ini", f"output.dir={run}", *keys)
    return np.rint(weights(run)["a.weight"][0] * 1e6).astype(int)


def write_counters(**sources):
    for name, rows in sources.items():
        np.save(f"{name}.npy", np.eye(30, dtype=np.float32)[rows])
        np.save(f"{name}_y.npy", np.ones((len(rows), 1), np.float32))
    write_config(
        "train = p.npy; train_labels = p_y.npy; normalize = none",
        "a = linear 1 bias=false std=0",
        "loss = mse; optimizer = sgd; batch_size = 4; lr = 2e-6",
    )


def test_a_branch_goes_on_from_its_place_in_the_data(ptrain):
    write_counters(p=range(20), q=range(20, 30))
    assert rows_seen(ptrain, "run", "train.steps=2").sum() == 8
    branch = ["train.resume_from=run", "train.batch_size=6", "train.lr=3e-6"]
    assert list(rows_seen(ptrain, "rest", *branch)) == [1] * 20 + [0] * 10 and summary("rest")["steps"] == 4
    mixed = [
        "data.train=q.npy,p.npy",
        "data.train_labels=q_y.npy,p_y.npy",
        "data.probabilities=1,1",
        "train.steps=6",
    ]
    seen = rows_seen(ptrain, "mixed", *branch, *mixed)
    assert list(seen[:20]) == [1] * 20 and sorted(seen[20:]) == [1] * 8 + [2] * 2
    assert [source["epochs"] for source in summary("mixed")["sources"]] == [1.2, 1.0]
    assert (
        rows_seen(ptrain, "whole", "train.drop_last=true", "train.batch_size=6", "train.lr=3e-6").sum() == 18
    )


def test_a_mixture_has_its_shares_under_any_layout(ptrain):
    write_counters(p=range(20), q=range(20, 25), r=range(25, 30))
    mixed = ["data.train=p.npy, q.npy, r.npy", "data.train_labels=?_y.npy", "train.steps=25"]
    seen = rows_seen(ptrain, "run", *mixed, "data.probabilities=0.2,0.5,0.3")
    assert list(seen) == [1] * 20 + [10] * 5 + [6] * 5
    assert list(rows_seen(ptrain, "three", *mixed, "data.probabilities=2,5,3", "-n", "3")) == list(seen)
    assert (
        "lists 2, but data.train has 3 sources"
        in ptrain("a.ini", *mixed, "data.probabilities=1,1", status=2).stderr
    )


def test_a_jump_of_the_rate_is_refused_with_the_ways_round_it(ptrain):
    ptrain("a.ini", "train.steps=18")
    errors = ptrain("a.ini", "--resume", "train.lr_schedule=cosine", status=2).stderr
    assert "would jump from 0.001 to 2.45e-05" in errors and "train.lr_jump=true" in errors
    advice = errors.split("set ")[-1].split(";")[0].split()
    ptrain("a.ini", "--resume", *advice, "output.log_every=1")
    assert [line["lr"] for line in lines() if line["step"] > 18 and "lr" in line] == [1e-3, 5e-4]
    longer = ["a.ini", "--resume", "train.lr_schedule=wsd", "train.steps=30"]
    assert "train.resume_from" in ptrain(*longer, status=2).stderr
    ptrain(*longer, "train.lr_jump=true")


def test_shards_are_the_file_that_they_were_cut_from(ptrain):
    ptrain("a.ini")
    Path("a [1]").mkdir()
    for i, part in enumerate(np.split(np.fromfile("a.bin", np.uint16), [3, 250, 251, 600])):
        part.tofile(f"a [1]/{i}.bin")
    Path("a [1]/README.txt").write_text("These are tokens.")
    for run, source in ("glob", "a [1]/*.bin"), ("folder", "a [1]"):
        ptrain("a.ini", f"data.train={source}", f"output.dir={run}", "train.steps=9")
        ptrain(f"{run}/config.ini", f"output.dir={run}", "train.steps=20", "--resume", "-n", "2")
        assert model(run) == model()
    held = ptrain(
        "a.ini", "data.train=a [1]", "data.test=a [1]/4.bin", "data.validation=0", "output.dir=held"
    )
    assert "1 file left out" in held.stderr and "74 samples" in held.stdout + held.stderr
    np.array([1, 2, 300], np.uint16).tofile("a [1]/2.bin")
    assert (
        "2.bin: element 2 (counted from 0) is the token 300"
        in ptrain("a.ini", "data.train=a [1]", status=2).stderr
    )
    assert "no file matches" in ptrain("a.ini", "data.train=c*.bin", status=2).stderr


def test_tables_and_records_in_shards(ptrain):
    rows = [(i, "xyz"[i % 3] if i > 20 else 1, i % 2) for i in range(30)]
    write_table("all.csv", "n,kind,label", rows)
    write_table("part0.csv", "n,kind,label", rows[:10])
    Path("part1.csv").write_bytes(
        b"\xef\xbb\xbfn,kind,label\r\n" + "\r\n".join(",".join(map(str, row)) for row in rows[10:20]).encode()
    )
    Path("part2.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows[20:]))
    write_config("train = all.csv; label = label; categorical = kind", "a = linear 2", name="t.ini")
    ptrain("t.ini")
    ptrain("t.ini", "data.train=part*.csv", "output.dir=parts")
    assert_same_weights("parts", "run")
    Path("part2.csv").write_text("n,kind,label\n1,x,0\n2,x,0,7\n")
    assert f"line 3 of {Path.cwd()}/part2.csv" in ptrain("t.ini", "data.train=part*.csv", status=2).stderr
    Path("part2.csv").write_text("kind,n,label\nx,1,0\n")
    assert "part2.csv: its column 1 is 'kind'" in ptrain("t.ini", "data.train=part*.csv", status=2).stderr


def test_a_large_array_is_checked_as_it_is_read(ptrain):
    inputs = np.lib.format.open_memmap("x.npy", "w+", "f4", (70000, 1024))
    inputs[2000, 5] = np.nan
    inputs.flush()
    np.save("y.npy", np.zeros(70000, np.int64))
    write_config("train = x.npy; train_labels = y.npy", "a = linear 2", "shuffle = false; batch_size = 500")
    assert answer(ptrain("a.ini", "train.steps=3", "--json"))["workers"][0]["peak_resident_bytes"] < 200e6
    assert "x.npy: row 2,000 holds nan at element 5" in ptrain("a.ini", "--overwrite", status=2).stderr


def test_a_run_stops_in_time_and_goes_on(ptrain):
    assert answer(ptrain("a.ini", "train.steps=1e9", "train.max_time=0.01s", "--json", "-n", "2")) == {
        "format": 1,
        "steps": 1,
        "stopped": True,
    }
    ptrain("a.ini", "--resume", "train.max_time=1-03:50:00")
    ptrain("a.ini", "output.dir=whole", "train.max_time=3h 50min")
    assert model() == model("whole")
    assert "not a length of time" in ptrain("a.ini", "train.max_time=90", status=2).stderr


def test_an_evaluation_is_bounded_and_a_stop_cuts_it_short(ptrain):
    assert answer(ptrain("a.ini", "output.eval_samples=3", "--json", "output.dir=few"))["test_samples"] == 3
    keys = ["a.ini", "train.steps=1", "data.validation=0.5"]
    assert answer(ptrain(*keys, "train.max_time=0.01s", "--json"))["stopped"]
    assert [line["event"] for line in lines()] == ["train"]
    ptrain(*keys, "--resume")
    ptrain(*keys, "output.dir=whole")
    assert lines()[1:] == lines("whole")[1:] and model("run", "best") == model("whole", "best")
    assert "has finished" in ptrain(*keys, "--resume").stderr


def test_samples_of_text_are_what_generate_writes(ptrain):
    keys = ["a.ini", "output.sample_every=10", "output.sample_prompt=<b>", "-n", "2", "parallel.mode=model"]
    ptrain(*keys)
    first, last = lines(name="samples")
    assert (first["step"], last["step"]) == (10, 20)
    assert (
        last["text"]
        == answer(ptrain("generate", "run", "--prompt", "<b>", "--tokens", "100", "--json"))["text"]
    )
    assert "<b>&#60;b&#62;</b>" in Path("run/report.html").read_text()
    assert "set data.tokenizer" in ptrain(*keys, "data.tokenizer=", status=2).stderr


def test_a_run_that_diverges_leaves_its_summary(ptrain):
    found = answer(ptrain("a.ini", "train.lr=1e30", "--json", "-n", "2", status=1))
    assert (
        found == summary()
        and found["diverged"]
        and "lower train.lr" in found["error"]
        and found["steps"] < 20
    )
    assert "diverged" not in answer(ptrain("a.ini", "--resume", "--json"))


@pytest.mark.parametrize("preset", ["gpt2", "llama"])
def test_a_preset_as_layers_starts_alike_and_loads_its_weights(ptrain, preset):
    rest = "[data]\ntrain = a.bin\ncontext = 8\n[train]\nsteps = 1\nlr = 0\n"
    Path("p.ini").write_text(
        f"[model]\npreset = {preset}\nlayers = 2\nwidth = 64\nheads = 2\n"
        + "context = 8\nvocab = 256\ninit_std = 0.05\n"
        + rest
    )
    Path("l.ini").write_text(ptrain("plan", "p.ini", "--layers").stdout + rest)
    ptrain("p.ini", "output.dir=run")
    ptrain("l.ini", "output.dir=drawn")
    ptrain("l.ini", "output.dir=loaded", "train.seed=1", "train.init=run")
    assert_same_weights("drawn", "run")
    assert_same_weights("loaded", "run")
    name = {"gpt2": "transformer.wte.weight", "llama": "model.layers.1.self_attn.o_proj.weight"}[preset]
    assert weights()[name].std() == pytest.approx(0.05, rel=0.05)


def test_a_branch_keeps_its_parents_encoding_and_its_own_folder(ptrain):
    write_table("t.csv", "x,y,z", [(i, i % 2, i % 3 % 2) for i in range(20)])
    write_config("train = t.csv; label = y", "fc = linear 2", "steps = 4")
    ptrain("a.ini")
    branch = ["a.ini", "train.resume_from=run", "train.steps=8"]
    for key in "data.label=z", "data.normalize=none":
        assert "its parent's model, encoding" in ptrain(*branch, "output.dir=b", key, status=2).stderr
    assert "didn't branch from" in ptrain(*branch, "--resume", status=2).stderr


def test_a_shard_that_shifts_the_windows_hides_no_trained_text(ptrain):
    ptrain("a.ini", "data.validation=0")
    Path("more/logs").mkdir(parents=True)
    Path("more/plot.png").touch()
    Path("more/1.bin").write_bytes(Path("b.bin").read_bytes())
    Path("more/2.bin").write_bytes(Path("a.bin").read_bytes())
    branch = ["a.ini", "data.train=more", "train.resume_from=run", "train.steps=21", "output.dir=branch"]
    assert "trained on the end of the text" in ptrain(*branch, status=2).stderr
    assert "read from its start" in ptrain(*branch, "data.validation=0").stderr


def test_an_average_doesnt_outlive_its_key(ptrain):
    ptrain("a.ini")
    ptrain("a.ini", "--resume", "train.steps=22", "train.ema_decay=")
    assert not Path("run/ema.safetensors").exists()
