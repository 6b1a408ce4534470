"""The benchmark's tables and chart."""

import statistics
from collections.abc import Iterator
from html import escape
from pathlib import Path

from cells import CROWD, MEGAFLOPS, ONE, REPLICAS, SHORT, STAGES, THREADS, Cell, Layout, ratio, share_of_peak

MEBIBYTE = 1 << 20
HAS_AVX512 = "avx512f" in Path("/proc/cpuinfo").read_text()
LEAST_SHARE = dict(
    zip(MEGAFLOPS, (0.8, 0.85, 0.68, 0.75) if HAS_AVX512 else (0.85, 0.92, 0.82, 0.85), strict=True)
)
LEAST_LEAD, LEAST_MEAN_LEAD, LEAST_OVER_JAX = 1.25, 2.1 if HAS_AVX512 else 1.85, 1.2
AMPLE_SHARE = 0.9  # of the peak, at which no lead is asked for
LEAST_OF_CEILING = {
    REPLICAS: dict.fromkeys(MEGAFLOPS, 0.92) | {"mlp": 0.85},
    STAGES: dict.fromkeys(MEGAFLOPS, 0.9),
}
LEAST_SCALING = {THREADS: dict.fromkeys(MEGAFLOPS, 1.7), CROWD: {"cnn": 0.85, "gpt": 0.85}}
MOST_MEMORY = {"mlp": 0.5, "wide": 1.0, "cnn": 0.5, "gpt": 1.0}
MISSED = "**"  # a missed target stands in bold


def judged(text: str, target: str, is_met: bool) -> str:
    return f"{text} ({target})" if is_met else f"{MISSED}{text}{MISSED} ({target})"


def rival_lines(cells: list[Cell], on_cpu: bool) -> Iterator[str]:
    yield (
        "| workload | layout | ptrain, ms a step | PyTorch | its best manner | speed ratio (target) "
        "| share of peak: ptrain | PyTorch |"
    )
    yield "|---|---|--:|--:|---|--:|--:|--:|"
    for cell in cells:
        assert cell.manner
        speed = ratio(cell.theirs, cell.ours)
        share = share_of_peak(cell) if on_cpu and cell.layout != SHORT else 0
        manner = "compiled" if cell.manner.is_compiled else "eager"
        manner += f", {cell.manner.micro_batches} micro-batches" if cell.layout == STAGES else ""
        shares = [f"{share:.0%}", f"{share / speed:.0%}"] if share else ["", ""]
        times = f"{statistics.median(cell.ours):.2f} | {statistics.median(cell.theirs):.2f}"
        figures = [
            times,
            manner,
            judged(f"{speed:.2f}", f"{LEAST_LEAD}", speed >= LEAST_LEAD or share >= AMPLE_SHARE),
            *shares,
        ]
        yield f"| {cell.workload} | {cell.layout.name} | {' | '.join(figures)} |"
    mean = statistics.geometric_mean(ratio(cell.theirs, cell.ours) for cell in cells)
    verdict = judged(f"{mean:.2f}", f"{LEAST_MEAN_LEAD}", mean >= LEAST_MEAN_LEAD)
    yield f"| all | geometric mean | | | | {verdict} | | |"


def scaling_of(cells: dict[Layout, Cell], layout: Layout) -> str:
    if layout not in cells:
        return ""
    gain = ratio(cells[REPLICAS if layout == CROWD else ONE].ours, cells[layout].ours)
    least = LEAST_SCALING[layout].get(cells[layout].workload)
    return judged(f"{gain:.2f}", f"{least}", gain >= least) if least else f"{gain:.2f}"


def by_workload(cells: list[Cell]) -> Iterator[tuple[str, dict[Layout, Cell]]]:
    for workload in dict.fromkeys(cell.workload for cell in cells):
        yield workload, {cell.layout: cell for cell in cells if cell.workload == workload}


def scaling_lines(all_cells: list[Cell]) -> Iterator[str]:
    yield (
        "| workload | ceiling of two cores' speed-up | 2 replicas | of the ceiling | 2 stages "
        "| of what their bubble allows | 2 threads | 4 replicas over 2 |"
    )
    yield "|---|" + "--:|" * 7
    for workload, cells in by_workload(all_cells):
        one, halves = (
            [turn.ours for turn in cells[ONE].turns],
            [turn.ceiling for turn in cells[REPLICAS].turns],
        )
        figures = [f"{ratio(one, halves):.2f}"]
        for layout, targets in LEAST_OF_CEILING.items():
            cell, least = cells[layout], targets[workload]
            share = statistics.median(turn.ceiling / turn.ours for turn in cell.turns) / (1 - cell.bubble)
            figures += [
                f"{ratio(one, [turn.ours for turn in cell.turns]):.2f}",
                judged(f"{share:.0%}", f"{least:.0%}", share >= least),
            ]
        figures += [scaling_of(cells, layout) for layout in LEAST_SCALING]
        yield f"| {workload} | {' | '.join(figures)} |"


def target_lines(all_cells: list[Cell]) -> Iterator[str]:
    yield (
        "| workload | share of a core's peak | speed over JAX's | seconds to the first step "
        "| resident MiB, of PyTorch's |"
    )
    yield "|---|" + "--:|" * 4
    for workload, cells in by_workload(all_cells):
        rivalled, one = [cell for cell in cells.values() if cell.theirs], cells[ONE]
        share, least = share_of_peak(one), LEAST_SHARE[workload]
        lead = statistics.median(turn.jitted / turn.ours for turn in one.turns)
        start = max(statistics.median(cell.starts) for cell in rivalled)
        fullest = max(rivalled, key=lambda cell: cell.our_bytes / cell.their_bytes)
        memory, most = fullest.our_bytes / fullest.their_bytes, MOST_MEMORY[workload]
        figures = [
            judged(f"{share:.0%}", f"{least:.0%}", share >= least),
            judged(f"{lead:.2f}", f"{LEAST_OVER_JAX}", lead >= LEAST_OVER_JAX) if lead else "",
            judged(f"{start:.2f}", "0.3", start <= 0.3),
            f"{fullest.our_bytes / MEBIBYTE:.0f}, {judged(f'{memory:.2f}', f'{most:g}', memory <= most)}",
        ]
        yield f"| {workload} | {' | '.join(figures)} |"


def chart_of(cells: list[Cell], title: str) -> str:
    left, width, pitch, top = 170, 440, 22, 52
    ratios = [ratio(cell.theirs, cell.ours) for cell in cells]
    unit, bottom = width / max(*ratios, 2), top + pitch * len(cells)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 {bottom + 12}"',
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (cell, speed) in enumerate(zip(cells, ratios, strict=True)):
        y = top + pitch * index
        lines += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{cell.workload}, {cell.layout.name}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * speed:.0f}" height="{pitch - 5}" fill="#3b76d6"/>',
            f'<text x="{left + unit * max(speed, 1) + 6:.0f}" y="{y + 13}">{speed:.2f}</text>',
        ]
    lines += [
        f'<path d="M{left + unit:.0f} {top - 6}V{bottom}" stroke="#e8833a" stroke-width="2"/>',
        f'<text x="{left + unit:.0f}" y="{top - 10}" text-anchor="middle" fill="#b85a14">PyTorch</text>',
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
