"""A module's way to the program and back, whether it is traced or goes by its config."""

import re
import secrets
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ptrain import _program
from ptrain._arrays import Array, as_array, write_safetensors
from ptrain._errors import Refused
from ptrain._request import Request, as_text, overrides_of
from ptrain._run import MODULE_NAME, Run


def numpy_of(tensor: torch.Tensor) -> Array:
    return as_array(tensor.reshape(-1), "a weight").reshape(tensor.shape)


def at_least_fp32(tensor: torch.Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32) if tensor.is_floating_point() else tensor.dtype


@contextmanager
def on_copies(model: torch.nn.Module, device: torch.device | None = None) -> Iterator[None]:
    """Gives the module copies of its tensors, in fp32 as ptrain has them, and then undoes all that a forward
    pass may have done: to them, to its modes, and to the random state."""
    modules = [(own, own.training, dict(own._parameters), dict(own._buffers)) for own in model.modules()]
    tensors = [(tensor, tensor.data) for tensor in [*model.parameters(), *model.buffers()]]
    try:
        for tensor, data in tensors:
            tensor.data = data.to(device, at_least_fp32(data), copy=True)
        with torch.random.fork_rng(devices={data.device for _, data in tensors if data.is_cuda}):
            yield
    finally:
        for own, mode, parameters, buffers in modules:
            own.training = mode
            own._parameters.update(parameters)
            own._buffers.update(buffers)
        for tensor, data in tensors:
            tensor.data = data


class Module(ABC):
    example: torch.Tensor  # a few samples

    def __init__(self, model: torch.nn.Module, request: Request) -> None:
        self.model = model
        self.request = request
        self.has_adapters = bool(request.sections["lora"].get("rank"))
        self._new_base: Path | None = None
        self._old_base: Path | None = None
        self._steps_before = 0
        first = next(model.parameters(), None)
        if first is None:
            raise Refused("there is nothing to train: the module has no parameters")
        self.dtype, self.device = at_least_fp32(first), first.device  # of our own passes
        self.stored_dtype = first.dtype

    @abstractmethod
    def save(self, folder: Path | None) -> str:
        """Returns train.init. Without a folder, it is temporary."""

    @abstractmethod
    def outputs(self) -> torch.Tensor:
        """The module's own, for the example."""

    @abstractmethod
    def load(self, weights: Path, run: Run) -> None: ...

    def finish(self, outputs: torch.Tensor) -> torch.Tensor:
        """From ptrain's outputs to the module's, where those come after what the loss includes."""
        return outputs

    def freeze(self, names: list[str]) -> None:
        keys = self.request.sections["train"]
        if names and not self.has_adapters:
            keys["freeze"] = [*names, as_text(keys.get("freeze"))]

    def _verify(self, weights: str) -> None:
        scratch = self.request.scratch
        inputs, outputs = (
            scratch.share_array("example", numpy_of(self.example)),
            scratch.folder / "outputs.npy",
        )
        data = {"normalize": "none", "shape": list(self.example.shape[1:])}
        loss = {"loss": self.request.sections["train"].get("loss")}
        keys = overrides_of({"data": data, "train": loss, "device": {"type": "cpu"}})
        _program.call(
            [
                "predict",
                self.request.config,
                f"--weights={weights}",
                f"--input={inputs}",
                f"--output={outputs}",
                *keys,
            ]
        )
        found = self.finish(torch.from_numpy(np.load(outputs)).double())
        with on_copies(self.model, self.device), torch.no_grad():
            self.model.eval()
            expected = self.outputs().double().cpu()
        # A GPU may use TF32, and a module in half precision may have rounded its constants.
        is_exact = self.stored_dtype == self.dtype and self.device.type == "cpu"
        scale = expected.abs().max().item()
        error = (
            (found.flatten() - expected.flatten()).abs().max().item()
            if found.numel() == expected.numel()
            else np.inf
        )
        if not error <= (2e-4 if is_exact else 5e-2) * scale:
            raise Refused(
                f"ptrain's forward pass differs from {type(self.model).__name__}'s own, "
                f"by {error:.3g} in outputs of up to {scale:.3g}, so it would train another model. Does "
                "the module differ between training and evaluation, beyond dropout and batch norm?"
            )

    def _keep_base(self, resume: bool) -> str:
        """Adapters need their base for as long as they last, so it goes into the run's folder. Each has a
        name of its own, so that an earlier run's can stay until that run has really been replaced."""
        output = self.request.sections["output"]
        if not output.get("dir"):
            Path("runs").mkdir(exist_ok=True)
            prefix = f"{type(self.model).__name__}-{time.strftime('%Y%m%d-%H%M%S')}-"
            output["dir"] = tempfile.mkdtemp(prefix=prefix, dir="runs")
        folder = Path(output["dir"]).expanduser().absolute()
        config = folder / "config.ini"
        named = re.search(rb"\bbase-[0-9a-f]{12}\b", config.read_bytes() if config.exists() else b"")
        self._old_base = base = folder / named[0].decode() if named else None
        if base and resume:
            self._old_base = None
            return str(base if (base / "config.json").exists() else base / "model.safetensors")
        self._new_base = folder / f"base-{secrets.token_hex(6)}"
        self._new_base.mkdir(parents=True)
        return self.save(self._new_base)

    def hand_over(self, *, resume: bool) -> None:
        folder = self.request.sections["output"].get("dir")
        if resume and not folder:
            raise Refused('resume needs the run\'s folder, as output={"dir": ...}')
        with suppress(Refused, OSError, KeyError):  # it has no steps yet
            self._steps_before = Run(folder).summary["steps"] if resume and folder else 0
        weights = self.save(None)
        self._verify(weights)
        keeps_base = self.has_adapters and not _program.launched_rank()
        self.request.sections["train"]["init"] = self._keep_base(resume) if keeps_base else weights

    def drop_unused_base(self, *, has_begun: bool) -> None:
        unused = self._old_base if has_begun else self._new_base
        if unused:
            shutil.rmtree(unused, ignore_errors=True)

    def count_batches(self, run: Run, moves: Callable[[torch.nn.Module], bool]) -> None:
        """A module that has been built anew for a resume has counted none of the earlier ones."""
        steps = run.summary["steps"]
        for norm in self.model.modules():
            counter = getattr(norm, "num_batches_tracked", None)
            if counter is not None and moves(norm):
                counter.add_(steps - self._steps_before).clamp_(min=steps)

    def take_back(self, run: Run) -> None:
        weights = run.weights
        if self.has_adapters:
            merged = self.request.scratch.folder / "merged"
            options = [f"--weights={weights}", f"--output={merged}", "--dtype=fp32", "--shard-size=1000GB"]
            _program.call(["export", str(run.folder), *options])
            weights = merged / "model.safetensors"
        with torch.no_grad():
            self.load(weights, run)

    def keep_own_names(self, run: Run, stored: dict[str, Any]) -> None:
        """For `Run.state_dict`, where the run's own file wouldn't load into the module."""
        own = {name: tensor for name, tensor in self.model.state_dict().items() if torch.is_tensor(tensor)}
        shapes = {name: tuple(own[name].shape) for name in own if not name.endswith("num_batches_tracked")}
        is_alike = shapes == {name: array.shape for name, array in stored.items()} and not self.has_adapters
        if is_alike or _program.launched_rank():
            return
        unfinished = run.folder / f"{MODULE_NAME}.tmp"
        with unfinished.open("wb") as stream:
            write_safetensors(stream, {name: numpy_of(tensor) for name, tensor in own.items()})
        unfinished.replace(run.folder / MODULE_NAME)
