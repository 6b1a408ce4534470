"""Times GPT-2 124M and ResNet-50 at full size on one GPU, beside PyTorch, and ranks ptrain's kernels."""

import argparse
import json
import os
import site
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from running import BENCH, output_of, pytorch_command, write_layers

# What PyTorch gets beside the config: a vocabulary that suits the tensor cores, as ptrain pads its own.
WORKLOADS = {"gpt2_124m": ["model.vocab=50304"], "resnet50": []}
TARGET = 1.1  # times the speed of compiled PyTorch


def offer_pytorchs_libraries() -> None:
    """A node may have cuBLAS and cuDNN only where pip put them."""
    folders = [
        str(path) for packages in site.getsitepackages() for path in Path(packages).glob("nvidia/*/lib")
    ]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


def time_pytorch(folder: Path, steps: int, is_compiled: bool, seconds: float) -> float | None:
    """Milliseconds a step, unless it runs out of time."""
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
        return None
    return float(json.loads(result.stdout.splitlines()[-1])["step_ms"]) if result.returncode == 0 else None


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
    end = time.monotonic() + arguments.seconds
    offer_pytorchs_libraries()

    with tempfile.TemporaryDirectory() as scratch:
        ours, eager = {}, {}
        for name in arguments.workloads:
            folder, config = Path(scratch, name), BENCH / "workloads" / f"{name}.ini"
            run = ["-n", "1", str(config), "device.type=cuda", *arguments.set]
            ours[name] = json.loads(output_of(arguments.program, *run, f"output.dir={folder}/run", "--json"))
            print(f"== {name} ==\n{output_of(arguments.program, 'bench', '--kernels', *run)}", flush=True)
            write_layers(arguments.program, config, [*WORKLOADS[name], *arguments.set], folder)
            eager[name] = time_pytorch(folder, ours[name]["steps"], False, end - time.monotonic())

        print(
            f"{ours[name]['workers'][0]['device_model']}, PyTorch {version('torch')}; medians, in ms a step\n"
        )
        print(
            f"| workload | ptrain | MFU | eager PyTorch | compiled | speed over compiled (target {TARGET}) |"
        )
        print("|---|--:|--:|--:|--:|--:|")
        is_met = True
        for left, (name, summary) in zip(range(len(ours), 0, -1), ours.items(), strict=True):
            compiled = time_pytorch(
                Path(scratch, name), summary["steps"], True, (end - time.monotonic()) / left
            )
            speed = compiled / summary["step_ms"] if compiled else 0
            theirs = (f"{each:.2f}" if each else "didn't finish" for each in (eager[name], compiled))
            utilisation = f"{summary['mfu']:.1%}" if "mfu" in summary else "-"
            cells = [
                name,
                f"{summary['step_ms']:.2f}",
                utilisation,
                *theirs,
                f"{speed:.2f}" if speed else "-",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
            is_met &= speed >= TARGET
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
