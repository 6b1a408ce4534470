"""What the tests of ptrain's defaults share. They run in the `folder` fixture."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


def write_config(data, layers, train="", name="a.ini"):
    """Each part is its lines, with semicolons between them."""
    sections = {
        "data": data,
        "layers": layers,
        "train": train,
        "output": "dir = run",
        "device": "threads = 1",
    }
    Path(name).write_text(
        "".join(f"[{key}]\n" + lines.replace("; ", "\n") + "\n" for key, lines in sections.items())
    )


def write_table(name, header, rows):
    Path(name).write_text(header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))


def write_png(name, pixels):
    """Of (height, width, channels) in 8 or 16 bits. It isn't packed, so any zlib gives the same bytes."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, [0, 4, 2, 6][channels - 1])
    rows = b"".join(b"\0" + row.astype(f">u{pixels.itemsize}").tobytes() for row in pixels)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def summary(run="run"):
    return json.loads(Path(run, "summary.json").read_text())


def weights(run="run"):
    return load_file(f"{run}/model.safetensors")


def assert_same_weights(run, other, tolerance=0.0):
    for name, values in weights(other).items():
        np.testing.assert_allclose(weights(run)[name], values, rtol=0, atol=tolerance, err_msg=name)


def answer(result):
    return json.loads(result.stdout)
