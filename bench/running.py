"""Starting ptrain, and PyTorch on the same model."""

import configparser
import os
import re
import site
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def library_path() -> str:
    """A node may have cuBLAS, cuDNN and NCCL only where pip put them for PyTorch."""
    folders = [str(path) for place in site.getsitepackages() for path in Path(place).glob("nvidia/*/lib")]
    return ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


def write_layers(program: Path, workload: Path, overrides: list[str], folder: Path) -> None:
    """The workload as torch_worker.py reads it: with [layers], in whose names PyTorch allows no dot."""
    config = configparser.ConfigParser(inline_comment_prefixes=(";", "#"))
    config.read(workload)
    for override in overrides:
        name, value = override.split("=", 1)
        section, key = name.split(".", 1)
        config.read_dict({section: {key: value}})
    config.remove_section("layers")
    layers = output_of(program, "plan", workload, *overrides, "--layers")
    config.read_string(re.sub(r"\b[a-z]\w*(\.\w+)+", lambda name: name[0].replace(".", "_"), layers))
    with (folder / "layers.ini").open("w") as file:
        config.write(file)


def pytorch_command(folder: Path, steps: int, micro_batches: int, is_compiled: bool) -> list[str]:
    """For one worker, in the folder of write_layers, under the layout of the ptrain run in its run/."""
    command = [sys.executable, str(BENCH / "torch_worker.py"), "layers.ini", "run/summary.json"]
    return [
        *command,
        str(folder / "store"),
        f"--steps={steps}",
        f"--micro-batches={micro_batches}",
        *["--compiled"] * is_compiled,
    ]
