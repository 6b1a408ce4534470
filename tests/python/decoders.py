"""Talks to tests/runtime/decoders.c."""

import contextlib
import os
import subprocess


class Refused(Exception):
    pass


class Failed(Exception):
    pass


@contextlib.contextmanager
def serving(folder):
    """Gives a function that makes one request. The libraries must have printed nothing by the end."""
    with (
        open(folder / "errors", "wb") as errors,
        subprocess.Popen(
            os.environ["PTRAIN_DECODERS"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as program,
    ):

        def ask(*words):
            program.stdin.write(" ".join(map(str, words)).encode() + b"\n")
            program.stdin.flush()
            status, size = map(int, program.stdout.readline().split())
            answer = program.stdout.read(size)
            if status != 0:
                raise (Refused if status == 2 else Failed)(answer.decode(errors="replace"))
            return answer

        yield ask
    assert (program.returncode, (folder / "errors").read_text()) == (0, "")
