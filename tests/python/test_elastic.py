"""Runs that lose workers, and the snapshots and rescues that they go on from."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from helping import answer, summary, write_config

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from failures import read_result, workers_of

PROGRAM = os.environ["PTRAIN_PROGRAM"]
MPIRUN = [os.environ["PTRAIN_MPIRUN"], "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
IS_SIMULATED = "SIMULATED_GPUS" in os.environ
ON_GPUS = pytest.mark.skipif(not IS_SIMULATED, reason="it is for the simulated GPUs")
ENDLESS = ["a.ini", "train.steps=1e9", "output.snapshot_every=0.05"]


@pytest.fixture(autouse=True)
def config(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    write_config(
        "dataset = synthetic; shape = 2,4,4; samples = 200; validation = 0.1",
        "c = conv2d 4; n = batchnorm; f = flatten; a = linear 8; r = relu; b = linear 8; o = linear 4",
        "pieces = 4; batch_size = 16",
    )
    Path("a.ini").write_text(Path("a.ini").read_text().replace("[output]", "[output]\nlog_every = 1"))


def start(*command):
    with open("log", "w") as log:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)


def wait_for(job, condition):
    while not condition():
        assert job is None or job.poll() is None, Path("log").read_text()
        time.sleep(0.01)


def restarts():
    return json.loads(Path("run/details.json").read_text())["restarts"]


def saves(pattern="*.snapshot"):
    return sorted(path.name for path in Path("run/checkpoints").glob(pattern))


def last_step():
    return json.loads(Path("run/metrics.jsonl").read_text().rpartition("\n")[0].splitlines()[-1])["step"]


def assert_goes_on_as_if_unbroken(ptrain, *keys):
    steps = f"train.steps={last_step() + 3}"
    assert "resuming after step" in ptrain("a.ini", "-n", "1", steps, "--resume", *keys).stderr
    ptrain("a.ini", "-n", "1", steps, "output.dir=whole", *keys)
    assert read_result("run") == read_result("whole")


def test_a_run_shrinks_and_grows_and_changes_no_bit(ptrain):
    job = start(
        PROGRAM,
        "-n",
        "2:4",
        *ENDLESS,
        "--json",
        "parallel.mode=hybrid",
        "parallel.split=b",
        "device.timeout=3",
    )
    wait_for(job, saves)
    config = Path("a.ini").read_text()
    Path("a.ini").write_text(config.replace("[train]", "[train]\nlr = 0.1"))  # for the next experiment
    os.kill(workers_of(job.pid)[0], signal.SIGKILL)
    wait_for(job, restarts)
    Path("a.ini").write_text(config)
    job.send_signal(signal.SIGUSR2)
    wait_for(job, lambda: len(restarts()) == 2)
    os.kill(workers_of(job.pid)[2], signal.SIGSTOP)
    wait_for(job, lambda: len(restarts()) == 3)
    job.terminate()
    assert json.loads(job.communicate()[0])["stopped"] and job.returncode == 143
    log = Path("log").read_text()
    assert "leaving out slot 0" in log and "taking back slot 0" in log and "leaving out slot 2" in log
    assert "for 3 workers, the layout changes from mode=hybrid split=b to mode=" in log
    assert f"step-{last_step()}" in saves("*") and not saves()
    assert_goes_on_as_if_unbroken(ptrain)
    killed, grown, stalled = summary()["restarts"]
    assert [killed["workers"], grown["workers"], stalled["workers"], grown["lost_steps"]] == [3, 4, 3, 0]
    assert 0 < killed["step"] < grown["step"] <= stalled["step"] and stalled["seconds"] > 0
    assert 0 < summary()["goodput"] < 1
    page = Path("run/report.html").read_text()
    assert "ended by signal 9" in page and f"resumed after step {killed['step']}<" in page


def test_a_slot_returns_at_a_checkpoint_and_too_few_end_the_run(ptrain):
    job = start(PROGRAM, "-n", "2:3", *ENDLESS, "output.checkpoint_every=50")
    wait_for(job, saves)
    os.kill(workers_of(job.pid)[1], signal.SIGKILL)
    wait_for(job, lambda: restarts() and restarts()[-1]["workers"] == 3)
    job.terminate()
    job.communicate()
    job = start(PROGRAM, "-n", "2:2", *ENDLESS, "--resume")
    wait_for(job, saves)
    os.kill(workers_of(job.pid)[1], signal.SIGKILL)
    job.communicate()
    assert job.returncode == 1 and not saves()
    assert (
        "1 of 2 workers is left, and -n asks for at least 2. The cause: a worker was ended by signal 9"
        in Path("log").read_text()
    )
    assert_goes_on_as_if_unbroken(ptrain)


def test_fewer_workers_get_a_layout_that_fits_their_memory(ptrain):
    write_config(
        "dataset = synthetic; shape = 64",
        "a = linear 512; r = relu; b = linear 512; o = linear 4",
        "batch_size = 4096",
    )
    need = answer(ptrain("plan", "a.ini", "-n", "2", "--json"))["workers"][0]["peak_reserved_bytes"]
    job = start(PROGRAM, "-n", "1:2", *ENDLESS, f"device.memory_limit={need}B,{need}B")
    wait_for(job, saves)
    os.kill(workers_of(job.pid)[0], signal.SIGKILL)
    wait_for(job, restarts)
    job.terminate()
    job.communicate()
    assert (
        "for 1 worker, the layout changes from mode=data to mode=data micro_batches="
        in Path("log").read_text()
    )


def test_the_last_worker_goes_on_whatever_the_keys_were_for(ptrain):
    job = start(PROGRAM, "-n", "1:2", *ENDLESS, "parallel.mode=hybrid", "parallel.stages=2", "train.slices=2")
    wait_for(job, saves)
    os.kill(workers_of(job.pid)[0], signal.SIGKILL)
    wait_for(job, restarts)
    job.terminate()
    job.communicate()
    assert "for 1 worker, the layout changes" in Path("log").read_text()


def test_an_error_that_would_come_again_starts_nothing_again(ptrain):
    errors = ptrain("-n", "1:2", *ENDLESS, "train.lr=1e30", "train.optimizer=sgd", status=1).stderr
    assert "lower train.lr" in errors and "restart" not in errors
    assert "the larger first" in ptrain("-n", "3:2", "a.ini", status=2).stderr
    assert "is for training" in ptrain("bench", "-n", "1:2", "a.ini", status=2).stderr


def test_hosts_come_from_a_file_as_people_save_it_or_from_slurm(ptrain):
    Path("hosts").write_bytes(b"\xef\xbb\xbf# ours\r\nlocalhost  slots = 2 max_slots=4\r\n\r\n")
    assert len(answer(ptrain("-n", "1:2", "a.ini", "--hostfile", "hosts", "--json"))["workers"]) == 2
    Path("hosts").write_text("localhost\nlocalhost gpus=2\n")
    assert "hosts: line 2: 'gpus'" in ptrain("-n", "1:2", "a.ini", "--hostfile", "hosts", status=2).stderr
    Path("scontrol").write_text('#!/bin/sh\necho "$*" >asked; echo localhost; echo localhost\n')
    Path("scontrol").chmod(0o755)
    ptrain(
        "-n",
        "1:2",
        "a.ini",
        "--overwrite",
        SLURM_JOB_NUM_NODES="2",
        PATH=f"{os.getcwd()}:{os.environ['PATH']}",
    )
    assert Path("asked").read_text() == "show hostnames\n"


@pytest.mark.parametrize(("mode", "send"), [("data", 601), ("model", 598), ("model", 600)])
def test_workers_that_mpirun_kills_at_a_signal_leave_a_checkpoint_from_cpus_or_gpus(ptrain, mode, send):
    """No step ends after the signal, as where one outlasts mpirun. The last is held in an evaluation."""
    keys = ["output.eval_every=2", "device.transport=mpi"]
    held = ["-x", f"LD_PRELOAD={os.environ['PTRAIN_HELD_SEND']}", "-x", f"HELD_SEND={send}"]
    held += ["-x", "PTRAIN_SYNCHRONOUS_SENDS=1"]
    job = start(
        *MPIRUN, *held, "-np", "2", PROGRAM, "a.ini", "train.steps=1e9", f"parallel.mode={mode}", *keys
    )
    wait_for(job, lambda: "held\n" in Path("log").read_text())
    job.terminate()
    job.communicate()
    wait_for(None, lambda: saves("step-*[0-9]") and not saves("*.partial*"))
    assert IS_SIMULATED or saves("*") == [f"step-{last_step()}"]
    assert_goes_on_as_if_unbroken(ptrain, *keys)


def test_a_run_may_keep_no_checkpoint(ptrain):
    ptrain("a.ini", "output.keep_checkpoints=0", "output.snapshot_every=1e-9")
    assert not os.path.exists("run/checkpoints") and os.path.exists("run/model.safetensors")
    os.rename("run", "finished")
    job = start(PROGRAM, "a.ini", "train.steps=1e9", "output.keep_checkpoints=0")
    wait_for(job, Path("run/best.safetensors").exists)
    job.terminate()
    job.communicate()
    assert_goes_on_as_if_unbroken(ptrain, "output.keep_checkpoints=0")
    assert not os.path.exists("run/checkpoints")


def test_the_plan_has_the_copy_and_the_period(ptrain):
    plan = answer(ptrain("plan", "a.ini", "-n", "1:3", "--json"))
    statistics = 2 * 4
    assert sum(worker["snapshot_bytes"] for worker in plan["workers"]) == 4 * (
        3 * plan["parameters"] + statistics
    )
    assert plan["snapshot_seconds"] == 2


@ON_GPUS
@pytest.mark.parametrize("fault", ["kernel:1:400", "collective:1:200", "stall:1:400", "kernel:1:1"])
def test_a_failing_gpu_is_left_out(ptrain, fault):
    keys = [
        "a.ini",
        "train.steps=30",
        "output.snapshot_every=0.01",
        "device.timeout=4",
        "output.eval_every=10",
    ]
    ptrain("-n", "2:3", *keys, "device.ids=3,1,0", SIMULATED_FAULT=fault)
    assert [worker["device"] for worker in summary()["workers"]] == ["cuda:3", "cuda:0"]
    assert [restart["workers"] for restart in summary()["restarts"]] == [2]
    ptrain("-n", "1", *keys, "output.dir=whole")
    assert read_result("run") == read_result("whole")
