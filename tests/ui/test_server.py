"""The server's access rules, its handling of the project file, and its jobs."""

import json
import socket
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from threading import Event

import cv2
import httpx2
import numpy as np
import pytest

from tests.helpers.clips import snapshot_directory, write_video
from tests.helpers.moving_objects import ObjectScene
from tests.helpers.projects import create_project, serve_clip, wait_until, write_project
from vinpaint.config.project import read_project
from vinpaint.errors import InputError
from vinpaint.ui.server import open_server

BOX = {"frame": 0, "box": [27, 30, 27, 37]}


@pytest.fixture
def clip_path(tmp_path):
    scene = ObjectScene(4)
    scene.add_object(range(40, 52, 3))
    return write_video(tmp_path / "clip.mp4", scene.frames)


@pytest.fixture
def project_path(clip_path):
    return clip_path.with_name("clip.vinpaint")


@contextmanager
def connect_client(clip_path):
    with (
        serve_clip(clip_path) as server,
        httpx2.Client(base_url=server.page_url, trust_env=False, timeout=60) as client,
    ):
        client.launch_url = server.launch_url
        yield client


@pytest.fixture
def client(clip_path):
    with connect_client(clip_path) as client:
        yield client


def save_project(client, project, revision=None):
    revision = client.get("api/project").json()["revision"] if revision is None else revision
    headers = {"Content-Type": "application/octet-stream"}
    return client.put("api/project", params={"revision": revision}, content=json.dumps(project), headers=headers)


def wait_for_job(client):
    wait_until(lambda: client.get("api/state").json()["job"]["state"] not in ("running", "cancelling"))
    return client.get("api/state").json()


def run_job(client, kind, **parameters):
    client.post(f"api/jobs/{kind}", params=parameters).raise_for_status()
    return wait_for_job(client)


def test_requests_need_the_token_a_loopback_host_and_the_same_origin(client):
    assert client.base_url.host == "127.0.0.1"
    assert client.get("api/clip").json()["frames"] == 4
    assert client.get("", headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"}).status_code == 200
    assert client.get("api/clip", headers={"Host": "localhost.example.test"}).status_code == 403
    assert client.post("api/jobs/cancel", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    for path in "/", "/api/clip", f"{client.base_url.path[:-2]}/api/clip", "/é/api/clip":
        assert client.get(client.base_url.copy_with(path=path)).status_code == 403


def test_launch_url_works_once(client):
    assert client.get(client.launch_url).headers["Location"] == client.base_url.path
    assert client.get(client.launch_url).status_code == 403


def test_only_the_page_and_the_frames_of_the_clip_are_served(client):
    assert client.get("js/main.js").headers["Content-Type"].startswith("text/javascript")
    for path in "%2E%2E/app.py", "clip.mp4", "api/frames/source/4", "api/frames/result/0", "api/previews/-1", "docs":
        assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    ("name", "options", "display_size", "marker_position"),
    [
        ("rotated.mp4", {"rotation": 90}, [32, 64], (0.2, 0.9)),
        ("anamorphic.mp4", {"sample_aspect": Fraction(2)}, [128, 32], (0.1, 0.2)),
        ("prores.mov", {"codec": "prores_ks", "pixel_format": "yuv422p10le"}, [64, 32], (0.1, 0.2)),
    ],
)
def test_frame_is_shown_as_a_player_shows_it(tmp_path, name, options, display_size, marker_position):
    frames = np.zeros((2, 32, 64, 3), np.uint8)
    frames[:, :16, :16] = 200, 40, 40
    with connect_client(write_video(tmp_path / name, frames, **options)) as client:
        description = client.get("api/clip").json()
        image = cv2.imdecode(np.frombuffer(client.get("api/frames/source/1").content, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert [description["width"], description["height"]] == display_size
    x, y = np.multiply(marker_position, image.shape[1::-1]).astype(int)
    assert image[y, x].tolist() == pytest.approx([200, 40, 40], abs=6)


def test_hdr_reference_white_is_shown_as_nearly_white(tmp_path):
    frames = np.full((1, 32, 64), round(0.58 * 255), np.uint8)  # 203 nits in PQ.
    options = {"pixel_format": "yuv420p10le", "x264-params": "transfer=smpte2084:colorprim=bt2020"}
    with connect_client(write_video(tmp_path / "hdr.mp4", frames, **options)) as client:
        image = cv2.imdecode(np.frombuffer(client.get("api/frames/source/0").content, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert 210 < image.mean() < 250


def test_external_edit_is_loaded_and_never_overwritten(client, project_path):
    revision = save_project(client, create_project([BOX])).json()["revision"]
    assert read_project(project_path)["clip"]["name"] == "clip.mp4"
    write_project(project_path, create_project(grow=3))
    assert save_project(client, create_project(), revision).status_code == 409
    assert client.get("api/project").json()["project"]["options"]["grow"] == 3

    project_path.write_text("my notes")
    assert "not valid JSON at line 1" in save_project(client, create_project(), revision).json()["detail"]
    assert project_path.read_text() == "my notes"


def test_failed_write_leaves_the_project_intact(client, project_path, monkeypatch):
    def fail_flush(path):
        raise OSError(28, "No space left on device")

    save_project(client, create_project([BOX]))
    expected = snapshot_directory(project_path.parent)
    monkeypatch.setattr("vinpaint.ui.project_store.flush_file", fail_flush)
    assert "No space left" in save_project(client, create_project()).json()["detail"]
    assert snapshot_directory(project_path.parent) == expected


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"notes": []}, "not a vinpaint project"),
        (
            create_project() | {"clip": {"name": "a.mov", "width": 8, "height": 8, "frames": 1, "fingerprint": ""}},
            "was made for another clip",
        ),
    ],
)
def test_foreign_project_is_refused_at_the_start(clip_path, project_path, document, message):
    write_project(project_path, document)
    expected = snapshot_directory(project_path.parent)
    with pytest.raises(InputError, match=message), serve_clip(clip_path):
        pass
    assert snapshot_directory(project_path.parent) == expected


def test_open_project_and_used_port_are_refused(client, clip_path, project_path):
    with pytest.raises(InputError, match="already open"), serve_clip(clip_path):
        pass
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with (
            pytest.raises(InputError, match=f"--port {port} cannot be"),
            open_server(clip_path, project_path, port, {}),
        ):
            pass


def test_output_is_a_plain_name_and_never_the_clip(client, clip_path):
    expected = clip_path.read_bytes()
    for name in "../out.mp4", str(clip_path.with_name("out.mp4")), ".vinpaint/", "/":
        save_project(client, create_project([BOX]) | {"render": {"output": name}})
        assert "must be a plain name" in client.post("api/jobs/render").json()["detail"]
    save_project(client, create_project([BOX]) | {"render": {"output": "clip.mp4"}})
    assert "would write to the input" in run_job(client, "render", overwrite=True)["job"]["message"]
    assert clip_path.read_bytes() == expected


def test_cancelled_render_leaves_the_existing_output(client, clip_path, monkeypatch):
    output_path = clip_path.with_name("clip-clean.mp4")
    output_path.write_text("mine")
    save_project(client, create_project([BOX]))
    assert client.post("api/jobs/render").status_code == 409
    cancel_event = Event()
    monkeypatch.setattr("vinpaint.pipeline.find_cuts", lambda *_: cancel_event.wait() and [])
    client.post("api/jobs/render?overwrite=true").raise_for_status()
    second_response = client.post("api/jobs/track")
    client.post("api/jobs/cancel")
    cancel_event.set()
    assert "already running" in second_response.json()["detail"]
    assert wait_for_job(client)["job"]["state"] == "cancelled"
    assert output_path.read_text() == "mine"
    assert not list(clip_path.parent.rglob("run-*"))


def test_results_survive_a_restart_until_the_output_changes(clip_path):
    with connect_client(clip_path) as client:
        save_project(client, create_project([BOX], start=2) | {"render": {"trim": True}})
        expected = run_job(client, "render")
    assert (expected["render"]["first_index"], expected["render"]["last_index"]) == (2, 3)
    with connect_client(clip_path) as client:
        state = client.get("api/state").json()
        assert (state["masks"], state["render"]) == (expected["masks"], expected["render"])
        assert [bool(client.get(f"api/masks/{index}").json()["removed"]) for index in (1, 2, 3)] == [False, True, True]
        assert client.get("api/frames/result/3").status_code == 200
        save_project(client, create_project([BOX]))
        assert state["masks"]["is_current"] and not client.get("api/state").json()["masks"]["is_current"]
    Path(expected["render"]["path"]).write_bytes(clip_path.read_bytes())
    with connect_client(clip_path) as client:
        assert client.get("api/state").json()["render"] is None
