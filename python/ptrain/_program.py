"""Finds the program `ptrain` and runs it. Workers are its processes, so nothing is forked or pickled."""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ptrain._errors import Failed, Refused
from ptrain._relay import Relay

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")
LAUNCHER_PREFIXES = ("OMPI_", "PMIX_", "PMI_", "SLURM_STEP_", "SLURM_TASK_PID")
NO_MPI = """ptrain needs Open MPI 4 or 5, and there is none here. Install one of:
  sudo apt install openmpi-bin
  conda install -c conda-forge openmpi
or on a cluster, load its module."""


@functools.cache
def find_program() -> str:
    packaged = Path(__file__).parent / "_native/bin/ptrain"
    program = (
        str(packaged) if packaged.exists() else os.environ.get("PTRAIN_PROGRAM") or shutil.which("ptrain")
    )
    if not program:
        raise Failed("the program ptrain isn't on PATH; run scripts/setup, and then . scripts/env")
    if packaged.exists():
        listing = os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}
        if b"libmpi.so.40 => not found" in subprocess.run([program], env=listing, capture_output=True).stdout:
            raise Failed(NO_MPI)
    return program


def main() -> None:
    """The command `ptrain` of an installed package."""
    try:
        program = find_program()
    except Failed as error:
        sys.exit(f"ptrain: error: {error}")
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:  # by Python, which the program would inherit
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(program, ["ptrain", *sys.argv[1:]])


def launched_rank() -> int | None:
    """This process's, if mpirun or srun has started it."""
    return next((int(os.environ[name]) for name in RANK_VARIABLES if name in os.environ), None)


def _wait(process: "subprocess.Popen[bytes]", relay: Relay) -> bool:
    """Returns whether Ctrl-C was pressed. The program saves at the first, and gives up at the second."""
    was_interrupted = False
    while True:
        try:
            relay.run()
            process.wait()
            return was_interrupted
        except KeyboardInterrupt:
            was_interrupted = True
            process.send_signal(signal.SIGINT)


def call(arguments: Sequence[str], *, joins_launcher: bool = False) -> Any:
    """Returns the program's JSON document, which under mpirun only worker 0 has."""
    is_worker = joins_launcher and launched_rank() is not None
    environment = {**os.environ, "PTRAIN_CALLER": str(os.getpid())}
    if launched_rank() is not None and not is_worker:
        environment = {
            name: text for name, text in environment.items() if not name.startswith(LAUNCHER_PREFIXES)
        }
    with tempfile.TemporaryFile() as output, Relay() as relay:
        process = subprocess.Popen(
            [find_program(), *arguments, "--json"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=relay.inlet,
            env={**environment, **relay.variables},
            start_new_session=not is_worker,  # or a terminal's Ctrl-C would reach it twice
        )
        try:
            was_interrupted = _wait(process, relay)
        finally:
            process.terminate()
            process.wait()
        output.seek(0)
        document = output.read()
    if was_interrupted or process.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KeyboardInterrupt
    if process.returncode == 2:
        raise Refused(relay.error or "worker 0 has said why")
    if process.returncode != 0:
        raise Failed(relay.error or f"ptrain ended with status {process.returncode}: {relay.last_line}")
    return json.loads(document) if document else None
