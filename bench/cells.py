"""One workload under one layout, as the benchmark measures it."""

import statistics
from dataclasses import dataclass, field

LARGE = ["wide", "gpt"]  # enough to shard or slice
MEGAFLOPS = {"mlp": 1.08, "wide": 92.4, "cnn": 25.0, "gpt": 2567.0}  # that one sample needs, forward and back


@dataclass(frozen=True)
class Layout:
    name: str
    workers: int
    setting: str = "parallel.mode=data"
    threads: int = 1
    has_rival: bool = True


ONE = Layout("1 worker", 1)
REPLICAS = Layout("2 replicas", 2)
STAGES = Layout("2 stages", 2, "parallel.mode=model")
SHORT = Layout("2 replicas, bf16", 2, "train.precision=bf16")
SHARDS = Layout("2 shards", 2, "parallel.shard=weights")
SLICES = Layout("2 slices", 2, "parallel.mode=tensor")
THREADS = Layout("2 threads", 1, threads=2, has_rival=False)
CROWD = Layout("4 replicas", 4, has_rival=False)


@dataclass(frozen=True)
class Manner:
    """Of PyTorch's."""

    micro_batches: int
    is_compiled: bool = False


@dataclass
class Turn:
    """One run of ptrain, and what was measured right beside it. Times are milliseconds a step."""

    ours: float
    peak: float  # GFLOP/s of a core
    ceiling: float = 0  # that no layout of two workers could beat
    jitted: float = 0  # JAX's


@dataclass
class Cell:
    workload: str
    layout: Layout
    ours: list[float] = field(default_factory=list)  # milliseconds a step, for each round
    theirs: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)  # seconds until the first step, likewise
    turns: list[Turn] = field(default_factory=list)  # one or more for each round
    manner: Manner | None = None
    bubble: float = 0  # the share of a pipeline's step in which even a perfect one idles
    batch_size: int = 0
    our_bytes: int = 0  # resident, of the largest worker
    their_bytes: int = 0


def ratio(slower: list[float], faster: list[float]) -> float:
    """Round by round, since a machine's speed drifts."""
    return statistics.median(a / b for a, b in zip(slower, faster, strict=True))


def share_of_peak(cell: Cell) -> float:
    cores = min(cell.layout.workers * cell.layout.threads, 2)
    work = MEGAFLOPS[cell.workload] * cell.batch_size / cores
    return statistics.median(work / turn.ours / turn.peak for turn in cell.turns)
