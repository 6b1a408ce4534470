"""Any other module, which is traced into [layers]."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ptrain import _program
from ptrain._arrays import read_safetensors, write_safetensors
from ptrain._errors import Refused
from ptrain._request import Request
from ptrain._run import Run
from ptrain._torch import attention, operations  # noqa: F401 (they register themselves)
from ptrain._torch.graph import Graph, Layer
from ptrain._torch.module import Module, numpy_of, on_copies
from ptrain._torch.tracer import ROWS, Tracer

# A last operation that the loss includes, and so is left out.
INCLUDED_IN = {"cross_entropy": "log_softmax", "bce": "sigmoid"}


def _has_channels_first(layer: Layer) -> bool:
    if layer.kind in ("conv1d", "batchnorm", "groupnorm"):
        return True
    if (
        not layer.inputs
        or len(layer.inputs[0].shape) != 2
        or layer.kind in ("linear", "attention", "reshape")
    ):
        return False
    return _has_channels_first(layer.inputs[0]) != (layer.kind == "transpose")


class Traced(Module):
    def __init__(self, model: torch.nn.Module, request: Request) -> None:
        super().__init__(model, request)
        data, train = request.sections["data"], request.sections["train"]
        data.setdefault("normalize", "none")  # the module will later get its inputs as they are
        self.example = self._make_example()
        with on_copies(model), torch.enable_grad():
            if not model.training:
                model.train()
            tracer = Tracer(model, keeps_frozen_statistics=self.has_adapters)
            output = tracer.trace(self.example.to(self.device), self._forward)
        loss = str(train.get("loss") or "cross_entropy").lower()
        self.last = output.kind if output.kind == INCLUDED_IN.get(loss) else None
        if loss == "cross_entropy" and len(output.shape) == 2 and _has_channels_first(output):
            raise Refused(
                f"{type(model).__name__} returns (batch, channels, length), and ptrain's cross_entropy takes "
                "a sequence's classes from the last dimension; return its transpose(1, 2)"
            )
        self.graph = Graph(output.inputs[0] if self.last else output, tracer.names)
        request.write_config(type(model).__name__, self.graph.section())
        self.freeze(self.graph.frozen())
        if self.example.is_floating_point():
            data.setdefault("shape", list(self.example.shape[1:]))

    def _make_example(self) -> torch.Tensor:
        data, seeded = self.request.sections["data"], torch.Generator().manual_seed(0)
        tables = [module for module in self.model.modules() if isinstance(module, torch.nn.Embedding)]
        inputs = self.request.arrays.get("train")
        if (
            inputs is not None
            and len(inputs) > 0
            and not data.get("shape")
            and not (tables and inputs.ndim == 1)
        ):
            rows = torch.from_numpy(np.take(inputs, range(ROWS), axis=0, mode="wrap").astype("f8"))
            if tables and inputs.dtype.kind in "iu":
                return rows.long()
            return (
                (rows / (255 if inputs.dtype == np.uint8 else 1))
                .reshape(ROWS, *(inputs.shape[1:] or [1]))
                .to(self.dtype)
            )
        if data.get("context"):
            vocabulary = min((table.num_embeddings for table in tables[:1]), default=1)
            return torch.randint(vocabulary, (ROWS, int(data["context"])), generator=seeded)
        if tables and (inputs is None or inputs.dtype.kind in "iu"):
            raise Refused(
                'a module that reads tokens needs a sample\'s length, as data={"train": ..., "context": 128}'
            )
        self.request.write_config("data")
        shape = _program.call(
            ["plan", self.request.config, "--shape", *self.request.arguments_of("data", "train")]
        )["shape"]
        return torch.rand(ROWS, *shape, generator=seeded).to(self.dtype)

    def _forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Without targets, a GPT in nanoGPT's manner scores only its last place. Its own loss is ignored."""
        takes_targets = "targets" in inspect.signature(self.model.forward).parameters
        has_targets = takes_targets and not inputs.is_floating_point()
        result: Any = self.model(inputs, targets=inputs) if has_targets else self.model(inputs)
        result = (
            result.get("logits", result) if isinstance(result, dict) else getattr(result, "logits", result)
        )
        if isinstance(result, tuple | list):
            others = [item for item in result if torch.is_tensor(item) and item.dim() > 0]
            result = others[0] if len(others) == 1 else result
        if not isinstance(result, torch.Tensor):
            raise Refused(
                f"{type(self.model).__name__} returns a {type(result).__name__}, and ptrain trains one output"
            )
        return result

    def outputs(self) -> torch.Tensor:
        return self._forward(self.example.to(self.device, copy=True))

    def finish(self, outputs: torch.Tensor) -> torch.Tensor:
        if self.last == "log_softmax":
            return outputs.log_softmax(1 if outputs.dim() == 4 else -1)
        return outputs.sigmoid() if self.last else outputs

    def save(self, folder: Path | None) -> str:
        arrays = {name: numpy_of(weight.gather()) for name, weight in self.graph.weights.items()}
        if not folder:
            return self.request.scratch.share_weights(arrays)
        with (folder / "model.safetensors").open("wb") as stream:
            write_safetensors(stream, arrays)
        return stream.name

    def load(self, weights: Path, run: Run) -> None:
        stored = read_safetensors(weights)
        resumed = self._steps_before > 0 or run.summary["resumed_steps"] > 0
        for name, weight in self.graph.weights.items():
            # The module of another worker, or one built anew for a resume, may have started otherwise.
            may_differ = _program.launched_rank() is not None or resumed
            if not weight.is_frozen or weight.is_statistic or may_differ:
                weight.scatter(torch.from_numpy(stored[name]))
        moved = {
            id(part.tensor)
            for weight in self.graph.weights.values()
            if weight.is_statistic
            for part in weight.parts
        }
        self.count_batches(run, lambda norm: id(norm.running_mean) in moved)
        self.keep_own_names(run, stored)
