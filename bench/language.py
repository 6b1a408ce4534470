"""Fine-tunes SmolLM2-135M and writes with it, in turns with transformers, PEFT and llama.cpp."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from results import MEBIBYTE, MISSED, judged
from running import BENCH, output_of

NAME = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Here is a very long story about a lighthouse keeper. Once upon a time,"
BATCH, CONTEXT, STEPS, RANK, TOKENS = 4, 256, 5, 16, 128
Figures = dict[str, Any]


class Bench:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder, self.threads = program, folder, len(os.sched_getaffinity(0))
        self.config = folder / "a.ini"
        self.config.write_text(f"[train]\ninit = {NAME}\n[device]\ntype = cpu\nthreads = {self.threads}\n")
        self.model = json.loads(self.ptrain("fetch", self.config, "--json"))["models"][NAME]

    def ptrain(self, *arguments: str | Path) -> str:
        return output_of(self.program, *arguments)

    def rival(self, task: str, precision: str, *arguments: object) -> Figures:
        command = [
            sys.executable,
            str(BENCH / "language_worker.py"),
            self.model,
            precision,
            str(self.threads),
        ]
        figures: Figures = json.loads(output_of(*command, task, *map(str, arguments)))
        return figures

    def train(self, precision: str, rank: int) -> Figures:
        settings = (
            f"data.dataset=synthetic data.context={CONTEXT} data.samples={BATCH} train.batch_size={BATCH}"
        )
        settings += f" train.steps={STEPS} train.precision={precision} lora.rank={rank or ''}"
        run = f"output.dir={self.folder}/run"
        summary = json.loads(self.ptrain(self.config, *settings.split(), run, "--overwrite", "--json"))
        return {"step_ms": summary["step_ms"], "resident_bytes": summary["workers"][0]["peak_resident_bytes"]}

    def generate(self, precision: str, tokens: int) -> float:
        """The seconds of the whole command."""
        start = time.perf_counter()
        options = ["--prompt", PROMPT, "--temperature", "0", "--tokens", str(tokens), "--json"]
        output = self.ptrain(
            "generate", self.config, "--weights", self.model, f"train.precision={precision}", *options
        )
        if len(json.loads(output)["tokens"]) != tokens:
            sys.exit("the model ended its text early; choose another prompt")
        return time.perf_counter() - start

    def llama_cpp(self, program: Path, precision: str) -> float:
        file = self.folder / f"{precision}.gguf"
        if not file.exists():
            self.rival("convert", precision, file)
        options = f"-p 0 -n {TOKENS} -r 1 -t {self.threads} -o json".split()
        return float(json.loads(output_of(program, "-m", file, *options))[0]["avg_ts"])

    def tokenize(self) -> float:
        """In MB/s, of the whole command on records that hold this manual's paragraphs."""
        pages = sorted((BENCH.parent / "docs").glob("*.md"))
        texts = [text for page in pages for text in page.read_text().split("\n\n")]
        records = self.folder / "a.jsonl"
        records.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts) * 200)
        start = time.perf_counter()
        command = [self.program, "tokenize", self.model, "--input", records]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return records.stat().st_size / 1e6 / (time.perf_counter() - start)


def median_of(rounds: list[Figures], name: str) -> float:
    return float(statistics.median(figures[name] for figures in rounds))


def training_lines(bench: Bench, precisions: list[str], count: int) -> Iterator[str]:
    yield "| step | ptrain, ms | transformers | speed ratio | resident MiB | of transformers' |"
    yield "|---|--:|--:|--:|--:|--:|"
    for precision in precisions:
        for name, rank in ("full", 0), ("LoRA", RANK):
            rounds = [
                (bench.train(precision, rank), bench.rival("train", precision, BATCH, CONTEXT, STEPS, rank))
                for _ in range(count)
            ]
            ours, theirs = map(list, zip(*rounds, strict=True))
            speed = statistics.median(other["step_ms"] / own["step_ms"] for own, other in rounds)
            held = median_of(ours, "resident_bytes")
            memory = held / median_of(theirs, "resident_bytes")
            cells = [
                f"{name}, {precision}",
                *(f"{median_of(side, 'step_ms'):.0f}" for side in (ours, theirs)),
            ]
            cells += [judged(f"{speed:.2f}", "1.3", speed >= 1.3), f"{held / MEBIBYTE:.0f}"]
            yield f"| {' | '.join(cells)} | {judged(f'{memory:.2f}', '1', memory < 1)} |"


def writing_lines(bench: Bench, precisions: list[str], count: int, llama_bench: Path) -> Iterator[str]:
    yield "| generate | ptrain, tokens/s | transformers | speed ratio | llama.cpp | first token, s |"
    yield "|---|--:|--:|--:|--:|--:|"
    for precision in precisions:
        rounds = []
        for _ in range(count):
            bench.generate(precision, 4)  # the others are warmed up too
            first = bench.generate(precision, 1)
            ours = TOKENS / (bench.generate(precision, 1 + TOKENS) - first)
            theirs = bench.rival("generate", precision, PROMPT, TOKENS)["tokens_per_second"]
            other = bench.llama_cpp(llama_bench, precision)
            rounds.append(
                {"first": first, "ours": ours, "theirs": theirs, "speed": ours / theirs, "other": other}
            )
        first, ours, theirs, speed, other = (median_of(rounds, name) for name in rounds[0])
        yield (
            f"| {precision} | {ours:.1f} | {theirs:.1f} | {judged(f'{speed:.2f}', '1.5', speed >= 1.5)} "
            f"| {other:.1f} | {judged(f'{first:.2f}', '1', first <= 1)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 1 if a target is missed."
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build" / "ptrain")
    parser.add_argument("--llama-bench", type=Path, default=BENCH.parent / ".tools/llama.cpp/bin/llama-bench")
    arguments = parser.parse_args()
    precisions = ["fp32", *["bf16"] * ("avx512_bf16" in Path("/proc/cpuinfo").read_text())]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.program, Path(scratch))
        libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
        print(
            f"{bench.threads} threads; {libraries}; medians of {arguments.rounds} rounds, and targets\n",
            flush=True,
        )
        rate = statistics.median(bench.tokenize() for _ in range(arguments.rounds))
        lines = [
            *training_lines(bench, precisions, arguments.rounds),
            "",
            *writing_lines(bench, precisions, arguments.rounds, arguments.llama_bench),
            "",
            f"tokenizing, in MB/s: {judged(f'{rate:.1f}', '10', rate >= 10)}",
        ]
    print("\n".join(lines))
    sys.exit(any(MISSED in line for line in lines))


if __name__ == "__main__":
    main()
