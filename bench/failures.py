"""Breaks elastic runs at random moments, under random layouts, and compares each with an unbroken run."""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARES = {"kill": 0.45, "stall": 0.15, "gpu": 0.15, "host": 0.1, "disk": 0.15}  # of the failures
STEPS = {"gpu": 10, "host": 60, "disk": 150}
SECONDS_TO_HANG = 120
SKIPPED = 77
CONFIG = """
[data]
dataset = synthetic
shape = 8
samples = 500
validation = 0.05
[model]
preset = gpt2
layers = 2
width = 16
heads = 2
context = 8
vocab = 50
dropout = 0.1
[train]
batch_size = 14
pieces = 4
slices = 2
lr_schedule = cosine
clip_norm = 1
[device]
threads = 1
[output]
log_every = 1
snapshot_every = 0.02
"""


def draw_layout(chance: random.Random) -> list[str]:
    tensor = chance.choice([1, 1, 2])
    keys = {
        "mode": "hybrid",
        "stages": chance.choice([1, 2, 4 // tensor]),
        "tensor": tensor,
        "micro_batches": chance.randint(1, 4),
        "schedule": chance.choice(["1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble_v"]),
        "shard": chance.choice(["none", "optimizer", "gradients", "weights"]),
        "recompute": chance.choice(["false", "true"]),
    }
    return [f"parallel.{key}={value}" for key, value in keys.items()]


def family_of(process: int) -> list[int]:
    """The process and its descendants, parents first."""
    children: list[str] = []
    with contextlib.suppress(OSError):
        for path in Path(f"/proc/{process}/task").glob("*/children"):
            children += path.read_text().split()
    return [process, *(member for child in children for member in family_of(int(child)))]


def workers_of(launcher: int) -> list[int]:
    """By rank, and without those that only probe a device."""
    found = {}
    for process in family_of(launcher):
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{process}/environ").read_text()
            if "\0OMPI_COMM_WORLD_RANK=" in text and '"probe"' not in text:
                found[int(text.split("\0OMPI_COMM_WORLD_RANK=")[1].split("\0")[0])] = process
    return [found[rank] for rank in sorted(found)]


def send(processes: list[int], number: int) -> int:
    """Returns whether it reached any."""
    reached = 0
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)
            reached = 1
    return reached


def hit_worker(launcher: int, chance: random.Random, number: int) -> int:
    workers = workers_of(launcher)
    return send([chance.choice(workers)], number) if workers else 0


def lose_host(launcher: int, chance: random.Random) -> int:
    """Its processes end, with a word on the wire or without."""

    def is_on_beta(process: int) -> bool:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{process}/ns/uts") != os.readlink("/proc/self/ns/uts")
        return False

    victims = [process for process in family_of(launcher) if is_on_beta(process)]
    is_silent = chance.random() < 0.5 and any(process in victims for process in workers_of(launcher))
    if is_silent:
        subprocess.run(["ip", "link", "set", "wire", "down"], check=True)
    reached = send(victims, signal.SIGKILL)
    if is_silent:
        time.sleep(3)
        subprocess.run(["ip", "link", "set", "wire", "up"], check=True)
    return reached


BLOWS: dict[str, Callable[[int, random.Random], int]] = {
    "kill": lambda launcher, chance: hit_worker(launcher, chance, signal.SIGKILL),
    "stall": lambda launcher, chance: hit_worker(launcher, chance, signal.SIGSTOP),
    "host": lose_host,
}


@dataclass
class Campaign:
    kind: str
    build: Path
    chance: random.Random
    left: int  # failures
    restarts: int = 0

    def command(self, folder: str) -> list[str]:
        is_gpu = self.kind == "gpu"
        program = self.build / ("tests/ptrain-simulated" if is_gpu else "ptrain")
        keys = [f"device.type={'cuda' if is_gpu else 'cpu'}", f"train.steps={STEPS.get(self.kind, 400)}"]
        return [str(program), "run.ini", f"output.dir={folder}", "--resume", *keys]

    def draw_fault(self) -> dict[str, str]:
        """Of the kinds that come from within."""
        if self.kind == "disk" and self.left > 0:
            fault = f"error:{self.chance.randint(1, 250)}"
            return {"LD_PRELOAD": str(self.build / "tests/libdisk_faults.so"), "DISK_FAULT": fault}
        if self.kind == "gpu" and self.left > 0:
            kind = self.chance.choice(["kernel", "kernel", "collective", "stall"])
            ordinal = self.chance.randint(1, 100 if kind == "collective" else 500)
            return {"SIMULATED_FAULT": f"{kind}:{self.chance.randrange(4)}:{ordinal}"}
        return {}

    def disturb(self, job: "subprocess.Popen[bytes]") -> None:
        while self.left > 0 and self.kind in BLOWS:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(self.chance.uniform(0.05, 4 if self.kind == "stall" else 1.5))
                return
            self.left -= BLOWS[self.kind](job.pid, self.chance)
            if self.chance.random() < 0.5:
                job.send_signal(signal.SIGUSR2)

    def launch(self, folder: str) -> bool:
        """Returns whether the run has finished."""
        command = [*self.command(folder), "-n", "1:4", *draw_layout(self.chance), "device.timeout=2"]
        command += [f"output.checkpoint_every={self.chance.choice([7, 50, 1000])}"]
        command += ["--hostfile", "hostfile"] if self.kind == "host" else []
        fault, log = self.draw_fault(), Path("log")
        with (
            log.open("w") as file,
            subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | fault) as job,
        ):
            self.disturb(job)
            try:
                job.wait(SECONDS_TO_HANG)
            except subprocess.TimeoutExpired:
                send(family_of(job.pid), signal.SIGKILL)
        text = log.read_text()
        restarts = text.count("ptrain: restart ")
        self.restarts += restarts
        self.left -= restarts if self.kind == "gpu" else "struck" in text
        has_cause = "-n asks for at least" in text or "No space left" in text or "again" in text
        if "damaged" in text or not (job.returncode == 0 or (job.returncode == 1 and has_cause)):
            sys.exit(f"{fault} {' '.join(command)}\n{text}\nexit status {job.returncode}")
        return job.returncode == 0


def read_result(folder: str) -> object:
    lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    weights = [Path(folder, f"{name}.safetensors").read_bytes() for name in ("model", "best")]
    return [(line["event"], line["step"], line["loss"]) for line in lines], weights


def run_campaign(campaign: Campaign) -> None:
    """In the current folder."""
    os.environ |= {
        "TMPDIR": os.getcwd(),
        "OMPI_MCA_btl_vader_backing_directory": os.getcwd(),
        "SIMULATED_GPUS": "4",
    }
    Path("run.ini").write_text(CONFIG)
    Path("hostfile").write_text("alpha slots=2\nbeta slots=2\n")
    subprocess.run([*campaign.command("whole"), "-n", "1"], check=True, capture_output=True)
    wanted, runs = campaign.left, 0
    while campaign.left > 0:
        runs += 1
        while not campaign.launch("run"):
            pass
        if read_result("run") != read_result("whole"):
            sys.exit(f"run {runs} differs from the unbroken one:\n{Path('log').read_text()}")
        shutil.rmtree("run")
    print(f"| {campaign.kind} | {wanted - campaign.left} | {campaign.restarts} | {runs} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="scripts/test builds the programs that it needs."
    )
    parser.add_argument("failures", nargs="?", type=int, default=1000)
    parser.add_argument("--kinds", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.here:
        run_campaign(Campaign(given.kinds[0], given.build, random.Random(given.seed), given.failures))
        return
    print(
        "| kind | failures | restarts | runs, each with the unbroken one's bits |\n|---|--:|--:|--:|",
        flush=True,
    )
    for kind in given.kinds:
        count = max(round(given.failures * SHARES[kind] / sum(SHARES[other] for other in given.kinds)), 1)
        command = [sys.executable, str(ROOT / "bench/failures.py"), str(count), "--here", f"--kinds={kind}"]
        command += [f"--seed={given.seed}", f"--build={given.build.resolve()}"]
        hosts = [str(ROOT / "tests/support/two_hosts.sh"), "--run"] if kind == "host" else []
        with tempfile.TemporaryDirectory() as folder:
            status = subprocess.run([*hosts, *command], cwd=folder, check=False).returncode
        if status not in (0, SKIPPED):
            sys.exit(1)


if __name__ == "__main__":
    main()
