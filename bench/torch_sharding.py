"""A model of torch_model.py under PyTorch's FSDP2, or its tensor parallelism."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from torch_model import Attention, Part


def shard_weights(part: Part, device: torch.device, workers: int) -> None:
    """Each large layer is a unit, as in ptrain's buckets, and the root has the rest."""
    mesh = init_device_mesh(device.type, (workers,))
    for layer in part.layers:
        if sum(parameter.numel() for parameter in layer.parameters()) >= 1 << 18:
            fully_shard(layer, mesh=mesh)
    fully_shard(part, mesh=mesh)


def slice_layers(part: Part, device: torch.device, workers: int) -> None:
    """Megatron's plan. The weights are random, so it doesn't matter which of qkv's rows a slice gets."""
    mesh = init_device_mesh(device.type, (workers,))
    for layer in part.layers:
        if isinstance(layer, Attention):
            parallelize_module(layer, mesh, {"qkv": ColwiseParallel(), "proj": RowwiseParallel()})
            layer.heads = [count // workers for count in layer.heads]
    linear = [layer for layer in part.layers if isinstance(layer, nn.Linear)]
    for first, second in zip(linear[::2], linear[1::2], strict=False):
        parallelize_module(first, mesh, ColwiseParallel())
        parallelize_module(second, mesh, RowwiseParallel())
