"""A terminal gets a progress bar, under mpirun too, and Ctrl-C saves and stops."""

import contextlib
import os
import pty
import re

import pytest

CONFIG = "[data]\ndataset = synthetic\nshape = 8\n[layers]\nfc = linear 4\n[train]\nepochs = 2\n"
PROGRAM = os.environ["PTRAIN_PROGRAM"]
MPIRUN = [os.environ["PTRAIN_MPIRUN"], "--allow-run-as-root", "--oversubscribe", "-np", "2"]


def run_on_terminal(folder, command, interrupt=False):
    (folder / "a.ini").write_text(CONFIG)
    child, terminal = pty.fork()
    if child == 0:
        os.chdir(folder)
        os.execve(command[0], command, os.environ | {"TERM": "xterm", "TMPDIR": str(folder)})
    screen = b""
    with contextlib.suppress(OSError):  # reading fails once no process holds the terminal
        while piece := os.read(terminal, 4096):
            screen += piece
            if interrupt and b"samples/s" in screen:
                os.write(terminal, b"\x03")
                interrupt = False
    os.close(terminal)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), screen.decode()


@pytest.mark.parametrize(
    "start", [[PROGRAM], [PROGRAM, "-n", "2"], [*MPIRUN, PROGRAM]], ids=["bare", "n", "mpirun"]
)
def test_the_bar_shows_loss_speed_and_time_left(tmp_path, start):
    status, screen = run_on_terminal(tmp_path, [*start, "a.ini"])
    assert status == 0
    assert re.search(r"\r100% \[#+\] .*loss \d\.\d+  [\d,]+ samples/s  0:00 left", screen), screen
    assert screen.count("parameters, all trainable") == 1


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_saves_and_stops(tmp_path, workers):
    status, screen = run_on_terminal(
        tmp_path, [PROGRAM, "-n", workers, "a.ini", "train.steps=1e9"], interrupt=True
    )
    assert status == 130
    assert "which is saved" in screen
    assert list(tmp_path.glob("runs/*/checkpoints/step-*/manifest.json"))
