"""Attention, which in ptrain is one layer with its four projections."""

import math
from typing import Any

import torch
from torch import Tensor

from ptrain._torch.graph import Layer, Part, Weight
from ptrain._torch.operations import project, weights_of
from ptrain._torch.tracer import ROWS, Lacking, Tracer, Value, operation, require


def projection_of(t: Tracer, heads: Tensor) -> tuple[Layer, Tensor]:
    """The linear layer of which (batch, heads, places, size) is a view, and each head's rows in it."""
    value = t.value_of(heads)
    linear = value.source if value else None
    form = "whose queries, keys and values aren't views of linear layers' outputs"
    if not value or not isinstance(linear, Layer) or linear.kind != "linear" or len(linear.shape) != 2:
        raise Lacking(form)
    length, width = linear.shape
    require(heads.dim() in (3, 4) and len(heads) == ROWS and heads.shape[-2] == length, form)
    places = value.places_as(heads.shape).reshape(ROWS, -1, *heads.shape[-2:])
    rows = places[0, :, 0]
    starts = torch.arange(0, ROWS * length * width, width).view(ROWS, 1, length, 1)
    require(bool((rows < width).all()) and torch.equal(places, starts + rows[None, :, None]), form)
    return linear, rows


def describe_mask(t: Tracer, visible: Tensor | None, is_causal: bool, length: int) -> str:
    if visible is None:
        return f"causal={str(is_causal).lower()}"
    form = "with a mask other than a causal one, or a causal window"
    require(t.value_of(visible) is None, form)
    if visible.is_floating_point():
        require(bool(((visible == 0) | (visible < -1e8)).all()), form)
        visible = visible == 0
    masks = visible.cpu().expand(*visible.shape[:-2], length, length).reshape(-1, length, length)
    if masks.all():
        return "causal=false"
    window = int(masks[0, -1].sum())
    require(bool((masks == torch.ones(length, length, dtype=torch.bool).tril().triu(1 - window)).all()), form)
    return "causal=true" + f" window={window}" * (window < length)


def attend(
    t: Tracer,
    source: Layer,
    projections: list[dict[str, Weight]],
    heads: tuple[int, int],
    size: int,
    options: str,
) -> Layer:
    """All but the last projection. Three parameters stay three tensors, so that each may be frozen alone."""
    has_bias = any("bias" in own for own in projections)
    for own, count in zip(projections, (heads[0], heads[1], heads[1]), strict=True):
        if has_bias:
            own.setdefault("bias", Weight([Part(torch.zeros(count * size))]))
    is_split = len({id(own["weight"].parts[0].tensor) for own in projections}) > 1
    if is_split:
        weights = {
            f"{name}_proj.{role}": own[role]
            for name, own in zip("qkv", projections, strict=True)
            for role in own
        }
    else:
        weights = {
            f"qkv.{role}": Weight([part for own in projections for part in own[role].parts])
            for role in projections[0]
        }
    arguments = (
        f"{heads[0]} kv_heads={heads[1]} head_size={size} bias={str(has_bias).lower()} {options}"
        + " split=true" * is_split
    )
    layer = t.add("attention", arguments, [source], weights, (source.shape[0], heads[0] * size))
    layer.lack = "ptrain has attention only where its heads are joined, and go straight into a linear layer"
    return layer


@operation("scaled_dot_product_attention")
def scaled_dot_product_attention(
    t: Tracer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    linears, rows = zip(*(projection_of(t, heads) for heads in (query, key, value)), strict=True)
    source = linears[0].inputs[0]
    require(all(linear.inputs[0] is source for linear in linears), "across two sequences")
    count, size = rows[0].shape
    require(value.shape[-1] == size, "with values of another size than the keys")
    require(scale is None or math.isclose(scale, size**-0.5), "with another scale")
    shared = [
        own.unique_consecutive(dim=0) for own in rows[1:]
    ]  # keys and values may be repeated for their queries
    groups = len(shared[0])
    for own, distinct in zip(rows[1:], shared, strict=True):
        require(
            len(distinct) == groups
            and torch.equal(own, distinct.repeat_interleave(len(own) // groups, dim=0)),
            "with such groups of heads",
        )
    projections = [
        t.narrowed(linear, own.flatten()).weights
        for linear, own in zip(linears, [rows[0], *shared], strict=True)
    ]
    length = source.shape[0]
    options = f"{describe_mask(t, attn_mask, is_causal, length)} dropout={dropout_p}"
    layer = attend(t, source, projections, (count, groups), size, options)
    return Value(layer, torch.arange(t.result.numel()).view(ROWS, length, count, size).transpose(1, 2))


@operation("multi_head_attention_forward")
def multi_head_attention(
    t: Tracer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Tensor,
    out_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    **_: Any,
) -> Value:
    """Of nn.MultiheadAttention, which passes (places, batch, width)."""
    require(query is key and key is value and weight is not None, "across two sequences")
    require(
        bias_k is None and not add_zero_attn and key_padding_mask is None,
        "with a padding mask, or added keys",
    )
    require(query.dim() == 3 and query.shape[1] == ROWS, "without batch_first")
    source = t.layer_of(t.transposed(query))
    fused, _option = weights_of(t, weight, bias)
    projections = [
        {role: own.rows(rows) for role, own in fused.items()} for rows in torch.arange(3 * width).chunk(3)
    ]
    visible = (
        ~attn_mask
        if attn_mask is not None and attn_mask.dtype == torch.bool and not t.value_of(attn_mask)
        else attn_mask
    )
    options = f"{describe_mask(t, visible, is_causal, len(query))} dropout={dropout_p * training}"
    inner = attend(t, source, projections, (heads, heads), width // heads, options)
    layer = project(t, inner, weights_of(t, out_weight, out_bias)[0])
    return Value(layer, torch.arange(query.numel()).view(ROWS, len(query), width).transpose(0, 1))
