"""Without the system's package, Fashion-MNIST is downloaded, checked and cached. A local server stands in."""

import gzip
import http.server
import os
import threading
from pathlib import Path

import pytest

NAMES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
CONFIG = "[data]\ndataset = fashion-mnist\n[layers]\nflat = flatten\nfc = linear 10\n[train]\nsteps = 1\n"


def find_real_files():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    for folder in (os.environ.get("PTRAIN_DATA", "/nowhere"), "/usr/share/datasets", cache / "ptrain"):
        if all(Path(folder, "fashion-mnist", name).exists() for name in NAMES):
            return Path(folder, "fashion-mnist")
    pytest.skip(
        "the server needs a copy of the data: install dataset-fashion-mnist, or run scripts/quickstart"
    )


@pytest.fixture
def server():
    files = {f"/fashion-mnist/{name}": (find_real_files() / name).read_bytes() for name in NAMES}
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = files, requests
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def train(ptrain, server, tmp_path):
    (tmp_path / "a.ini").write_text(CONFIG)
    places = {
        "PTRAIN_MIRROR": f"http://127.0.0.1:{server.server_port}",
        "PTRAIN_DATA": str(tmp_path / "own"),
        "XDG_DATA_DIRS": str(tmp_path / "system"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "no_proxy": "127.0.0.1",
    }
    return lambda *arguments, **options: ptrain("a.ini", *arguments, **options, **places)


def cached(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache/ptrain/fashion-mnist").iterdir())


def test_workers_download_each_file_once_and_mend_a_damaged_copy(train, server, tmp_path):
    assert "60,000 samples" in train("-n", "3").stderr
    assert sorted(server.requests) == sorted(server.files)
    assert cached(tmp_path) == sorted(NAMES)
    (tmp_path / "cache/ptrain/fashion-mnist" / NAMES[1]).write_bytes(b"damaged")
    train()
    assert server.requests[4:] == [f"/fashion-mnist/{NAMES[1]}"]


def test_a_changed_download_is_refused_and_not_kept(train, server, tmp_path):
    path = f"/fashion-mnist/{NAMES[1]}"
    labels = bytearray(gzip.decompress(server.files[path]))
    labels[100] ^= 1
    server.files[path] = gzip.compress(labels)
    assert "wrong checksum" in train(status=2).stderr
    assert cached(tmp_path) == [NAMES[0]]


def test_a_failed_download_names_the_remedy(train, server):
    server.files.clear()
    errors = train("-n", "2", status=2).stderr
    assert errors.count("ptrain: error:") == 1
    assert "404" in errors and "PTRAIN_DATA" in errors


def test_files_of_ones_own_need_no_download(train, server, tmp_path):
    (tmp_path / "own").mkdir()
    for path, content in server.files.items():
        (tmp_path / "own" / Path(path).stem).write_bytes(gzip.decompress(content))
    train()
    assert server.requests == []
