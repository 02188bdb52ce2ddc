"""Fetching models, against a mock hub on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import constants

from vinpaint import InputError
from vinpaint.methods.networks import catalog as networks
from vinpaint.utils import hub

MAIN_COMMIT = "a" * 40


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.request_paths.append(self.path)
        if server.is_stalled:
            server.shutdown_event.wait()
            return
        repository, _, suffix = self.path[1:].partition("/resolve/")
        revision, _, filename = suffix.partition("/")
        content = server.contents.get((repository, filename))
        self.send_response(server.status_code or (404 if content is None else 200))
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound" if server.contents else "RepoNotFound")
        self.send_header("X-Repo-Commit", MAIN_COMMIT if revision == "main" else revision)
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content or b"")

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.contents = {}
        server.request_paths = []
        server.status_code = None
        server.is_stalled = False
        server.shutdown_event = threading.Event()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("source", "filename", "revision"),
    [
        ("owner/model.v1", "model.safetensors", "main"),
        ("owner/model:sub/file.pt", "sub/file.pt", "main"),
        (hub.VGG16_REPOSITORY, "model.safetensors", hub.PINNED_REVISIONS[hub.VGG16_REPOSITORY]),
    ],
)
def test_a_file_is_downloaded_once_and_then_needs_no_request(server, source, filename, revision):
    repository = source.partition(":")[0]
    server.contents[repository, filename] = b"weights"
    assert hub.locate_file(source).read_bytes() == b"weights"
    assert set(server.request_paths) == {f"/{repository}/resolve/{revision}/{filename}"}
    server.request_paths.clear()
    assert hub.locate_file(source).read_bytes() == b"weights"
    assert not server.request_paths


def test_fill_weights_load_by_hub_name(server):
    server.contents["owner/model", "model.safetensors"] = (files("vinpaint.models") / "hstvi.safetensors").read_bytes()
    assert networks.load_video_network("hstvi", "owner/model").method == "hstvi"


@pytest.mark.parametrize("repository", [hub.SAM_REPOSITORY, "owner/model"])
@pytest.mark.parametrize(
    "weights",
    [
        {"model.safetensors": b"1"},
        {"pytorch_model.bin": b"1"},
        {
            "model.safetensors.index.json": json.dumps({"weight_map": {"a": "x", "b": "y"}}).encode(),
            "x": b"1",
            "y": b"2",
        },
    ],
)
def test_a_model_directory_comes_from_one_commit_and_then_needs_no_request(server, repository, weights):
    expected_files = {"config.json": b"{}", "processor.json": b"{ }", **weights}
    server.contents = {(repository, filename): content for filename, content in expected_files.items()}
    directory = hub.locate_model_directory(repository, ["absent.json", "processor.json"])
    assert directory.name == hub.PINNED_REVISIONS.get(repository, MAIN_COMMIT)
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == expected_files
    server.request_paths.clear()
    assert hub.locate_model_directory(repository, ["absent.json", "processor.json"]) == directory
    assert not server.request_paths


def test_an_unresponsive_hub_times_out_after_one_request(server, monkeypatch):
    monkeypatch.setattr(hub, "_MAX_RESPONSE_TIMEOUT_SECONDS", 0.2)
    server.is_stalled = True
    with pytest.raises(InputError, match=r"config\.json is not cached, and the request to .* timed out"):
        hub.locate_model_directory(hub.SAM_REPOSITORY)
    assert len(server.request_paths) <= 1


@pytest.mark.parametrize(("status_code", "cause"), [(401, "401: check the name"), (404, "404: check"), (503, "503$")])
def test_an_http_error_reports_its_status_code(server, status_code, cause):
    server.status_code = status_code
    with pytest.raises(InputError, match=cause):
        hub.locate_file("owner/model")


def test_a_missing_file_offline_mode_and_an_unwritable_cache_are_reported(server, monkeypatch):
    server.contents["owner/model", "other.pt"] = b"weights"
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        hub.locate_file("owner/model")
    Path(constants.HF_HUB_CACHE).touch()
    with pytest.raises(InputError, match="cannot be written to"):
        hub.locate_file("owner/model:other.pt")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        hub.locate_file("owner/model")


def test_waiting_for_another_download_has_a_message_and_a_timeout(server, monkeypatch, caplog):
    monkeypatch.setattr(hub, "_DOWNLOAD_LOCK_TIMEOUT_SECONDS", 0.1)
    server.contents["owner/model", "model.safetensors"] = b"weights"
    with (
        FileLock(Path(constants.HF_HUB_CACHE, ".locks", "vinpaint--owner--model.lock")),
        pytest.raises(InputError, match="another job has not finished"),
    ):
        hub.locate_file("owner/model")
    assert "waiting for another job" in caplog.text


def test_a_checkpoint_that_lacks_a_tensor_is_refused(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=4, num_hidden_layers=1, num_attention_heads=1, image_size=14)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    assert not hub.load_pretrained(transformers.Dinov2Model, tmp_path).training
    with pytest.raises(InputError, match="its weights lack 2 of the model's tensors, such as classifier"):
        hub.load_pretrained(transformers.Dinov2ForImageClassification, tmp_path)
