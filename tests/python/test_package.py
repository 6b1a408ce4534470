"""The package around the program: arrays, runs, errors, signals and launchers."""

import array
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ptrain
from helping import assert_same_weights, write_config

pytestmark = pytest.mark.usefixtures("folder")

X = np.random.default_rng(0).normal(size=(40, 5)).astype("f4")
Y = (X[:, 0] > 0).astype("i8")
KEYS = {"layers": {"a": "linear 6", "b": "tanh", "c": "linear 2"}, "device": {"threads": 1}}
SHORT = {"steps": 6, "batch_size": 8, "pieces": 2}
PRELUDE = (
    f"import numpy as np, ptrain\nX, Y = np.load('x.npy'), np.load('y.npy')\nKEYS, SHORT = {KEYS}, {SHORT}\n"
)
MPIRUN = [os.environ["PTRAIN_MPIRUN"], "--allow-run-as-root", "--oversubscribe", "-np", "2"]
ENDLESS = "ptrain.train(None, (X, Y), workers=2, train={'steps': 10**9}, output={'dir': 'run'}, **KEYS)"


def start(script, launcher=(), **options):
    np.save("x.npy", X), np.save("y.npy", Y)
    Path("script.py").write_text(PRELUDE + script)
    package = str(Path(ptrain.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": package, "TMPDIR": str(Path.cwd()), "TERM": "xterm"}
    return subprocess.Popen([*launcher, sys.executable, "script.py"], env=environment, **options)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never came about")


def has_stepped():
    return Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size > 0


def processes_here():
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link.parent.name] * (
                link.readlink() == Path.cwd() and int(link.parent.name) != os.getpid()
            )
        except OSError:
            continue
    return found


def test_arrays_give_what_their_files_give():
    np.save("x.npy", X), np.save("y.npy", Y)
    write_config(
        "train = x.npy; train_labels = y.npy",
        "a = linear 6; b = tanh; c = linear 2",
        "steps = 6; batch_size = 8; pieces = 2",
    )
    subprocess.run([os.environ["PTRAIN_PROGRAM"], "a.ini"], check=True)
    run = ptrain.train(
        None, (np.asfortranarray(X), array.array("q", Y)), (X[:7], Y[:7]), workers=2, train=SHORT, **KEYS
    )
    assert_same_weights(run.folder, "run")
    assert run.folder.parent == Path.cwd() / "runs" and run.summary["test_samples"] == 7
    assert (run.metrics[-1]["event"], run.metrics[-1]["step"]) == ("eval", 6)
    assert_same_weights(ptrain.train("a.ini", output={"dir": "again"}).folder, "run")
    w = {name: np.asarray(values) for name, values in ptrain.Run("run").state_dict().items()}
    expected = np.tanh(X @ w["a.weight"].T + w["a.bias"]) @ w["c.weight"].T + w["c.bias"]
    np.testing.assert_allclose(run.predict(X), expected, atol=1e-6)
    assert run._repr_html_().count("&lt;polyline") >= 2


def test_data_replace_all_of_a_configs_own():
    write_config("dataset = synthetic; shape = 5", "fc = linear 2", "steps = 2")
    assert ptrain.train("a.ini", (X, Y)).summary["workers"][0]["samples"] == 80


def test_a_plan_has_the_runs_bytes():
    planned = ptrain.plan(None, (X, Y), workers=2, train=SHORT, **KEYS)
    run = ptrain.train(None, (X, Y), workers=2, train=SHORT, **KEYS)
    assert [w["peak_allocated_bytes"] for w in planned["workers"]] == [
        w["peak_allocated_bytes"] for w in run.summary["workers"]
    ]
    assert len(ptrain.plan({"preset": "gpt2"}, workers=8, machine="h100")["workers"]) == 8


def test_a_language_model_writes():
    Path("a.txt").write_text("one two " * 200)
    sizes = {"preset": "gpt2", "layers": 1, "width": 16, "heads": 2, "context": 16, "vocab": 256}
    run = ptrain.train(
        sizes, "a.txt", train={"steps": 80, "lr": 0.01, "batch_size": 8}, device={"threads": 1}
    )
    assert run.generate("one two one", tokens=5, temperature=0) == " two "
    assert run.generate("one two one", temperature=0, stop="wo") == " t"


@pytest.mark.parametrize(
    ("data", "keys", "error", "text"),
    [
        ((X, Y), {"train": {"epoch": 1}}, ptrain.Refused, "did you mean 'epochs'"),
        ((X, Y), {"epochs": 1}, ptrain.Refused, 'train={"epochs": 1}'),
        ((X, Y[:5]), {}, ptrain.Refused, "has labels for 5"),
        ((X, Y.astype(str)), {}, ptrain.Refused, "data.train_labels is an array of <U"),
        (iter(X), {}, ptrain.Refused, "give a path, or an array"),
        (
            (X, X[:, :2]),
            {"train": {"loss": "mse", "optimizer": "sgd", "lr": 1e20, "steps": 9}},
            ptrain.Failed,
            "finite",
        ),
    ],
)
def test_errors_have_the_programs_message(data, keys, error, text, capsys):
    with pytest.raises(error) as caught:
        ptrain.train(None, data, **KEYS, **keys)
    assert text in str(caught.value) and "error" not in capsys.readouterr().err


def test_ctrl_c_saves_and_raises_and_a_terminal_gets_a_bar():
    screen, terminal = pty.openpty()
    script = f"try:\n    {ENDLESS}\nexcept KeyboardInterrupt:\n    print(ptrain.Run('run').predict(X).shape)"
    python = start(script, stderr=terminal, stdout=subprocess.PIPE, start_new_session=True)
    shown = b""
    while b"% [" not in shown:
        shown += os.read(screen, 4096)
    os.killpg(python.pid, signal.SIGINT)
    while b"which is saved" not in shown:
        shown += os.read(screen, 4096)
    assert python.communicate()[0] == b"(40, 2)\n" and processes_here() == []
    steps = ptrain.Run("run").summary["steps"] + 3
    resumed = ptrain.train(None, (X, Y), resume=True, train={"steps": steps}, output={"dir": "run"}, **KEYS)
    assert resumed.summary["resumed_steps"] == steps - 3


def test_no_worker_outlives_python():
    python = start(ENDLESS)
    wait_until(has_stepped)
    python.kill(), python.wait()
    wait_until(lambda: not processes_here())
    assert ptrain.Run("run").weights.exists()


def test_under_mpirun_each_python_is_a_worker():
    script = """
import os, json
run = ptrain.train(None, (X, Y), train=SHORT, **KEYS)
try:
    ptrain.train(None, (X, Y), train=SHORT, **KEYS)
except ptrain.Refused:
    json.dump([str(run.folder), run.predict(X).tolist()], open(os.environ['OMPI_COMM_WORLD_RANK'], 'w'))
"""
    assert start(script, MPIRUN).wait() == 0
    first, second = (json.loads(Path(rank).read_text()) for rank in "01")
    assert first == second and len(ptrain.Run(first[0]).summary["workers"]) == 2


def test_under_mpirun_a_tied_weight_must_start_alike():
    script = """
import os, safetensors.numpy
name = os.environ['OMPI_COMM_WORLD_RANK'] + '.safetensors'
safetensors.numpy.save_file({'a.weight': np.random.rand(5, 5).astype('f4')}, name)
layers = {'a': 'linear 5 bias=false', 'b': 'linear 5 bias=false tie=a'}
ptrain.train(None, (X, Y), layers=layers, train={'init': name}, parallel={'mode': 'model'})
"""
    python = start(script, MPIRUN, stderr=subprocess.PIPE)
    assert b"differs from worker 0's" in python.communicate()[1] and python.returncode != 0
