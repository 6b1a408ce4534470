"""report.html in a real browser, the event files in TensorBoard's own reader, and the trace."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from datetime import datetime

import pytest
from selenium import webdriver
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

NAME = "<img src=x onerror=alert(1)>&amp;'\".ini"
CONFIG = """
[data]
dataset = synthetic
shape = 12
samples = 200
validation = 0.2
[layers]
fc1 = linear 100
act = relu
fc2 = linear 3
[train]
epochs = 3
batch_size = 32
[parallel]
mode = model
micro_batches = 4
[output]
dir = run
log_every = 2
"""


@pytest.fixture(autouse=True)
def config(tmp_path):
    (tmp_path / NAME).write_text(CONFIG)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    for argument in [
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
    ]:
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def show(browser, folder):
    """Opens the report, and returns a function that evaluates an expression of each match `e`."""
    browser.get((folder / "report.html").as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    return lambda selector, expression: browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
    )


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_a_runs_page_shows_it_all_and_names_stay_text(ptrain, browser, tmp_path):
    ptrain("-n", "2", NAME)
    each = show(browser, tmp_path / "run")
    assert each("h1", "e.textContent") == [NAME]
    assert each("#curves polyline", "e.points.length") == [8, 3, 3, 8, 8]
    assert each("#layers td:first-child", "e.textContent") == ["fc1", "act", "fc2"]
    assert each("img", "[e.naturalWidth, e.naturalHeight]") == [[12, 64], [64, 3]]
    assert each("#load .bar", "[...e.children].some(part => part.offsetWidth > 0)") == [True] * 4
    labels = each("#timeline rect", "e.textContent")
    assert sum(label.startswith("forward of micro-batch") for label in labels) >= 4
    assert [title.split(":")[0] for title in each("#timeline h3", "e.textContent")] == [
        "A typical step",
        "The slowest step",
    ]
    assert len(each("#compute rect", "0")) == 2 * 8
    assert each("#since", "0") == []
    for width in [1200, 500]:
        browser.set_window_size(width, 800)
        assert each("html", "e.scrollWidth <= e.clientWidth") == [True]

    page = (tmp_path / "run/report.html").read_bytes()
    (tmp_path / "run/report.html").unlink()
    ptrain("report", "run")
    assert (tmp_path / "run/report.html").read_bytes() == page
    assert "has no details.json" in ptrain("report", ".", status=2).stderr


def test_a_run_under_way_and_a_failed_one_have_pages(ptrain, browser, tmp_path):
    command = [os.environ["PTRAIN_PROGRAM"], NAME, "train.steps=1e9", "output.checkpoint_every=5"]
    with subprocess.Popen([*command, "output.keep_checkpoints=99"], cwd=tmp_path) as run:
        while not (tmp_path / "run/checkpoints/step-5").exists() and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(signal.SIGSTOP)
        try:
            ptrain("report", "run")
        finally:
            run.kill()
    each = show(browser, tmp_path / "run")
    assert each("h1 + p", "e.textContent")[0].startswith("Under way")
    assert len(each("img", "e.naturalWidth")) == 2

    ptrain(NAME, "--overwrite", "train.optimizer=sgd", "train.lr=1e30", status=1)
    assert "lower train.lr" in show(browser, tmp_path / "run")("body", "e.innerText")[0]


def test_a_benchmarks_page_has_every_layout_and_says_what_was_run(ptrain, browser, tmp_path):
    keys = ["train.steps=2", "parallel.micro_batches="]
    result = json.loads(ptrain("bench", "-n", "2", NAME, *keys, "--scaling", "--json").stdout)
    each = show(browser, tmp_path / "run")
    names = ["single", "data-primary", "data", "model", "fsdp", "tensor", "data-balanced", "auto"]
    assert each("#layouts td:first-child", "e.textContent") == names
    assert len(each("svg.timeline", "0")) == 2 * sum("same_as" not in row for row in result["layouts"])
    assert "GFLOP/s" in each("#machine", "e.innerText")[0]
    assert len(each("#links td", "0")) == 4
    facts = dict(each("#setting tr", "[...e.children].map(cell => cell.innerText)"))
    assert shlex.split(facts["command"]) == ["ptrain", "bench", "-n", "2", NAME, *keys, "--scaling", "--json"]
    assert datetime.fromisoformat(facts["date"]).tzinfo
    assert result["workers"][0]["device_model"] in facts["workers 0 to 1"]
    assert "Open MPI" in facts["libraries"]


def test_a_resume_on_other_workers_is_marked(ptrain, browser, tmp_path):
    ptrain("-n", "2", NAME, "train.steps=6")
    ptrain("-n", "3", NAME, "train.steps=12", "--resume")
    each = show(browser, tmp_path / "run")
    assert set(each("line.resume", "e.textContent")) == {"resumed after step 6"}
    assert len(each("#curves line.resume", "0")) == len(each("#curves svg", "0"))
    assert len(each("#compute rect", "0")) == 2 * 3 + 3 * 3
    assert each("#since", "e.textContent")[0].endswith("since the resume after step 6.")


@pytest.mark.parametrize("has_idle_time", [True, False])
def test_a_page_of_64_workers_shows_its_straggler(ptrain, browser, tmp_path, has_idle_time):
    """The files of two workers are multiplied, and worker 41 is made slow in the second half."""
    ptrain("-n", "2", NAME, "parallel.mode=data", "train.steps=2")
    details = json.loads((tmp_path / "run/details.json").read_text())
    details["workers"] = [details["workers"][0] | {"rank": rank} for rank in range(64)]
    details["straggler"] = {"rank": 41, "explanation": NAME}
    for key in ["timeline", "slowest_timeline"]:
        details[key] *= 32
    (tmp_path / "run/details.json").write_text(json.dumps(details))
    with (tmp_path / "run/metrics.jsonl").open("w") as metrics:
        for step in range(1, 241):
            busy = [0.9 if rank == 41 and step > 120 else 0.6 for rank in range(64)]
            workers = [
                {
                    "rank": rank,
                    "compute_seconds": seconds,
                    "communication_seconds": 0,
                    "idle_seconds": 1 - seconds if has_idle_time else 0,
                }
                for rank, seconds in enumerate(busy)
            ]
            line = {"event": "train", "step": step, "loss": 1, "workers": workers}
            print(json.dumps(line, separators=(",", ":")), file=metrics)
    ptrain("report", "run")
    each = show(browser, tmp_path / "run")
    assert each(".finding", "e.textContent") == [NAME]
    assert each("tr.straggler td:first-child", "e.textContent") == ["41"]
    cells = each("#compute rect", "[getComputedStyle(e).fill, e.textContent]")
    red = [label for colour, label in cells if colour != cells[0][0]]
    assert len(red) == len(cells) // 64 // 2
    assert all(label.startswith("worker 41,") and label.endswith("1.5×") for label in red)
    browser.set_window_size(1200, 800)
    assert max(each("svg", "e.getBoundingClientRect().height")) < 500
    assert each("html", "e.scrollWidth <= e.clientWidth") == [True]


@pytest.mark.parametrize("mode", ["data", "model"])
def test_lines_bars_and_timelines_count_time_alike(ptrain, tmp_path, mode):
    ptrain("-n", "2", NAME, "output.trace=true", f"parallel.mode={mode}")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    details = json.loads((tmp_path / "run/details.json").read_text())
    events = json.loads((tmp_path / "run/trace.json").read_text())["traceEvents"]
    lines = [line for line in read_metrics(tmp_path / "run") if line["event"] == "train"]
    kinds = {
        "compute": ["forward", "loss", "backward", "update"],
        "communication": ["communication"],
        "batch_wait": ["data"],
    }
    for rank, worker in enumerate(summary["workers"]):
        spans = [event for event in events if event["pid"] == rank and event.get("cat") == "train"]
        for kind, names in kinds.items():
            total = pytest.approx(worker[f"{kind}_seconds"], rel=1e-3, abs=1e-6)
            assert sum(line["workers"][rank][f"{kind}_seconds"] for line in lines) == total
            assert sum(span["dur"] for span in spans if span["name"] in names) / 1e6 == total
        for key in ["timeline", "slowest_timeline"]:
            traced = [span["dur"] / 1e6 for span in spans if span["args"]["step"] == details[f"{key}_step"]]
            assert [event[3] for event in details[key][rank]] == pytest.approx(traced, abs=1e-8)


def test_tensorboard_reads_each_step_once_after_a_resume(ptrain, tmp_path):
    ptrain(NAME, "output.checkpoint_every=6", "output.keep_checkpoints=9")
    for step in [12, 15]:
        shutil.rmtree(tmp_path / f"run/checkpoints/step-{step}")
    ptrain(NAME, "--resume", "train.lr=0.1")
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    for tag in ["train/loss", "train/lr", "train/samples_per_second", "eval/loss", "eval/accuracy"]:
        event, key = tag.split("/")
        lines = [line for line in read_metrics(tmp_path / "run") if line["event"] == event]
        assert [scalar.step for scalar in events.Scalars(tag)] == [line["step"] for line in lines]
        assert [scalar.value for scalar in events.Scalars(tag)] == pytest.approx(
            [line[key] for line in lines]
        )


def test_the_trace_has_all_workers_on_one_clock(ptrain, tmp_path):
    ptrain("-n", "2", NAME, "output.trace=true")
    events = json.loads((tmp_path / "run/trace.json").read_text())["traceEvents"]
    assert [event["pid"] for event in events if event["ph"] == "M"] == [0, 1]
    spans = [[event for event in events if event["ph"] == "X" and event["pid"] == rank] for rank in [0, 1]]

    def starts(rank, name):
        return {
            (span["args"]["step"], span["args"]["micro_batch"]): span["ts"]
            for span in spans[rank]
            if span["name"] == name and span["cat"] == "train"
        }

    assert len(starts(0, "forward")) == 15 * 4
    for key, start in starts(0, "forward").items():
        assert start < starts(0, "backward")[key]
        if os.environ.get("PTRAIN_TEST_DEVICE") != "cuda":  # a GPU's clock is only set by the host's
            assert start < starts(1, "loss")[key] < starts(0, "backward")[key]
