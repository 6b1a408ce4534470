"""Times GPT-2 124M, ResNet-50 and a 1B Llama on one GPU, beside PyTorch, and ranks ptrain's kernels."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from running import BENCH, library_path, output_of, pytorch_command, write_layers

# What PyTorch gets beside the config: a vocabulary that suits the tensor cores, as ptrain pads its own.
WORKLOADS = {"gpt2_124m": ["model.vocab=50304"], "resnet50": [], "llama_1b": []}
TARGET = 1.1  # times the speed of compiled PyTorch


def time_pytorch(folder: Path, steps: int, is_compiled: bool, seconds: float) -> float | str:
    """Milliseconds a step, or why there are none."""
    try:
        result = subprocess.run(
            pytorch_command(folder, steps, 1, is_compiled),
            cwd=folder,
            env=os.environ | {"RANK": "0"},
            stdout=subprocess.PIPE,
            text=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return "out of time"
    return (
        float(json.loads(result.stdout.splitlines()[-1])["step_ms"]) if result.returncode == 0 else "failed"
    )


def cell_of(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if the target is missed."
    )
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=" or ".join(WORKLOADS))
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="for both sides"
    )
    parser.add_argument(
        "--seconds", type=float, default=460, help="after which PyTorch's compiler is given up on"
    )
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    arguments = parser.parse_args()
    if not set(arguments.workloads) <= WORKLOADS.keys():
        parser.error(f"the workloads are {' and '.join(WORKLOADS)}")
    if not find_spec("torch"):
        sys.exit(f"{sys.executable} has no PyTorch; name another Python in the variable PYTHON")
    end = time.monotonic() + arguments.seconds
    os.environ["LD_LIBRARY_PATH"] = library_path()

    with tempfile.TemporaryDirectory() as scratch:
        ours, eager = {}, {}
        for name in arguments.workloads:
            folder, config = Path(scratch, name), BENCH / "workloads" / f"{name}.ini"
            run = ["-n", "1", str(config), "device.type=cuda", "device.timeout=60", *arguments.set]
            ours[name] = json.loads(output_of(arguments.program, *run, f"output.dir={folder}/run", "--json"))
            print(f"== {name} ==\n{output_of(arguments.program, 'bench', '--kernels', *run)}", flush=True)
            write_layers(arguments.program, config, [*WORKLOADS[name], *arguments.set], folder)
            eager[name] = time_pytorch(folder, ours[name]["steps"], False, arguments.seconds / 8)

        print(
            f"{ours[name]['workers'][0]['device_model']}, PyTorch {version('torch')}; medians, in ms a step\n"
        )
        print(
            f"| workload | ptrain | data wait | MFU | eager PyTorch | compiled | over compiled ({TARGET}) |"
        )
        print("|---|--:|--:|--:|--:|--:|--:|")
        is_met = True
        for left, (name, summary) in zip(range(len(ours), 0, -1), ours.items(), strict=True):
            compiled = time_pytorch(
                Path(scratch, name), summary["steps"], True, (end - time.monotonic()) / left
            )
            speed = 0 if isinstance(compiled, str) else compiled / summary["step_ms"]
            wait = 1e3 * summary["workers"][0]["batch_wait_seconds"] / summary["steps"]
            utilisation = f"{summary['mfu']:.1%}" if "mfu" in summary else "-"
            cells = [name, summary["step_ms"], wait, utilisation, eager[name], compiled, speed or "-"]
            print(f"| {' | '.join(map(cell_of, cells))} |", flush=True)
            is_met &= speed >= TARGET
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
