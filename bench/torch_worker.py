"""One PyTorch worker of the benchmark. Rank 0 prints the median step time in milliseconds."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from torch_model import Model, read_config

Backward = Callable[[Tensor, Tensor], object]


def whole_model(module: nn.Module, workers: int) -> Backward:
    if workers > 1:
        module = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    return lambda inputs, labels: cross_entropy(module(inputs), labels).backward()


def pipeline(
    module: nn.Module, rank: int, workers: int, micro_batches: int, device: torch.device
) -> Backward:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    schedule = Schedule1F1B(
        PipelineStage(module, rank, workers, device), micro_batches, loss_fn=cross_entropy
    )
    if rank == 0:
        return lambda inputs, labels: schedule.step(inputs)
    return lambda inputs, labels: schedule.step(target=labels if rank == workers - 1 else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("summary", type=Path, help="of the ptrain run whose layout and length to copy")
    parser.add_argument("store", help="a file through which the workers meet")
    arguments = parser.parse_args()
    config, summary = read_config(arguments.config), json.loads(arguments.summary.read_text())
    rank, workers, layout = int(os.environ["RANK"]), len(summary["workers"]), summary["layout"]
    device = torch.device(summary["workers"][rank]["device"])

    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if workers > 1:
        backend = "nccl" if layout["transport"] == "nccl" else "gloo"
        dist.init_process_group(backend, f"file://{arguments.store}", rank=rank, world_size=workers)

    shape = tuple(int(size) for size in config["data"]["shape"].split(","))
    module = Model(config, shape).chain(summary["workers"][rank]["layers"]).to(device)
    optimizer = torch.optim.AdamW(
        module.parameters(), config.getfloat("train", "lr"), weight_decay=0, fused=True
    )
    if layout["stages"] > 1:
        backward = pipeline(module, rank, workers, layout["micro_batches"], device)
    else:
        backward = whole_model(module, workers)

    # The batches are ready on the device, which spares PyTorch the loading that ptrain's times include.
    rows, classes = layout["shares"][rank % layout["replicas"]], config.getint("data", "classes")
    batches = [
        (torch.rand(rows, *shape, device=device) * 2 - 1, torch.randint(classes, (rows,), device=device))
        for _ in range(config.getint("data", "samples") // config.getint("train", "batch_size"))
    ]
    times = []
    for step in range(summary["steps"]):
        start = time.perf_counter()
        optimizer.zero_grad()
        backward(*batches[step % len(batches)])
        optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(1e3 * statistics.median(times))
    if workers > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
