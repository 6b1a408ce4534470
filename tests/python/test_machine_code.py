"""The kernels as nvcc builds them for an H100: their registers, their spills and their widest accesses."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# The kernels that take a large model's time. Each has a variant for aligned tensors in each of its types.
HOT = {
    "attention": ["attend", "find_query_gradients", "find_key_gradients"],
    "batch_norm": ["scale_channels", "sum_columns"],
    "column_sums": ["sum_columns"],
    "elementwise": ["map", "combine", "finish_rows"],
    "embedding": ["embed", "embed_backward"],
    "layer_norm": ["layer_norm", "layer_norm_backward", "sum_columns"],
    "losses": ["cross_entropy"],
    "moves": ["convert"],
    "pooling": ["pool", "pool_backward"],
    "update": ["sum_squares", "apply_update"],
}
WIDE = r"\.(v4\.[bfsu]32|v2\.[bfsu]64)\b"


def build(source, folder):
    """Each kernel's name, registers, spilled bytes and PTX."""
    host = os.environ["PTRAIN_NVCC_HOST"]
    command = [
        os.environ["PTRAIN_NVCC"],
        "-std=c++17",
        "-O3",
        "-arch=sm_90",
        "-cubin",
        "--keep",
        "-Xptxas=-v",
    ]
    command += [
        f"-I{ROOT}",
        source,
        *["-ftz=true"] * (source.stem == "attention"),
        *[f"-ccbin={host}"] * bool(host),
    ]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    entries = (folder / f"{source.stem}.ptx").read_text().split(".entry ")[1:]
    bodies = {entry.partition("(")[0]: entry for entry in entries}
    found = re.findall(r"(?s)entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", log)
    assert len(found) == len(bodies) > 0
    names = subprocess.check_output(["c++filt", *(symbol for symbol, *_ in found)], text=True).splitlines()
    return [
        (name.replace("(anonymous namespace)::", ""), int(registers), int(spills), bodies[symbol])
        for name, (symbol, spills, registers) in zip(names, found, strict=True)
    ]


def is_for_aligned_tensors(name):
    return not re.search(r"pack<\w+, 1>|<1>", name)


@pytest.mark.parametrize("source", sorted(ROOT.glob("runtime/cuda/kernels/*.cu")), ids=lambda path: path.stem)
def test_kernels_fit_their_registers_and_move_16_bytes_at_a_time(source, tmp_path):
    kernels = build(source, tmp_path)
    for name, registers, spills, _ in kernels:
        assert spills == 0, name
        assert registers <= 64 or source.stem == "attention", name  # half of a multiprocessor's threads
    for hot in HOT.get(source.stem, []):
        variants = [
            (name, code)
            for name, _, _, code in kernels
            if re.match(rf"(void )?{hot}[<(]", name) and is_for_aligned_tensors(name)
        ]
        assert variants, hot
        for name, code in variants:
            assert ".local" not in code, name
            assert re.search(rf"ld\.global[.\w:]*{WIDE}|cp\.async\.\w+\.shared\.global.*, 16", code), name
            assert re.search(rf"st\.global[.\w:]*{WIDE}", code) or hot.startswith("sum_"), name
