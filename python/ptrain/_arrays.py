"""Arrays from any library, and the files in which the program takes and gives them."""

import json
import os
import struct
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ptrain._errors import Refused

Array: TypeAlias = npt.NDArray[Any]
FILE_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1", "BOOL": "?"}


def as_array(value: Any, role: str) -> Array:
    if hasattr(value, "detach"):  # PyTorch lends neither a tensor with a gradient, nor bf16 to NumPy
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise Refused(f"{role} has masked values; fill them in, or leave their rows out")
    try:
        array = np.from_dlpack(value, device="cpu") if is_foreign else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Refused(f"{role} can't be read as an array: {error}") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        found = f"an array of {array.dtype}" if array.ndim > 0 else f"a {type(value).__name__}"
        raise Refused(f"{role} is {found}; give a path, or an array of numbers with a row for each sample")
    return array


def write_safetensors(stream: IO[bytes], arrays: Mapping[str, Array]) -> None:
    names = {np.dtype(code): name for name, code in FILE_TYPES.items()}
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    widest_first = sorted(arrays.items(), key=lambda item: -item[1].itemsize)  # which keeps each aligned
    end = 0
    for name, array in widest_first:
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    stream.write(struct.pack("<Q", len(text)) + text)
    for _, array in widest_first:
        stream.write(np.ascontiguousarray(array).data)
    stream.flush()


def read_safetensors(path: Path) -> dict[str, Array]:
    """The arrays are private mappings of the file, which ptrain replaces, but never changes."""
    content = np.asarray(np.memmap(path, mode="c"))
    start = 8 + int(content[:8].view("<u8")[0])
    header = json.loads(content[8:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: content[start:][slice(*entry["data_offsets"])]
        .view(FILE_TYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


class Scratch(ExitStack):
    """A temporary folder. Large files in it are links to nameless ones, which even a killed Python leaves
    behind no more than its memory. All workers map the same one."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ptrain-")))

    def _link(self, path: Path, stream: IO[bytes]) -> IO[bytes]:
        path.symlink_to(f"/proc/{os.getpid()}/fd/{stream.fileno()}")
        return self.enter_context(stream)

    def _open(self, name: str) -> IO[bytes]:
        return self._link(self.folder / name, tempfile.TemporaryFile())  # noqa: SIM115

    def make_nameless(self, path: Path) -> None:
        stream = path.open("rb")
        path.unlink()
        self._link(path, stream)

    def share_array(self, name: str, array: Array) -> str:
        stream = self._open(f"{name}.npy")
        np.save(stream, array)
        stream.flush()
        return str(self.folder / f"{name}.npy")

    def share_weights(self, arrays: Mapping[str, Array]) -> str:
        write_safetensors(self._open("model.safetensors"), arrays)
        return str(self.folder / "model.safetensors")
