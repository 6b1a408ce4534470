"""Comparing runs, and logging them to MLflow. PTRAIN_MLFLOW names the program of a real server."""

import json
import os
import re
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from helping import summary, write_config

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def config(folder):
    write_config(
        "dataset = synthetic; shape = 4; samples = 64; validation = 0.25",
        "fc = linear 3",
        "steps = 6; batch_size = 8",
    )


def test_runs_are_compared_on_one_page(ptrain):
    ptrain("a.ini", "output.dir=<b>", "output.log_every=2")
    ptrain("a.ini", "output.dir=lr=2", "output.log_every=2", "train.lr=0.02", "layers.<i>=relu")
    assert ptrain("report", "<b>", "lr=2").stdout == "comparison.html\n"
    page = Path("comparison.html").read_text()
    keys = page[page.index("id=keys") : page.index("id=curves")]
    assert re.findall(r"<tr><th>(.*)</th>\n<td>(.*)<td>([^<\n]*)", keys) == [
        ("train.lr", "1e-3", "0.02"),
        ("layers.&#60;i&#62;", "-", "relu"),
    ]
    assert "&#60;b&#62;</span>" in page and f"<td>{summary('lr=2')['test_loss']:.4g}" in page
    assert page.count("<g class=run0>") == page.count("<g class=run1>") == 5
    assert "no such folder" in ptrain("report", "<b>", "gone", status=2).stderr
    assert ".html" in ptrain("report", "<b>", "lr=2", "--output", "a.ini", status=2).stderr


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def mock():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.mood == "silent":
                released.wait()
                return
            if server.mood == "well":
                server.calls.append((self.path.rsplit("/", 1)[1], body, self.headers["Authorization"]))
            self.send_response(200 if server.mood == "well" else 503)
            self.end_headers()
            self.wfile.write(b'{"run": {"info": {"run_id": "r"}}}')

        def log_message(self, *_):
            pass

    released, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.calls, server.mood, server.key = (
        [],
        "well",
        f"output.mlflow=http://127.0.0.1:{server.server_port}/",
    )
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    released.set(), server.shutdown()


def logged_losses():
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    return [(line["step"], line["loss"]) for line in lines if line["event"] == "train"]


@pytest.mark.parametrize("mood", ["silent", "failing"])
def test_a_bad_server_fails_no_run_and_gets_it_later(ptrain, mock, mood):
    keys = ["a.ini", mock.key, "output.log_every=1", "train.steps=400", "--resume"]
    mock.mood = mood
    assert "doesn't have all of this run" in ptrain(*keys).stderr
    mock.mood = "well"
    for _ in range(2):
        ptrain(*keys, MLFLOW_TRACKING_TOKEN="secret")
    metrics = [metric for _, body, _ in mock.calls for metric in body.get("metrics", [])]
    assert [(m["step"], m["value"]) for m in metrics if m["key"] == "train/loss"] == logged_losses()
    assert [name for name, _, _ in mock.calls].count("create") == 1 and mock.calls[-1][1][
        "status"
    ] == "FINISHED"
    assert all(
        token == "Bearer secret" and len(body.get("metrics", [])) <= 1000 for _, body, token in mock.calls
    )
    assert not any(b"secret" in path.read_bytes() for path in Path("run").glob("*.*"))


def test_a_url_is_checked_and_a_server_may_be_down(ptrain):
    errors = ptrain("a.ini", "output.mlflow=http://me:hunter2@127.0.0.1", status=2).stderr
    assert "takes no password" in errors and "hunter2" not in errors
    assert "URL" in ptrain("a.ini", "output.mlflow=mlruns", status=2).stderr
    assert "doesn't have all" in ptrain("a.ini", f"output.mlflow=http://127.0.0.1:{free_port()}").stderr


@pytest.mark.skipif("PTRAIN_MLFLOW" not in os.environ, reason="scripts/test --all installs MLflow")
def test_a_real_server(ptrain):
    url = f"http://127.0.0.1:{free_port()}"

    def ask(endpoint, **body):
        request = urllib.request.Request(
            f"{url}/api/2.0/mlflow/{endpoint}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/json"},
        )
        return json.load(urllib.request.urlopen(request))

    options = ["--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1", "--port", url.rsplit(":")[-1]]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(
        [os.environ["PTRAIN_MLFLOW"], "server", *options], env=os.environ | quiet, start_new_session=True
    )
    try:
        while server.poll() is None:
            try:
                ask("experiments/get?experiment_id=0")
                break
            except OSError:
                time.sleep(0.2)
        for steps in 6, 9:
            keys = [
                f"output.mlflow={url}",
                "output.log_every=2",
                f"train.steps={steps}",
                "--resume",
                "-n",
                "2",
            ]
            for _ in range(20):  # a busy machine's server may need longer than a run's end waits
                if "doesn't have all" not in ptrain("a.ini", *keys, MLFLOW_EXPERIMENT_NAME="a & b").stderr:
                    break
        experiment = ask("experiments/get-by-name?experiment_name=a%20%26%20b")["experiment"]["experiment_id"]
        (run,) = ask("runs/search", experiment_ids=[experiment])["runs"]
        assert (run["info"]["status"], run["info"]["run_name"]) == ("FINISHED", "run")
        assert {"key": "layers.fc", "value": "linear 3"} in run["data"]["params"]
        history = ask(f"metrics/get-history?run_id={run['info']['run_id']}&metric_key=train/loss")["metrics"]
        assert sorted((metric["step"], metric["value"]) for metric in history) == logged_losses()
    finally:
        os.killpg(server.pid, 15)
        server.wait()
