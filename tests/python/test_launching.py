"""ptrain in the places where it is started: behind pipes, in daemons, in Slurm's shells, and under limits."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from helping import answer, summary, write_config

PROGRAM = os.environ["PTRAIN_PROGRAM"]
WORKERS = pytest.mark.parametrize("workers", ["1", "2"])


@pytest.fixture(autouse=True)
def config(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    write_config(
        "dataset = synthetic; shape = 8; validation = 0.1", "a = linear 8; o = linear 4", "steps = 3"
    )


def shell(command):
    return subprocess.run(["bash", "-c", command, PROGRAM], capture_output=True, text=True, timeout=200)


def count_lines():
    return Path("run/metrics.jsonl").read_text().count("\n") if os.path.exists("run/metrics.jsonl") else 0


def await_steps(job):
    before = count_lines()
    while job.poll() is None and count_lines() < before + 3:
        time.sleep(0.01)


def start(*arguments, prefix=()):
    command = [*prefix, PROGRAM, "a.ini", "train.steps=1e9", *arguments]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    await_steps(job)
    return job


@WORKERS
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_run_saves_when_its_reader_has_gone(workers, number):
    job = start("-n", workers, "--json", prefix=["env", "--default-signal"])
    job.stdout.close()
    await_steps(job)
    job.send_signal(number)
    assert job.wait() == 128 + number
    assert len(os.listdir("run/checkpoints")) == 1


@WORKERS
def test_nohup_is_heeded(workers):
    job = start("-n", workers, prefix=["nohup"])
    job.send_signal(signal.SIGHUP)
    await_steps(job)
    job.terminate()
    job.communicate()
    assert job.returncode == 128 + signal.SIGTERM


def test_a_suspended_run_hasnt_stalled():
    job = start(
        "-n", "2", "parallel.mode=model", "layers.a=linear 4096", "output.eval_every=9", "device.timeout=3"
    )
    job.send_signal(signal.SIGTSTP)
    time.sleep(7)
    job.send_signal(signal.SIGCONT)
    await_steps(job)
    job.terminate()
    output = job.communicate()[0]
    assert job.returncode == 128 + signal.SIGTERM, output


@WORKERS
def test_closed_descriptors_become_no_files(workers):
    assert shell(f'"$0" a.ini -n {workers} <&- >&- 2>&-').returncode == 0
    assert not any(
        b"none to test" in path.read_bytes() or b"worker  " in path.read_bytes()
        for path in Path("run").glob("*.*")
    )
    assert all(json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines())


@WORKERS
def test_a_result_that_is_lost_is_a_failure(workers):
    result = shell(f'"$0" a.ini -n {workers} --json >/dev/full')
    assert result.returncode == 1 and "can't write to standard output: No space left" in result.stderr


@pytest.mark.parametrize("variables", [{"PMIX_RANK": "0"}, {"PMI_RANK": "0", "PMI_SIZE": "1"}])
def test_a_shell_from_srun_may_start_workers(ptrain, variables):
    result = ptrain("a.ini", "-n", "2", "--json", SLURM_STEP_NUM_TASKS="1", SLURM_TASK_PID="1", **variables)
    assert len(answer(result)["workers"]) == 2


def test_a_prompt_stays_a_prompt(ptrain):
    Path("t.txt").write_text("some text")
    write_config("train = t.txt; context = 8", "e = embedding 256 4; o = linear 256")
    ptrain("a.ini")
    for prompt in ":", "--mca", "":
        assert (
            answer(
                ptrain(
                    "generate", "--weights", "run", "-n", "2", "--prompt", prompt, "--tokens", "1", "--json"
                )
            )["prompt"]
            == prompt
        )


def fake_mpirun(script):
    Path("mpirun").write_text(f"#!/bin/sh\n{script}\n")
    os.chmod("mpirun", 0o755)
    return {"OPAL_BINDIR": os.getcwd()}


def test_mpiruns_errors_are_shown_and_its_routine_banners_are_not(ptrain):
    assert (
        ptrain("a.ini", "-n", "2", "data.classes=9", status=2)
        .stderr.splitlines()[-1]
        .startswith("ptrain: error:")
    )
    rule = "-" * 74
    banners = f"{rule}\nno room in /dev/shm\n{rule}\n{rule}\nprterun: one exited with non-zero status\n{rule}"
    errors = ptrain("a.ini", "-n", "2", status=1, **fake_mpirun(f"echo '{banners}' >&2; exit 1")).stderr
    assert errors == f"{rule}\nno room in /dev/shm\n{rule}\n"
    assert (
        "before the workers had started"
        in ptrain("a.ini", "-n", "2", status=1, **fake_mpirun("exit 3")).stderr
    )


def test_the_start_has_a_deadline(ptrain):
    result = ptrain("a.ini", "-n", "2", "device.timeout=1", status=1, **fake_mpirun("exec sleep 200"))
    assert "hasn't started the workers in 10 s" in result.stderr


def test_limits_are_refusals():
    for command, message in [
        ('ulimit -f 1000; "$0" a.ini -n 2', "raise ulimit -f"),
        ('"$0" a.ini data.samples=1e11', "out of host memory"),
    ]:
        result = shell(command)
        assert result.returncode == 2 and message in result.stderr


def test_a_parent_groups_quota_counts():
    if len(os.sched_getaffinity(0)) < 2 or shell("unshare -m true").returncode != 0:
        pytest.skip("it needs two cores, and the right to a mount namespace")
    Path("cgroup").write_text("0::/jobs/one\n")
    mounts = (
        "mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/jobs/one && "
        "echo 100000 100000 >/sys/fs/cgroup/jobs/cpu.max && mount --bind cgroup /proc/$$/cgroup"
    )
    train = 'exec "$0" a.ini device.threads= device.type=cpu'
    shell(f"""unset OMP_NUM_THREADS; unshare -m bash -c '{mounts} && {train}' "$0" """)
    assert summary()["workers"][0]["threads"] == 1


def test_a_step_has_one_train_loss(ptrain):
    result = ptrain("a.ini", "train.steps=70")
    loss = f"loss {summary()['train_loss']:.4f}"
    assert f"step 70/70  {loss}" in result.stderr and f"train {loss}" in result.stdout


def test_data_that_change_under_a_run_reach_no_checkpoint():
    np.save("x.npy", np.ones((8, 2), "f4"))
    np.save("y.npy", np.arange(8) % 2)
    write_config("train = x.npy; train_labels = y.npy", "o = linear 2")
    for change, status in (os.utime, 138), (lambda name: np.load(name, mmap_mode="r+").fill(2), 1):
        job = start("--resume")
        change("x.npy")
        job.send_signal(signal.SIGUSR1)
        said = job.communicate()[0]
        assert job.returncode == status
    assert b"was changed during the run" in said
