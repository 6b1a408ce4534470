"""One PyTorch worker of the benchmark. It prints its median step time and peak memory, as JSON."""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn

from torch_model import Model, Part, read_config

Backward = Callable[[Tensor, Tensor], object]
WARM_STEPS = 2  # which compile


def loss_of(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def whole_model(module: nn.Module, replicas: int, compiles: bool, is_short: bool) -> Backward:
    if replicas > 1:
        module = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)

    def find_loss(inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=is_short):
            return loss_of(module(inputs), labels)

    forward = torch.compile(find_loss) if compiles else find_loss
    return lambda inputs, labels: forward(inputs, labels).backward()


def pipeline(
    module: nn.Module, rank: int, workers: int, micro_batches: int, device: torch.device
) -> Backward:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    schedule = Schedule1F1B(PipelineStage(module, rank, workers, device), micro_batches, loss_fn=loss_of)
    if rank == 0:
        return lambda inputs, labels: schedule.step(inputs)
    return lambda inputs, labels: schedule.step(target=labels if rank == workers - 1 else None)


def make_batch(
    rows: int, shape: tuple[int, ...], classes: int, reads_tokens: bool, device: torch.device
) -> tuple[Tensor, Tensor]:
    if reads_tokens:
        return torch.randint(classes, (rows, *shape), device=device), torch.randint(
            classes, (rows, *shape), device=device
        )
    inputs = torch.rand(rows, *shape, device=device) * 2 - 1
    if len(shape) == 3:
        inputs = inputs.to(memory_format=torch.channels_last)
    return inputs, torch.randint(classes, (rows,), device=device)


def time_steps(
    arguments: argparse.Namespace, summary: dict[str, Any], rank: int, device: torch.device
) -> float:
    config, workers, layout = read_config(arguments.config), len(summary["workers"]), summary["layout"]
    shape = tuple(int(size) for size in config["data"]["shape"].split(","))
    model = Model(config, shape)
    first = sum(len(worker["layers"]) for worker in summary["workers"][:rank]) if layout["stages"] > 1 else 0
    module = Part(model, first, first + len(summary["workers"][rank]["layers"]))
    reads_tokens = isinstance(next(model.children()), nn.Embedding)
    del model  # whose other layers are other stages'
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    is_sharded = layout["shard"] == "weights"
    if is_sharded or layout["tensor"] > 1:
        from torch_sharding import shard_weights, slice_layers

        (shard_weights if is_sharded else slice_layers)(module, device, workers)
    groups = [  # a fused update takes plain tensors or distributed ones, not both
        {"params": [parameter for parameter in module.parameters() if type(parameter) is kind]}
        for kind in dict.fromkeys(map(type, module.parameters()))
    ]
    optimizer = torch.optim.AdamW(groups, config.getfloat("train", "lr"), weight_decay=0, fused=True)
    if layout["stages"] > 1:
        stage = cast(nn.Module, torch.compile(module)) if arguments.compiled else module
        backward = pipeline(stage, rank, workers, arguments.micro_batches, device)
    else:
        replicas = 1 if is_sharded else layout["replicas"]
        backward = whole_model(module, replicas, arguments.compiled, summary["precision"] == "bf16")

    # The batches are ready on the device, which spares PyTorch the loading that ptrain's times include.
    rows, classes = layout["shares"][rank % layout["replicas"]], config.getint("data", "classes")
    batches = [
        make_batch(rows, shape, classes, reads_tokens, device)
        for _ in range(config.getint("data", "samples") // config.getint("train", "batch_size"))
    ]
    times, before = [], None
    for step in range(WARM_STEPS + arguments.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        backward(*batches[step % len(batches)])
        optimizer.step()
        if device.type == "cuda":  # the host stays a step ahead, as ptrain's does
            if before:
                before.synchronize()
            before = torch.cuda.current_stream().record_event()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="with [layers]")
    parser.add_argument("summary", type=Path, help="of the ptrain run whose layout to copy")
    parser.add_argument("store", help="a file through which the workers meet")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--micro-batches", type=int, required=True)
    parser.add_argument("--compiled", action="store_true")
    arguments = parser.parse_args()
    summary = json.loads(arguments.summary.read_text())
    rank, workers = int(os.environ["RANK"]), len(summary["workers"])
    device = torch.device(summary["workers"][rank]["device"])

    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if workers > 1:
        backend = "nccl" if summary["layout"]["transport"] == "nccl" else "gloo"
        dist.init_process_group(backend, f"file://{arguments.store}", rank=rank, world_size=workers)
    seconds = time_steps(arguments, summary, rank, device)
    resident_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"step_ms": 1e3 * seconds, "resident_bytes": resident_bytes}))
    if workers > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
