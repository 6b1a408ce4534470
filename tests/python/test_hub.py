"""Models come from a local stand-in for the hub, into a cache that huggingface_hub shares."""

import contextlib
import hashlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save

NAME = "owner/model"
COMMIT = "c0" * 20
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ASKING = ("HEAD", f"/{NAME}/resolve/main/config.json", None)
FILES = {
    "config.json": b'{"vocab_size": 7}',
    WEIGHTS: b"\x1f\x8b\x08 only looks gzipped " * 5000,
    "tokenizer.json": b'{"model": {}}',
    "pytorch_model.bin": b"not needed",
}


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """As the real hub does, it redirects small files to itself and large ones to another server."""

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers, content=b"a page"):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers | self.server.forced).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.send_content(content)

    def send_content(self, content):
        if self.server.stalls:
            self.wfile.write(content[: len(content) // 2])
            self.server.stalled.release()
            self.rfile.read()
        else:
            self.wfile.write(content)

    def resolve(self, model, revision, name):
        hub = self.server
        if hub.hiccups.get(self.command):
            return self.reply(hub.hiccups[self.command].pop(), {"Retry-After": 0})
        if hub.refusal:
            return self.reply(hub.refusal[0], {"X-Error-Code": hub.refusal[1], "Retry-After": 0})
        if model == "former/name":
            return self.reply(307, {"Location": f"/{NAME}/resolve/{revision}/{name}"})
        if model != NAME:
            return self.reply(401, {})
        if unquote(revision) not in ("main", "refs/pr/1", hub.commit):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": hub.commit}
        if name not in hub.files:
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        content = hub.files[name]
        place = hub.store.url if name.endswith(".safetensors") else ""
        linked = {"X-Linked-ETag": f'"{etag_of(name, content)}"', "X-Linked-Size": len(content)}
        self.reply(302 if place else 307, headers | linked | {"Location": f"{place}/content/{name}"})

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        if self.path.startswith("/content/"):
            name = self.path.removeprefix("/content/")
            content = self.server.files[name]
            headers = {"ETag": f'W/"{etag_of(name, content)}"', "X-Repo-Commit": self.server.commit}
            return self.reply(200, headers, content)
        model, _, rest = self.path[1:].partition("/resolve/")
        self.resolve(model, *rest.split("/"))

    do_HEAD = do_GET


@contextlib.contextmanager
def serve(files, tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.files, server.commit, server.store = files, COMMIT, server
        server.requests, server.forced, server.refusal, server.hiccups = [], {}, None, {}
        server.stalls, server.stalled = False, threading.Semaphore(0)
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = dict(FILES)
    with serve(files) as hub, serve(files) as hub.store:
        yield hub


@pytest.fixture
def dead_url():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def start(hub, tmp_path):
    def start(name=NAME, **variables):
        kept = {
            key: value for key, value in os.environ.items() if key.endswith(("SAN_OPTIONS", "LIBRARY_PATH"))
        }
        environment = kept | {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url + "/"} | variables
        command = [os.environ["PTRAIN_FETCH_MODEL"], f"hf:{name}"]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=pipe, stderr=pipe, text=True)

    return start


def finish(process, status=0):
    """The snapshot, or the message of a failure."""
    output, errors = process.communicate()
    assert process.returncode == status, errors
    return errors if status else Path(output.strip())


@pytest.fixture
def fetch(start):
    return lambda name=NAME, status=0, **variables: finish(start(name, **variables), status)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def their_download(hub, cache, name):
    return Path(huggingface_hub.hf_hub_download(NAME, name, cache_dir=cache, endpoint=hub.url, token=False))


def test_their_client_reads_what_we_fetched(fetch, hub, cache):
    folder = fetch()
    assert folder == cache / "models--owner--model/snapshots" / COMMIT
    assert contents(folder) == {name: FILES[name] for name in ("config.json", WEIGHTS, "tokenizer.json")}
    assert huggingface_hub.try_to_load_from_cache(NAME, WEIGHTS, cache) == str(folder / WEIGHTS)
    missing = huggingface_hub.try_to_load_from_cache(NAME, "vocab.json", cache)
    assert missing is huggingface_hub._CACHED_NO_EXIST
    assert huggingface_hub.scan_cache_dir(cache).warnings == []
    hub.requests.clear()
    assert fetch(f"{NAME}@{COMMIT}") == fetch(HF_HUB_OFFLINE="1") == folder
    assert hub.requests == []
    assert fetch() == folder and hub.requests == [ASKING]


@pytest.mark.parametrize("is_for_text", [True, False])
def test_what_their_client_fetched_needs_no_download(fetch, hub, cache, is_for_text):
    if not is_for_text:
        hub.files["config.json"] = b'{"architecture": "resnet18"}'
        del hub.files["tokenizer.json"]
    folders = {their_download(hub, cache, name).parent for name in hub.files}
    hub.requests.clear()
    assert {fetch()} == folders
    assert {method for method, *_ in hub.requests} == {"HEAD"}  # their client hasn't noted what is missing
    hub.requests.clear()
    assert {fetch()} == folders and hub.requests == [ASKING]


def test_cached_weights_get_their_tokenizer_once_there_is_a_network(fetch, hub, cache, dead_url):
    their_download(hub, cache, "config.json")
    their_download(hub, cache, WEIGHTS)
    assert "tokenizer.json" not in contents(fetch(HF_ENDPOINT=dead_url))
    assert "tokenizer.json" not in contents(fetch(HF_HUB_OFFLINE="yes"))
    assert "tokenizer.json" in contents(fetch())


def test_a_mirror_without_error_codes_will_do(fetch, hub):
    hub.forced = {"X-Error-Code": None}
    del hub.files["tokenizer.json"]
    assert "no such model" in fetch(f"{NAME}@v9", status=2)
    folder = fetch()
    hub.requests.clear()
    assert fetch() == folder and hub.requests == [ASKING]


def test_shards_are_fetched_and_their_names_checked(fetch, hub):
    del hub.files[WEIGHTS]
    hub.files["a.safetensors"] = b"first"
    hub.files[INDEX] = json.dumps({"weight_map": {"x": "../a.safetensors"}}).encode()
    assert "weight_map names something other" in fetch(status=2)
    shards = {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}
    hub.commit, hub.files[INDEX] = "d1" * 20, json.dumps({"weight_map": shards}).encode()
    assert "it has no b.safetensors" in fetch(status=2)
    hub.commit, hub.files["b.safetensors"] = "e2" * 20, b"second"
    assert contents(fetch()).keys() == {"config.json", "tokenizer.json", INDEX, *shards.values()}
    assert len(hub.store.requests) == 2  # the first shard's blob serves both commits


def test_revisions_and_former_names(fetch, hub, cache):
    assert fetch(f"{NAME}@refs/pr/1").name == COMMIT
    assert (cache / "models--owner--model/refs/refs/pr/1").read_text() == COMMIT
    assert "/owner/model/resolve/refs%2Fpr%2F1/config.json" in hub.requests[0]
    assert contents(fetch("former/name"))[WEIGHTS] == FILES[WEIGHTS]


def test_a_damaged_cache_is_mended(fetch, cache):
    (fetch() / WEIGHTS).resolve().unlink()
    (cache / "models--owner--model/refs/main").write_text("../..")
    assert contents(fetch())[WEIGHTS] == FILES[WEIGHTS]
    assert (cache / "models--owner--model/refs/main").read_text() == COMMIT


def test_the_cache_is_where_their_variables_say(fetch, tmp_path):
    variables = {}
    for variable, value, folder in [
        ("XDG_CACHE_HOME", str(tmp_path / "a"), "a/huggingface/hub"),
        ("HF_HOME", "~/b", "b/hub"),
        ("HF_HOME", "$HOME/${XDG_CACHE_HOMES}", "${XDG_CACHE_HOMES}/hub"),
        ("HF_HOME", "${XDG_CACHE_HOME}b", "ab/hub"),
        ("HF_HUB_CACHE", "d", "d"),
    ]:
        variables[variable] = value
        assert fetch(**variables).parents[2] == tmp_path / folder


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer stored"),
        ({"HF_TOKEN_PATH": "elsewhere"}, "Bearer other"),
        ({"HF_TOKEN": "given"}, "Bearer given"),
        ({"HF_TOKEN": "given", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_goes_to_the_hub_only(fetch, hub, cache, tmp_path, variables, sent):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("stored\n")
    (tmp_path / "elsewhere").write_text("other")
    fetch(**variables)
    assert {token for _, _, token in hub.requests} == {sent}
    assert {token for _, _, token in hub.store.requests} == {None}


def test_a_token_of_two_lines_is_neither_sent_nor_shown(fetch, hub):
    errors = fetch(status=2, HF_TOKEN="secret\r\nHost: other")
    assert "HF_TOKEN" in errors and "secret" not in errors and hub.requests == []


def test_workers_download_once_after_killed_ones(start, hub, cache):
    hub.store.stalls = True
    for _ in range(2):
        worker = start()
        hub.store.stalled.acquire()
        worker.kill()
        finish(worker, status=-9)
        assert len(list(cache.rglob("*.partial"))) == 1
    hub.store.stalls = False
    hub.store.requests.clear()
    assert len({finish(worker) for worker in [start() for _ in range(4)]}) == 1
    assert len(hub.store.requests) == 1
    assert list(cache.rglob("*.partial")) == []


@pytest.mark.parametrize(
    ("content", "reason"),
    [(FILES[WEIGHTS][::-1], "wrong checksum"), (FILES[WEIGHTS] * 2, "more than")],
    ids="ab",
)
def test_a_changed_file_is_not_kept(fetch, hub, cache, content, reason):
    hub.store.files = {WEIGHTS: content}
    assert reason in fetch(status=2)
    assert list(contents(cache / "models--owner--model/blobs").values()) == [FILES["config.json"]]


@pytest.mark.parametrize("header", ["X-Repo-Commit", "X-Linked-ETag"])
def test_the_servers_hashes_become_no_paths(fetch, hub, tmp_path, header):
    hub.forced = {header: "../" * 2 + "a" * 34}
    assert "check HF_ENDPOINT" in fetch(status=2)
    assert list(tmp_path.iterdir()) == []


def test_redirects_lead_only_to_the_web_and_not_forever(fetch, hub, tmp_path):
    hub.store.url = f"file://{tmp_path}"
    assert "not supported or disabled" in fetch(status=2)
    hub.forced = {"Location": f"/{NAME}/resolve/main/{WEIGHTS}"}
    assert "redirects followed" in fetch(status=2)


def test_malformed_names_reach_neither_disk_nor_network(fetch, hub, tmp_path):
    for name in ["", "a/", "/a", "a/b/c", "../b", "a--b/c", "a/b?c", "a/" + "b" * 600, "@main"]:
        assert "not a model's name" in fetch(name, status=2)
    for revision in ["", "../x", "a//b", "a b", "x" * 600]:
        assert "not a revision" in fetch(f"{NAME}@{revision}", status=2)
    assert hub.requests == [] and list(tmp_path.iterdir()) == []


def test_failures_say_what_to_do(fetch, hub, dead_url):
    assert "`ptrain fetch CONFIG`" in fetch(status=2, HF_ENDPOINT=dead_url)
    assert "HF_HUB_OFFLINE forbids" in fetch(status=2, HF_HUB_OFFLINE="1")
    assert hub.requests == []
    assert "hf:owner/other: " in (errors := fetch("owner/other", status=2)) and "no such model" in errors
    assert "no revision 'v9'" in fetch(f"{NAME}@v9", status=2)
    del hub.files[WEIGHTS]
    assert "reads only safetensors" in fetch(status=2)
    del hub.files["config.json"]
    assert "no config.json" in fetch(status=2)
    hub.refusal = (401, "GatedRepo")
    assert f"accept its terms at {hub.url}/{NAME}, and set HF_TOKEN" in fetch(status=2)
    hub.refusal = (503, None)
    assert "try again later" in fetch(status=2)


def test_certificates_are_checked_against_the_named_bundle(fetch, hub, tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out bundle -subj /CN=test"
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command.split() + address, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "bundle", tmp_path / "key")
    with serve(hub.files, tls) as secure:
        assert "certificate" in fetch(status=2, HF_ENDPOINT=secure.url)
        for variable in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"):
            fetch(HF_ENDPOINT=secure.url, HF_HOME=variable, **{variable: "bundle"})
        secure.store = hub.store
        assert "not supported or disabled" in fetch(status=2, HF_ENDPOINT=secure.url, SSL_CERT_FILE="bundle")


def test_a_branch_means_its_present_commit_while_the_hub_answers(fetch, hub, dead_url):
    fetch()
    hub.commit, hub.files[WEIGHTS] = "d1" * 20, b"newer"
    assert fetch(HF_ENDPOINT=dead_url).name == COMMIT
    assert contents(fetch())[WEIGHTS] == b"newer"
    assert fetch(HF_HUB_OFFLINE="1").name == hub.commit


def test_a_busy_hub_is_asked_again(fetch, hub):
    hub.hiccups = {"HEAD": [429, 503], "GET": [502, 429]}
    assert contents(fetch())[WEIGHTS] == FILES[WEIGHTS]
    assert hub.hiccups == {"HEAD": [], "GET": []}


def test_no_message_has_the_endpoints_password(fetch, hub, dead_url):
    hub.refusal = (503, None)
    for url in hub.url, dead_url:
        errors = fetch(status=2, HF_ENDPOINT=url.replace("//", "//me:secret@"))
        assert "me:****@" in errors and "secret" not in errors


def test_workers_ask_once_and_a_run_resumes_on_its_commit(ptrain, hub, tmp_path):
    hub.files = hub.store.files = {"config.json": b"{}", WEIGHTS: save({"o.weight": np.eye(2, dtype="f4")})}
    (tmp_path / "a.ini").write_text(
        "[data]\ndataset = synthetic\nshape = 2\n[layers]\no = linear 2 bias=false\n"
        f"[train]\nsteps = 1\ninit = hf:{NAME}\n[output]\ndir = run\n"
    )
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "0"}
    ptrain("-n", "3", "a.ini", **variables)
    assert len(hub.requests) == len(set(hub.requests))
    hub.commit = "d1" * 20
    hub.requests.clear()
    ptrain("-n", "2", "a.ini", "--resume", "train.steps=2", **variables)
    assert hub.requests == []
    assert f"init = hf:{NAME}@{COMMIT}\n" in (tmp_path / "run/config.ini").read_text()


def test_fetch_fails_without_the_tokenizer(ptrain, hub, cache, tmp_path):
    their_download(hub, cache, "config.json")
    their_download(hub, cache, WEIGHTS)
    (tmp_path / "a.ini").write_text(f"[train]\ninit = hf:{NAME}\n")
    hub.refusal = (503, None)
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0"}
    assert "503 for generation_config.json" in ptrain("fetch", "a.ini", status=2, **variables).stderr


def test_a_foreign_model_is_refused_before_its_weights(ptrain, hub, tmp_path):
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "0"}
    hub.files["config.json"] = b'{"model_type": "convnext"}'
    for model in "", "[model]\npreset = resnet18\n":
        (tmp_path / "a.ini").write_text(f"[train]\ninit = hf:{NAME}\n{model}")
        assert (
            "it describes a transformers convnext" in ptrain("fetch", "a.ini", status=2, **variables).stderr
        )
    (tmp_path / "a.ini").write_text(f"[data]\ntokenizer = hf:{NAME}\n")
    ptrain("fetch", "a.ini", **variables)
    assert list(tmp_path.glob("cache/*/snapshots/*/tokenizer.json"))
    assert not any(WEIGHTS in path for _, path, _ in hub.requests)
