"""PyTorch's functions as ptrain's layers. Modules call these functions, so they need nothing of their own."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ptrain._torch.graph import Layer, Part, Weight
from ptrain._torch.tracer import ROWS, Lacking, Tracer, Value, operation, require

Sizes: TypeAlias = int | Sequence[int]


def square(sizes: Sizes, name: str) -> int:
    distinct = {sizes} if isinstance(sizes, int) else set(sizes)
    require(len(distinct) == 1, f"with a {name} that differs between height and width")
    return distinct.pop()


def weights_of(t: Tracer, weight: Tensor, bias: Tensor | None) -> tuple[dict[str, Weight], str]:
    if bias is None:
        return {"weight": t.weight_of(weight)}, " bias=false"
    return {"weight": t.weight_of(weight), "bias": t.weight_of(bias)}, ""


def affine(t: Tracer, count: int, weight: Tensor | None, bias: Tensor | None) -> dict[str, Weight]:
    """What a norm lacks stands as a frozen constant."""
    return {
        "weight": t.weight_of(torch.ones(count) if weight is None else weight),
        "bias": t.weight_of(torch.zeros(count) if bias is None else bias),
    }


def unchanged(t: Tracer, tensor: Tensor) -> Value:
    value = t.value_of(tensor)
    if value is None:
        raise Lacking("with a constant")
    return value


@operation("linear")
def linear(t: Tracer, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Layer:
    source = t.layer_of(input)
    weights, option = weights_of(t, weight, bias)
    if source.kind == "attention" and source.lack:
        return project(t, source, weights)
    return t.add("linear", f"{len(weight)}{option}", [source], weights)


def project(t: Tracer, heads: Layer, weights: dict[str, Weight]) -> Layer:
    """ptrain's attention has its last projection within."""
    prefix = "o_proj" if "split=true" in heads.arguments else "proj"
    own = heads.weights | {f"{prefix}.{role}": weight for role, weight in weights.items()}
    arguments = f"{heads.arguments} out_bias={str('bias' in weights).lower()}"
    layer = t.add("attention", arguments, heads.inputs, own, (heads.shape[0], t.result.shape[-1]))
    layer.scope, layer.place = heads.scope, heads.place
    return layer


@operation("matmul", "mm")
def matmul(t: Tracer, input: Tensor, other: Tensor) -> Layer:
    value = t.value_of(other)
    is_computed = value is not None and isinstance(value.source, Layer)
    require(
        not is_computed, "of two computed tensors; attention can be written as scaled_dot_product_attention"
    )
    require(other.dim() == 2, "with a weight that isn't a matrix")
    if value and isinstance(value.source, Tensor) and not value.is_in_order():
        transposed = torch.arange(other.numel()).view(other.shape[::-1]).T
        require(
            value.source.shape == other.shape[::-1] and torch.equal(value.places_as(other.shape), transposed),
            "with part of a parameter",
        )
        return t.add(
            "linear",
            f"{other.shape[1]} bias=false",
            [t.layer_of(input)],
            {"weight": Weight([Part(value.source)])},
        )
    return t.add(
        "linear",
        f"{other.shape[1]} bias=false transposed=true",
        [t.layer_of(input)],
        {"weight": t.weight_of(other)},
    )


@operation("conv1d", "conv2d")
def convolution(
    t: Tracer,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Layer:
    kernel, gap = square(weight.shape[2:], "kernel"), square(dilation, "dilation")
    if isinstance(padding, str):
        require(padding == "valid" or gap * (kernel - 1) % 2 == 0, "with more padding on one side")
        padding = 0 if padding == "valid" else gap * (kernel - 1) // 2
    weights, option = weights_of(t, weight, bias)
    sizes = f"kernel={kernel} stride={square(stride, 'stride')} padding={square(padding, 'padding')}"
    arguments = f"{len(weight)} {sizes} dilation={gap} groups={groups}{option}"
    return t.add(f"conv{weight.dim() - 2}d", arguments, [t.layer_of(input, with_batch_apart=True)], weights)


@operation("conv_transpose2d")
def conv_transpose2d(
    t: Tracer,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Layer:
    require(groups == 1 and square(dilation, "dilation") == 1, "with groups or dilation")
    weights, option = weights_of(t, weight, bias)
    sizes = {
        "kernel": weight.shape[2:],
        "stride": stride,
        "padding": padding,
        "output_padding": output_padding,
    }
    arguments = " ".join(f"{name}={square(size, name)}" for name, size in sizes.items())
    return t.add(
        "conv_transpose2d",
        f"{weight.shape[1]} {arguments}{option}",
        [t.layer_of(input, with_batch_apart=True)],
        weights,
    )


def pooling(
    t: Tracer, kind: str, input: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes
) -> Layer:
    require(input.dim() == 4, "on other than images")
    size, step, edge = (
        square(kernel, "kernel"),
        square(stride or kernel, "stride"),
        square(padding, "padding"),
    )
    floored = tuple((side + 2 * edge - size) // step + 1 for side in input.shape[2:])
    require(floored == t.result.shape[2:], "with ceil_mode")
    return t.add(kind, f"{size} stride={step} padding={edge}", [t.layer_of(input, with_batch_apart=True)])


@operation("max_pool2d")
def max_pool2d(
    t: Tracer,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Layer:
    require(square(dilation, "dilation") == 1, "with dilation")
    return pooling(t, "maxpool2d", input, kernel_size, stride, padding)


@operation("avg_pool2d")
def avg_pool2d(
    t: Tracer,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Layer:
    require(
        divisor_override is None and (count_include_pad or square(padding, "padding") == 0),
        "with another divisor",
    )
    return pooling(t, "avgpool2d", input, kernel_size, stride, padding)


@operation("adaptive_avg_pool1d", "adaptive_avg_pool2d")
def adaptive_avg_pool(t: Tracer, input: Tensor, output_size: Any) -> Layer | Value:
    if t.result.shape == input.shape:
        return unchanged(t, input)
    side = square(t.result.shape[2:], "size")
    if side == 1:
        return mean(t, input, range(2, input.dim()))
    require(input.dim() == 4, "to a size above 1")
    return t.add("adaptive_avgpool2d", side, [t.layer_of(input, with_batch_apart=True)])


@operation("mean")
def mean(t: Tracer, input: Tensor, dim: Sizes = (), keepdim: bool = False) -> Layer:
    source = t.layer_of(input, with_batch_apart=True)
    over = sorted(axis % input.dim() for axis in ([dim] if isinstance(dim, int) else dim))
    if (input.dim(), over) == (4, [2, 3]):
        return t.add("global_avgpool", "", [source], shape=source.shape[:1])
    require(
        input.dim() == 3 and over in ([1], [2]), "over other than an image's pixels or a sequence's places"
    )
    sequence = source if over == [1] else t.add("transpose", "", [source], shape=source.shape[::-1])
    return t.add("pool", "mean", [sequence], shape=sequence.shape[1:])


@operation("interpolate")
def interpolate(
    t: Tracer, input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **_: Any
) -> Layer:
    require(
        mode in ("nearest", "nearest-exact") and input.dim() == 4,
        f"in the mode {mode}, or on other than images",
    )
    factor = t.result.shape[2] // input.shape[2]
    require(
        t.result.shape[2:] == tuple(factor * side for side in input.shape[2:]),
        "by other than one whole factor",
    )
    return t.add("upsample", factor, [t.layer_of(input, with_batch_apart=True)])


@operation("batch_norm")
def batch_norm(
    t: Tracer,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Layer:
    if running_mean is None or running_var is None:
        raise Lacking("without running statistics")
    weights = affine(t, input.shape[1], weight, bias)
    is_frozen = all(own.is_frozen for own in weights.values())
    require(
        training or is_frozen, "in eval mode whose weight or bias trains; freeze them, or call train() on it"
    )
    require(not training or getattr(t.module, "momentum", 0) is not None, "with momentum=None")
    moves = training and not t.keeps_frozen_statistics
    for role, tensor in ("running_mean", running_mean), ("running_var", running_var):
        weights[role] = Weight([Part(tensor)], is_statistic=moves)
    arguments = f"eps={eps} momentum={momentum}" + " statistics=batch" * (moves and is_frozen)
    return t.add("batchnorm", arguments, [t.layer_of(input, with_batch_apart=True)], weights)


@operation("group_norm")
def group_norm(
    t: Tracer,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Layer:
    source = t.layer_of(input, with_batch_apart=True)
    return t.add("groupnorm", f"{num_groups} eps={eps}", [source], affine(t, input.shape[1], weight, bias))


@operation("layer_norm")
def layer_norm(
    t: Tracer,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Layer:
    require(len(normalized_shape) == 1, "over more than the last dimension")
    return t.add("layernorm", f"eps={eps}", [t.layer_of(input)], affine(t, input.shape[-1], weight, bias))


@operation("rms_norm")
def rms_norm(
    t: Tracer,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Layer:
    require(len(normalized_shape) == 1, "over more than the last dimension")
    weights = {"weight": affine(t, input.shape[-1], weight, None)["weight"]}
    return t.add(
        "rmsnorm", f"eps={torch.finfo(input.dtype).eps if eps is None else eps}", [t.layer_of(input)], weights
    )


@operation("embedding")
def embedding(
    t: Tracer,
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Layer | Value:
    require(max_norm is None and not scale_grad_by_freq, "with max_norm or scale_grad_by_freq")
    if t.value_of(input) is None:  # as positions are looked up
        require(padding_idx is None, "of constants, with padding_idx")
        table = unchanged(t, weight)
        return Value(table.source, table.places_as(weight.shape)[input.cpu()])
    source = t.layer_of(input)
    require(source.kind == "input", "of other than the model's whole input")
    padding = "" if padding_idx is None else f" padding_idx={padding_idx % len(weight)}"
    return t.add(
        "embedding", f"{len(weight)} {weight.shape[1]}{padding}", [source], {"weight": t.weight_of(weight)}
    )


def activation(kind: str) -> None:
    @operation(kind)
    def translate(t: Tracer, input: Tensor, inplace: bool = False) -> Layer:
        return t.add(kind, "", [t.layer_of(input)])


for _kind in "relu", "silu", "tanh", "sigmoid":
    activation(_kind)


@operation("gelu")
def gelu(t: Tracer, input: Tensor, approximate: str = "none") -> Layer:
    return t.add("gelu", f"approximate={approximate}", [t.layer_of(input)])


@operation("log_softmax")
def log_softmax(
    t: Tracer, input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Layer:
    classes = 1 if input.dim() == 4 else input.dim() - 1
    require(
        (input.dim() == 2 if dim is None else dim % input.dim() == classes), "over other than the classes"
    )
    layer = t.add("log_softmax", "", [t.layer_of(input)])
    layer.lack = "ptrain has log_softmax only as the last operation, under cross_entropy"
    return layer


@operation("softmax")
def softmax(t: Tracer, *_: Any, **__: Any) -> Layer:
    raise Lacking("(cross_entropy takes logits, and attention is scaled_dot_product_attention)")


@operation("dropout")
def dropout(
    t: Tracer, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Layer | Value:
    return t.add("dropout", p, [t.layer_of(input)]) if training and p > 0 else unchanged(t, input)


def positions(t: Tracer, sequence: Tensor, table: Tensor) -> Layer:
    """The first rows of a parameter or a buffer, added to every sample."""
    source, value = t.layer_of(sequence, with_batch_apart=True), t.value_of(table)
    form = "of a parameter or a constant, other than as a sequence's positions"
    require(sequence.dim() == 3 and t.result.shape == sequence.shape, form)
    width, count = sequence.shape[2], math.prod(source.shape)
    if value is None:
        rows = table.expand(sequence.shape)
        require(not table.requires_grad and torch.equal(rows[0], rows[-1]), form)
        return t.add("positions", source.shape[0], [source], {"weight": Weight([Part(rows[0].clone())])})
    places = value.places_as(table.shape).expand(sequence.shape).reshape(ROWS, -1)
    whole = value.source
    if (
        isinstance(whole, Layer)
        or whole.numel() % width
        or not torch.equal(places, torch.arange(count).expand(ROWS, -1))
    ):
        raise Lacking(form)
    context = whole.numel() // width
    return t.add("positions", context, [source], {"weight": Weight([Part(whole)], (context, width))})


def biased(t: Tracer, product: Tensor, bias: Tensor) -> Layer | None:
    """x @ weight + bias."""
    layer = t.layer_of(product)
    if layer.kind != "linear" or "bias" in layer.weights or bias.shape != layer.shape[-1:]:
        return None
    weights = layer.weights | {"bias": t.weight_of(bias)}
    return t.add("linear", layer.arguments.replace(" bias=false", ""), layer.inputs, weights)


def combine(t: Tracer, kind: str, first: Any, second: Any) -> Layer | Value:
    for one, other in (first, second), (second, first):
        if not isinstance(other, Tensor):
            require(other == (0 if kind == "add" else 1), "with a number")
            return unchanged(t, one)
    for one, other in (first, second), (second, first):
        value = t.value_of(other)
        if kind == "add" and not (value and isinstance(value.source, Layer)):
            return biased(t, one, other) or positions(t, one, other)
    layers = [t.layer_of(first), t.layer_of(second)]
    require(first.shape == second.shape, "of tensors of different shapes")
    return t.add(kind, "", layers)


@operation("add", "radd", "iadd")
def add(t: Tracer, input: Any, other: Any) -> Layer | Value:
    return combine(t, "add", input, other)


@operation("mul", "rmul", "imul", "multiply")
def mul(t: Tracer, input: Any, other: Any) -> Layer | Value:
    return combine(t, "mul", input, other)


@operation("cat", "concat", "concatenate")
def cat(t: Tracer, tensors: Sequence[Tensor], dim: int = 0, axis: int | None = None) -> Layer:
    along = (dim if axis is None else axis) % t.result.dim() - 1
    require(along >= 0, "along the batch")
    joined, *rest = [t.layer_of(tensor, with_batch_apart=True) for tensor in tensors]
    for other in rest:
        shape = tuple(size + other.shape[i] * (i == along) for i, size in enumerate(joined.shape))
        joined = t.add("concat", f"dim={along}", [joined, other], shape=shape)
    return joined
