"""A run keeps what is in its folder: from other runs, from errors of the disk, and from other users."""

import itertools
import json
import os
import shutil
import signal
import stat
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from tokenizers import ByteLevelBPETokenizer

from helping import assert_same_weights, write_config, write_png, write_table

pytestmark = pytest.mark.usefixtures("folder")
FAULTS = {"LD_PRELOAD": os.environ["PTRAIN_CALL_FAULTS"], "ASAN_OPTIONS": "verify_asan_link_order=0"}


@pytest.fixture(autouse=True)
def table(folder):
    write_table("t.csv", "id,x,y", [[f"p{i}", i * 7 % 31, i % 2] for i in range(40)])
    write_config("train = t.csv; ignore = id; validation = 0.2", "o = linear 2", "steps = 2; batch_size = 4")


@pytest.fixture
def endless(folder):
    """A run that has been paused after its first evaluation."""
    command = [os.environ["PTRAIN_PROGRAM"], "a.ini", "train.steps=1e9", "train.lr=1e-7"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None and not os.path.exists("run/best.safetensors"):
            time.sleep(0.01)
        job.send_signal(signal.SIGSTOP)
        yield job
        job.kill()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_leaves_a_folder_alone_that_is_no_longer_its_own(ptrain, endless):
    os.rename("run", "old")
    ptrain("a.ini", "layers.o=linear 3")
    before = contents("run")
    endless.send_signal(signal.SIGCONT)
    endless.terminate()
    assert endless.wait() == 1
    assert contents("run") == before


def test_a_lock_names_its_holder_where_flock_doesnt_reach_it(ptrain, endless):
    refusal = ptrain("a.ini", "--resume", status=2, CALL_FAULT="local_locks", **FAULTS).stderr
    assert f"another run is writing to run (process {endless.pid} on " in refusal
    endless.kill()
    endless.wait()
    assert "no checkpoint yet, so it begins again" in ptrain("a.ini", "--resume").stderr


def test_another_hosts_lock_holds_while_that_beats(ptrain):
    ptrain("a.ini")
    holder = json.dumps({"host": "far", "pid": 1, "start": 1, "system": "another", "inode": 1})
    has_died = threading.Event()

    def beat():
        with open("run/.lock", "w") as lock:
            for count in itertools.count():
                os.pwrite(lock.fileno(), f"{holder}\n{count}\n".encode(), 0)
                if has_died.wait(0.02):
                    return

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        assert "(process 1 on far)" in ptrain("a.ini", "--resume", "train.steps=3", status=2).stderr
    finally:
        has_died.set()
        thread.join()
    assert "resuming after step 2" in ptrain("a.ini", "--resume", "train.steps=3").stderr


def test_a_run_whose_lock_was_taken_over_stops(endless):
    Path("run/.lock").write_text('{"host": "far"}\n')
    endless.send_signal(signal.SIGCONT)
    endless.terminate()
    assert "another run has taken run over" in endless.communicate()[1]
    assert not os.path.exists("run/checkpoints")


def test_a_resume_without_a_checkpoint_replaces_no_results(ptrain):
    ptrain("a.ini")
    shutil.rmtree("run/checkpoints")
    for name in "model.safetensors", "summary.json", "details.json", "config.ini":
        os.remove(f"run/{name}")
        before = contents("run")
        ptrain("a.ini", "--resume", status=2)
        assert contents("run") == before


def test_a_forgotten_keep_checkpoints_deletes_none(ptrain):
    every = ["a.ini", "--resume", "output.checkpoint_every=1"]
    ptrain(*every, "output.keep_checkpoints=9", "train.steps=3")
    ptrain(*every, "train.steps=5")
    ptrain(*every, "train.steps=8")
    assert sorted(os.listdir("run/checkpoints")) == [f"step-{step}" for step in (1, 2, 3, 7, 8)]
    ptrain("a.ini", "--overwrite")
    assert os.listdir("run/checkpoints") == ["step-2"]


def test_replaced_files_keep_their_mode_and_links(ptrain):
    predict = ["predict", "run", "--input", "t.csv", "--output"]
    ptrain("a.ini")
    ptrain(*predict, "p.csv")
    private = [
        "p.csv",
        *(f"run/{name}" for name in os.listdir("run") if "." in name and "events" not in name),
    ]
    for path in private:
        os.chmod(path, 0o600)
    os.symlink("p.csv", "link.csv")
    Path("p.csv").write_text("stale")
    ptrain(*predict, "link.csv")
    assert os.path.islink("link.csv") and Path("p.csv").read_text().startswith("id,prediction")
    for manner in "--resume", "--overwrite":
        ptrain("a.ini", "train.steps=3", manner)
        assert {stat.S_IMODE(os.stat(path).st_mode) for path in private} == {0o600}
        assert stat.S_IMODE(os.stat("run/checkpoints/step-3").st_mode) == 0o700


def test_a_link_to_the_starting_weights_isnt_written_through(ptrain):
    ptrain("a.ini", "output.dir=first")
    before = contents("first")
    os.mkdir("run")
    os.symlink("../first/model.safetensors", "run/model.safetensors")
    ptrain("a.ini", "--weights", "run", "--overwrite")
    assert contents("first") == before


def test_a_resume_needs_nothing_that_the_run_started_from(ptrain):
    Path("t.txt").write_text("the quick brown fox jumps over the lazy dog. " * 20)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train(["t.txt"], vocab_size=280, show_progress=False)
    os.mkdir("bpe")
    tokenizer.save_model("bpe")
    Path("gpt.ini").write_text("[data]\ntrain = t.txt\n[model]\npreset = gpt2\n[train]\nsteps = 2\n")
    sizes = [f"model.{size}" for size in ("layers=1", "width=8", "heads=2", "context=8", "vocab=280")]
    for config, first in ("a.ini", []), ("gpt.ini", [*sizes, "data.tokenizer=bpe"]):
        ptrain(config, *first, "output.dir=first")
        later = [config, "train.init=first", "data.samples=20", "--resume"]
        ptrain(*later, f"output.dir=whole-{config}", "train.steps=4")
        ptrain(*later, f"output.dir=cut-{config}")
        shutil.rmtree("first")
        ptrain(*later, f"output.dir=cut-{config}", "train.steps=4")
        assert_same_weights(f"cut-{config}", f"whole-{config}")


def test_a_resume_sees_any_change_of_the_data(ptrain):
    large = np.lib.format.open_memmap(
        "x.npy", "w+", "u1", (70_000, 4096)
    )  # of which a quick look takes parts
    np.save("y.npy", np.arange(70_000) % 2)
    write_config("train = x.npy; train_labels = y.npy; samples = 8", "o = linear 2", "steps = 1")
    ptrain("a.ini")
    os.utime("x.npy")
    ptrain("a.ini", "--resume", "train.steps=2")
    large[66] = 1
    large.flush()
    assert "data.train is not what" in ptrain("a.ini", "--resume", "train.steps=3", status=2).stderr

    for name, level in ("a", 0), ("b", 255):
        write_png(f"d/{name}/0.png", np.full((2, 2, 1), level, "u1"))
    write_config("train = d; shape = 1,2,2", "f = flatten; o = linear 2", "steps = 1")
    ptrain("a.ini", "--overwrite")
    write_png("d/a/0.png", np.full((2, 2, 1), 9, "u1"))
    assert "data.train is not what" in ptrain("a.ini", "--resume", "train.steps=2", status=2).stderr


def test_a_rename_that_fails_though_it_was_done_is_no_error(ptrain):
    ptrain("a.ini", "train.steps=4", "output.checkpoint_every=1", CALL_FAULT="repeated_renames", **FAULTS)
    assert sorted(os.listdir("run/checkpoints")) == ["step-3", "step-4"]


@pytest.mark.parametrize("resumes", [False, True])
def test_an_error_of_any_file_system_call_is_taken_for_no_answer(ptrain, folder, resumes):
    """The run ends as if there had been none, or it fails and a resume does."""
    for i in range(4):
        write_png(f"d/{'ab'[i % 2]}/{i}" + ".png" * (i > 0), np.full((2, 2, 1), 60 * i, "u1"))
    write_config(
        "train = d; shape = 1,2,2; validation = 0.25; normalize = standard",
        "f = flatten; o = linear 2",
        "steps = 1",
    )
    ptrain("a.ini", "output.dir=init")
    command = [
        "a.ini",
        "train.init=init",
        "data.normalize=",
        "device.type=cpu",
        "output.keep_checkpoints=1",
        "--resume",
    ]
    ptrain(*command, "output.dir=first")
    command.append(f"train.steps={1 + resumes}")
    ptrain(*command, "output.dir=whole")
    struck = set()
    for ordinal in itertools.count(1):
        shutil.rmtree("run", ignore_errors=True)
        if resumes:
            shutil.copytree("first", "run")
        variables = os.environ | FAULTS | {"CALL_FAULT": str(ordinal)}
        result = subprocess.run(
            [os.environ["PTRAIN_PROGRAM"], *command], env=variables, capture_output=True, text=True
        )
        if "struck " not in result.stderr:
            break
        struck.add(result.stderr.split("struck ")[1].split()[0])
        errors = result.stderr
        if result.returncode != 0:
            assert result.returncode in (1, 2) and "ptrain: error: " in errors, errors
            errors += ptrain(*command).stderr
        assert not resumes or "resuming after step" in errors, errors
        assert not list(Path("run").rglob("*.damaged")), errors
        for name in "model.safetensors", "best.safetensors":
            assert Path("run", name).read_bytes() == Path("whole", name).read_bytes(), errors
        assert Path("run/metrics.jsonl").read_text().count("\n") == 2 + 2 * resumes, errors
    assert struck >= {
        "open",
        "fopen",
        "opendir",
        "readdir",
        "access",
        "write",
        "fsync",
        "rename",
        "unlink",
        "mkdir",
    }
