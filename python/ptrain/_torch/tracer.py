"""Follows one real forward pass, call by call.

Unlike torch.fx's symbolic tracing, it has real shapes, so a module may compute with them, assert on them and
loop over them. A view is followed by taking the same view of a tensor of indices; it becomes a layer only
when something computes on it. An operation that we lack matters only if the output depends on it.
"""

import inspect
import linecache
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from ptrain._errors import Refused
from ptrain._torch.graph import Layer, Part, Weight

ROWS = 2  # of the traced batch
OUR_FOLDERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
KEEP_ORDER = {
    "view",
    "view_as",
    "reshape",
    "reshape_as",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "contiguous",
    "clone",
}
REORDER = {
    "transpose",
    "swapaxes",
    "permute",
    "movedim",
    "t",
    "T",
    "mT",
    "getitem",
    "select",
    "narrow",
    "split",
    "chunk",
    "unbind",
    "expand",
    "expand_as",
    "repeat",
    "repeat_interleave",
}
CONVERT = {"to", "float", "double", "half", "bfloat16", "long", "int", "type", "type_as", "cpu", "cuda"}
READ_ONLY_SHAPES = {
    "zeros_like",
    "ones_like",
    "full_like",
    "empty_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "new_empty",
}
READ_VALUES = {
    "bool",
    "item",
    "tolist",
    "numpy",
    "array",
    "float",
    "int",
    "index",
    "equal",
    "allclose",
    "contains",
}
WITHOUT_GRADIENT = "without a gradient (under no_grad or in an autograd.Function; freeze with requires_grad_)"
DRAW = ("rand", "bernoulli", "normal", "uniform", "multinomial")


class Lacking(Exception):
    """Says in which form an operation isn't ours."""


def require(condition: object, form: str) -> None:
    if not condition:
        raise Lacking(form)


@dataclass(eq=False)
class Value:
    """A tensor, as elements of a layer's output for the whole batch, or of a parameter."""

    source: Layer | torch.Tensor
    places: torch.Tensor | None = None  # each element's index there; None: all, in their order
    layer: Layer | None = None  # that gives just this, once one was needed

    def places_as(self, shape: tuple[int, ...]) -> torch.Tensor:
        return (torch.arange(math.prod(shape)) if self.places is None else self.places).reshape(shape)

    def is_in_order(self) -> bool:
        count = ROWS * math.prod(self.source.shape) if isinstance(self.source, Layer) else self.source.numel()
        return self.places is None or torch.equal(self.places.flatten(), torch.arange(count))


Operation = TypeVar("Operation", bound=Callable[..., Layer | Value])
OPERATIONS: dict[str, Callable[..., Layer | Value]] = {}


def operation(*names: str) -> Callable[[Operation], Operation]:
    """Registers a function that takes the tracer, and then PyTorch's own arguments."""

    def register(function: Operation) -> Operation:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def tensors_in(item: object) -> Iterator[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        yield item
    elif isinstance(item, list | tuple | dict):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from tensors_in(inner)


def sample_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Where the batch is folded into the first size, as by view(-1, width), the rest of that stays."""
    require(shape and shape[0] % ROWS == 0, "on a tensor whose first dimension isn't the batch")
    return tuple(shape[1:] if shape[0] == ROWS else (shape[0] // ROWS, *shape[1:])) or (1,)


class Tracer(TorchFunctionMode):
    result: torch.Tensor  # of the call in hand, as are the next two
    scope: str
    place: str

    def __init__(self, model: torch.nn.Module, *, keeps_frozen_statistics: bool) -> None:
        super().__init__()
        self.model = model
        self.keeps_frozen_statistics = keeps_frozen_statistics
        self.names = {
            id(tensor): name for name, tensor in [*model.named_buffers(), *model.named_parameters()]
        }
        self.module: torch.nn.Module = model
        self._scopes = {id(module): name for name, module in model.named_modules()}
        self._bound: dict[int, tuple[torch.Tensor, int, Value]] = {}  # holding a tensor keeps its id its own
        self._operands: dict[int, Value] = {}
        self._written: dict[int, torch.Tensor] = {}  # by their storages' addresses
        for parameter in model.parameters():
            self._bind(parameter, Value(parameter))

    def trace(self, example: torch.Tensor, forward: Callable[[torch.Tensor], torch.Tensor]) -> Layer:
        inputs, name = example.clone(), type(self.model).__name__
        self._bind(inputs, Value(Layer("input", "", [], tuple(inputs.shape[1:]))))
        others = [(key, buffer, buffer.clone()) for key, buffer in self.model.named_buffers()]
        places = [(key, parameter, parameter.data_ptr()) for key, parameter in self.model.named_parameters()]
        try:
            with self:
                self.result = forward(inputs)
        except Refused:
            raise
        except Exception as error:
            raise Refused(f"{name} fails on a batch of the shape {tuple(example.shape)}: {error}") from error
        self.scope, self.place = "output", f"as the output of {name}"
        self._operands = self._look_up([self.result])
        try:
            output = self.layer_of(self.result)
        except Lacking as lack:
            raise Refused(f"ptrain has no layer for a result {lack}, {self.place}") from None
        for key, parameter, place in places:
            is_same = self.model.get_parameter(key) is parameter and parameter.data_ptr() == place
            if not is_same or parameter.untyped_storage().data_ptr() in self._written:
                raise Refused(
                    f"{name} changes its parameter {key} in its forward pass, which ptrain wouldn't"
                )
        for key, buffer, before in others:
            is_batch_norms = key.endswith(("running_mean", "running_var", "num_batches_tracked"))
            if not is_batch_norms and not (
                self.model.get_buffer(key) is buffer and torch.equal(buffer, before)
            ):
                raise Refused(f"{name} changes its buffer {key} in every forward pass, which ptrain wouldn't")
        return output

    def _bind(self, tensor: torch.Tensor, value: Value) -> None:
        self._bound[id(tensor)] = tensor, tensor._version, value

    def _look_up(self, tensors: list[torch.Tensor]) -> dict[int, Value]:
        found = {}
        for tensor in tensors:
            if id(tensor) in self._bound:
                _, version, value = self._bound[id(tensor)]
                is_stale = version != tensor._version
                found[id(tensor)] = (
                    self._lack("a tensor that was written to by index or through a view")
                    if is_stale
                    else value
                )
        return found

    def _locate(self) -> None:
        """Finds the innermost module, and the innermost line that is neither PyTorch's nor ours."""
        frame, module, line = inspect.currentframe(), None, ""
        while frame and frame.f_code is not Tracer.trace.__code__ and not (module is not None and line):
            path = frame.f_code.co_filename
            if module is None and id(frame.f_locals.get("self")) in self._scopes:
                module = frame.f_locals["self"]
            if not line and not path.startswith(OUR_FOLDERS):
                line = f", at {path}:{frame.f_lineno}: {linecache.getline(path, frame.f_lineno).strip()}"
            frame = frame.f_back
        self.module = self.model if module is None else module
        self.scope = self._scopes[id(self.module)]
        self.place = (
            f"in {self.scope} ({type(self.module).__name__}){line}"
            if self.scope
            else f"in {type(self.module).__name__}{line}"
        )

    def _lack(self, what: str) -> Value:
        self._locate()
        return Value(Layer("lack", "", [], (), place=self.place, lack=f"ptrain has no layer for {what}"))

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        operands = list(tensors_in([args, kwargs]))
        self._operands = self._look_up(operands)
        had_gradient = any(tensor.requires_grad for tensor in operands)
        versions = [(tensor, tensor._version) for tensor in operands if not tensor.is_inference()]
        result = func(*args, **kwargs)
        self._written |= {
            own.untyped_storage().data_ptr(): own for own, old in versions if own._version != old
        }
        outputs = list(tensors_in(result))
        if name.startswith(DRAW) and outputs:
            self._bind(outputs[0], self._lack(f"random numbers from {name}"))
        elif self._operands and not outputs and name in READ_VALUES:
            self._locate()
            raise Refused(
                f"ptrain can't follow a module that branches on its tensors' values: {name}, {self.place}"
            )
        elif self._operands and outputs and name not in READ_ONLY_SHAPES:
            has_gradient = outputs[0].requires_grad and torch.is_grad_enabled()  # a view keeps the flag
            cuts_gradient = had_gradient and not has_gradient and outputs[0].is_floating_point()
            for tensor, value in zip(
                outputs, self._translate(name, func, args, kwargs, outputs, cuts_gradient), strict=True
            ):
                self._bind(tensor, value)
        return result

    def _translate(
        self,
        name: str,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        outputs: list[torch.Tensor],
        cuts_gradient: bool,
    ) -> list[Value]:
        for value in self._operands.values():
            if isinstance(value.source, Layer) and value.source.kind == "lack":
                return [value] * len(outputs)
        self._locate()
        self.result = outputs[0]
        try:
            require(not cuts_gradient or name in ("detach", "data"), WITHOUT_GRADIENT)
            if name in KEEP_ORDER | REORDER | CONVERT:
                return self._view(name, func, args, kwargs)
            require(name in OPERATIONS, "")
            try:
                inspect.signature(OPERATIONS[name]).bind(self, *args, **kwargs)
            except TypeError:
                raise Lacking("with these arguments") from None
            made = OPERATIONS[name](self, *args, **kwargs)
        except Lacking as lack:
            return [self._lack(f"{name} {lack}".strip())] * len(outputs)
        further = [self._lack(f"the further results of {name}") for _ in outputs[1:]]
        return [made if isinstance(made, Value) else Value(made), *further]

    def _view(self, name: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Value]:
        require(args and id(args[0]) in self._operands, "of a constant by a computed tensor")
        tensor, value = args[0], self._operands[id(args[0])]
        require(tensor.is_floating_point() == self.result.is_floating_point(), "to another kind of number")
        if name not in REORDER:
            require(tensor.numel() == self.result.numel(), "as another type")
            return [value if tensor.shape == self.result.shape else Value(value.source, value.places)]
        require(len(self._operands) == 1 or name == "expand_as", "by a computed tensor")
        places = func(value.places_as(tensor.shape).to(tensor.device), *args[1:], **kwargs)
        return [Value(value.source, piece.cpu()) for piece in tensors_in(places)]

    # What operations use.

    def value_of(self, tensor: object) -> Value | None:
        """None for a constant."""
        return self._operands.get(id(tensor))

    def transposed(self, tensor: torch.Tensor) -> torch.Tensor:
        """An operand with its first two dimensions swapped, as a further one."""
        view, value = tensor.transpose(0, 1), self.value_of(tensor)
        if value:
            self._operands[id(view)] = Value(value.source, value.places_as(tensor.shape).transpose(0, 1))
            self._bind(view, self._operands[id(view)])
        return view

    def add(
        self,
        kind: str,
        arguments: object,
        inputs: list[Layer],
        weights: dict[str, Weight] | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> Layer:
        """By default, its shape is that of the call's result."""
        is_own = not [*self.module.children(), *self.module.parameters(recurse=False)]
        scope = self.scope if is_own or kind == "attention" else f"{self.scope}.{kind}".lstrip(".")
        return Layer(
            kind,
            str(arguments),
            inputs,
            shape or sample_shape(self.result.shape),
            weights or {},
            scope,
            self.place,
        )

    def reshaped(self, layer: Layer, shape: tuple[int, ...]) -> Layer:
        if layer.shape == shape or layer.kind == "lack":
            return layer
        layer = (
            self.add("flatten", "", [layer], shape=shape)
            if len(shape) == 1
            else self.add("reshape", ",".join(map(str, shape)), [layer], shape=shape)
        )
        layer.scope = f"{self.scope}.{layer.kind}".lstrip(".")
        return layer

    def weight_of(self, tensor: torch.Tensor) -> Weight:
        """A whole parameter, or a buffer or a constant, which is frozen."""
        value = self.value_of(tensor)
        if value is None:
            require(not tensor.requires_grad, "with a weight that isn't among the module's parameters")
            return Weight([Part(tensor)])
        source = value.source
        if isinstance(source, Layer) or not value.is_in_order():
            raise Lacking("with a weight that is computed, or only part of a parameter")
        return Weight([Part(source)], None if source.shape == tensor.shape else tuple(tensor.shape))

    def layer_of(self, tensor: object, *, with_batch_apart: bool = False) -> Layer:
        value = self.value_of(tensor)
        if value is None or not isinstance(value.source, Layer) or not isinstance(tensor, torch.Tensor):
            raise Lacking("with a constant" if value is None else "with a parameter")
        require(
            not with_batch_apart or len(tensor) == ROWS, "on a tensor whose first dimension isn't the batch"
        )
        if value.source.kind == "lack":
            return value.source
        if not value.layer:
            chosen = (
                value.source
                if value.is_in_order()
                else self._select(value.source, value.places_as(tensor.shape))
            )
            value.layer = self.reshaped(chosen, sample_shape(tensor.shape))
        return value.layer

    def _select(self, layer: Layer, places: torch.Tensor) -> Layer:
        """The layers that take these elements, in this order."""
        count, width = math.prod(layer.shape), layer.shape[-1]
        require(places.numel() > 0 and places.numel() % ROWS == 0, "on part of the batch")
        own, *others = places.reshape(ROWS, -1)
        require(
            all(torch.equal(other, own + (i + 1) * count) for i, other in enumerate(others)),
            "on a view that mixes samples",
        )
        all_places = torch.arange(count)
        columns = int(own[1]) if len(own) == count else 0
        if (
            columns > 0
            and count % columns == 0
            and torch.equal(own, all_places.view(-1, columns).T.flatten())
        ):
            is_image = len(layer.shape) == 3 and layer.shape[0] * columns == count
            matrix = layer if is_image else self.reshaped(layer, (count // columns, columns))
            return self.add("transpose", "", [matrix], shape=(columns, count // columns))
        for kind, row in ("first", all_places[:width]), ("last", all_places[-width:]):
            if len(layer.shape) == 2 and torch.equal(own, row):
                return self.add("pool", kind, [layer], shape=(width,))
        rows = own[own < width]
        if layer.kind == "linear" and torch.equal(own, (all_places[::width, None] + rows).flatten()):
            return self.narrowed(layer, rows)
        raise Lacking("on such a slice or permutation")

    def narrowed(self, linear: Layer, rows: torch.Tensor) -> Layer:
        """Some of a linear layer's outputs are a linear layer of their own."""
        require("transposed" not in linear.arguments and len(rows.unique()) == len(rows), "on such a slice")
        weights = {role: weight.rows(rows) for role, weight in linear.weights.items()}
        arguments = f"{len(rows)}" + " bias=false" * ("bias" not in weights)
        return self.add("linear", arguments, linear.inputs, weights, (*linear.shape[:-1], len(rows)))
