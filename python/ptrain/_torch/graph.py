"""ptrain's layers, with the module's tensors that are their weights."""

import itertools
import re
from dataclasses import dataclass, field

import torch

from ptrain._errors import Refused

_serials = itertools.count()


@dataclass(eq=False)
class Part:
    tensor: torch.Tensor  # the module's, or a constant for a weight that it lacks
    rows: torch.Tensor | None = None  # None: all


@dataclass(eq=False)
class Weight:
    """One of ptrain's tensors: its parts, one under the other."""

    parts: list[Part]
    shape: tuple[int, ...] | None = None  # where that differs from the module's
    is_statistic: bool = False  # that training moves

    @property
    def is_frozen(self) -> bool:
        return not self.parts[0].tensor.requires_grad

    def gather(self) -> torch.Tensor:
        pieces = [
            part.tensor.detach() if part.rows is None else part.tensor.detach()[part.rows]
            for part in self.parts
        ]
        whole = pieces[0] if len(pieces) == 1 else torch.cat([piece.cpu() for piece in pieces])
        return whole.reshape(self.shape or whole.shape)

    def scatter(self, values: torch.Tensor) -> None:
        for part in self.parts:
            count = len(values) if self.shape else len(part.tensor if part.rows is None else part.rows)
            own, values = values[:count].to(part.tensor), values[count:]
            if part.rows is None:
                part.tensor.copy_(own.reshape(part.tensor.shape))
            else:
                part.tensor[part.rows] = own

    def rows(self, rows: torch.Tensor) -> "Weight":
        (part,) = self.parts
        chosen = rows if part.rows is None else part.rows[rows]
        return Weight(
            [Part(part.tensor, None if torch.equal(chosen, torch.arange(len(part.tensor))) else chosen)]
        )


@dataclass(eq=False)
class Layer:
    kind: str
    arguments: str
    inputs: list["Layer"]
    shape: tuple[int, ...]  # of one sample
    weights: dict[str, Weight] = field(default_factory=dict)
    scope: str = ""  # the module that computes it
    place: str = ""  # for messages
    lack: str = ""  # why it can't stand in a config as it is
    serial: int = field(default_factory=lambda: next(_serials))


class Graph:
    """The layers that an output needs, named after their modules."""

    def __init__(self, output: Layer, tensor_names: dict[int, str]) -> None:
        self.tensor_names = tensor_names
        self.names: dict[Layer, str] = {}
        self.weights: dict[str, Weight] = {}
        self.ties: dict[Layer, Layer] = {}
        self._uses: dict[int, list[tuple[Layer, Part]]] = {}
        needed, waiting = {output}, [output]
        while waiting:
            fresh = set(waiting.pop().inputs) - needed
            needed |= fresh
            waiting += fresh
        for layer in sorted(needed, key=lambda layer: layer.serial):
            if layer.lack:
                raise Refused(f"{layer.lack}, {layer.place}")
            self.names[layer] = self._name(layer)
            for role, weight in layer.weights.items():
                if not self._is_tied(layer, role, weight):
                    self.weights[f"{self.names[layer]}.{role}"] = weight

    def _name(self, layer: Layer) -> str:
        if layer.kind == "input":
            return "input"
        own = next(
            (self.tensor_names.get(id(weight.parts[0].tensor)) for weight in layer.weights.values()), None
        )
        wanted = own.removesuffix(".weight") if own and layer.kind != "attention" else layer.scope
        stem = re.sub(r"[^\w.]", "_", wanted or layer.kind)[-80:]
        taken = {"input", *self.names.values()}
        return next(
            name
            for name in itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            if name not in taken
        )

    def _is_tied(self, layer: Layer, role: str, weight: Weight) -> bool:
        """Refuses any other second use of a tensor's elements, whose copies would drift apart."""
        for part in weight.parts:
            uses = self._uses.setdefault(id(part.tensor), [])
            if not part.tensor.requires_grad and not weight.is_statistic and role != "weight":
                continue
            for first, used in uses:
                is_whole = part.rows is None and used.rows is None
                is_plain = "transposed" not in layer.arguments + first.arguments
                if (
                    is_whole
                    and is_plain
                    and (role, layer.kind) == ("weight", "linear")
                    and first.kind in ("linear", "embedding")
                ):
                    self.ties[layer] = first
                    return True
                overlaps = (
                    part.rows is None or used.rows is None or bool(torch.isin(part.rows, used.rows).any())
                )
                if overlaps and (part.tensor.requires_grad or weight.is_statistic):
                    raise Refused(
                        f"{self.tensor_names[id(part.tensor)]} is used a second time, {layer.place}; "
                        "only a linear layer's weight can be shared, with another's or an embedding's"
                    )
            uses.append((layer, part))
        return False

    def frozen(self) -> list[str]:
        return [name for name, weight in self.weights.items() if weight.is_frozen and ".running_" not in name]

    def section(self) -> str:
        lines, before = ["[layers]"], None
        for layer, name in self.names.items():
            if layer.inputs:
                words = [name, "=", layer.kind, layer.arguments]
                words += [f"from={self.names[layer.inputs[0]]}"] * (layer.inputs[0] is not before)
                words += [f"with={self.names[other]}" for other in layer.inputs[1:]]
                words += [f"tie={self.names[self.ties[layer]]}"] if layer in self.ties else []
                lines.append(" ".join(filter(None, words)))
            before = layer
        return "\n".join(lines) + "\n"
