"""The page in headless Chromium. The tests share one browser, which reaches only their own loopback servers."""

import os
import shlex
import shutil
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from tests.helpers.clips import decode_video, write_video
from tests.helpers.moving_objects import BLUE, ObjectScene
from tests.helpers.overlays import OverlayClip
from tests.helpers.projects import WAIT_TIMEOUT_SECONDS, create_project, serve_clip, wait_until, write_project
from vinpaint.cli.app import create_app
from vinpaint.config.project import read_project
from vinpaint.detection.tracking import ObjectTracker
from vinpaint.jobs.remove_object import RemovalMaskProvider

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PROJECT_PATH = Path("clip.vinpaint")
TIMEOUT_MS = 30_000
LOCATE_SCRIPT = """async ([x, y]) => {
    const { transform } = (await import("./js/state.js")).state;
    const { left, top } = document.getElementById("viewer-canvas").getBoundingClientRect();
    return [left + transform.x + (x + 0.5) * transform.scale, top + transform.y + (y + 0.5) * transform.scale];
}"""
READ_PIXEL_SCRIPT = """([x, y]) => {
    const canvas = document.getElementById("viewer-canvas");
    const { left, top } = canvas.getBoundingClientRect();
    return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data.slice(0, 3)];
}"""

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH and not os.environ.get("CI"), reason="chromium is not on PATH")
expect.set_options(timeout=TIMEOUT_MS)


class EditorPage:
    """Operates the page in the clip's display coordinates."""

    def __init__(self, page):
        self.page = page

    def locate_point(self, x, y):
        return self.page.evaluate(LOCATE_SCRIPT, [x, y])

    def click_point(self, x, y, button="left"):
        self.page.mouse.click(*self.locate_point(x, y), button=button)

    def drag_pointer(self, start, end):
        self.page.mouse.move(*self.locate_point(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.locate_point(*end))
        self.page.mouse.up()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def wait_for_color(self, x, y, is_expected):
        """Wait until `is_expected(red, green, blue)` holds for the viewer's pixel."""
        wait_until(lambda: is_expected(*self.page.evaluate(READ_PIXEL_SCRIPT, self.locate_point(x, y))), 30)

    def wait_for_frame(self, index):
        expect(self.page.locator("#timecode")).to_have_text(f"00:00:00:{index:02}")

    def wait_for_message(self, text):
        expect(self.page.get_by_role("alert")).to_contain_text(text, timeout=1000 * WAIT_TIMEOUT_SECONDS)

    def read_saved_project(self):
        expect(self.page.locator("#save-status")).to_have_text("Saved")
        return read_project(PROJECT_PATH)


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM_PATH, "CI needs chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def open_editor(browser, tmp_path, monkeypatch):
    """Return a function that serves `frames` and opens the page. A script error or a foreign request fails the test."""
    monkeypatch.chdir(tmp_path)
    faults = []
    with ExitStack() as stack:

        def open_page(frames, name="clip.mp4", **encoder_options):
            write_project(PROJECT_PATH, create_project())
            server = stack.enter_context(serve_clip(write_video(tmp_path / name, frames, **encoder_options)))
            page = stack.enter_context(
                browser.new_page(viewport={"width": 1000, "height": 640}, reduced_motion="reduce")
            )
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(server.page_url) or faults.append(request.url))
            page.goto(server.page_url)
            editor = EditorPage(page)
            editor.wait_for_frame(0)
            return editor

        yield open_page
    assert faults == []


@pytest.fixture
def frames():
    """Six gray frames, in which a blue object moves right from (40, 48) by 8 pixels per frame."""
    scene = ObjectScene(6)
    scene.add_object(range(40, 88, 8), colour=BLUE)
    return scene.frames


def is_blue(red, green, blue):
    return red < 70 and blue > 170


def is_masked_blue(red, green, blue):
    return red > 90 and blue > green + 60


def is_gray(*channels):
    return np.ptp(channels) < 50 and min(channels) > 25


def test_select_track_correct_render_and_repeat_from_the_shell(open_editor, frames, monkeypatch):
    track_calls = []
    detect = ObjectTracker.detect
    monkeypatch.setattr(ObjectTracker, "detect", lambda *arguments: track_calls.append(None) or detect(*arguments))
    clip_name = "<b>it's $HOME & co.mp4"
    editor = open_editor(frames, clip_name)
    page = editor.page
    expect(page.locator("h1")).to_have_text(clip_name)
    expect(page.get_by_role("button", name="Render")).to_be_disabled()
    editor.wait_for_color(40, 48, is_blue)
    editor.drag_pointer((27, 30), (54, 67))
    editor.wait_for_color(40, 48, is_masked_blue)

    editor.press_keys("End", "ArrowLeft", "b")
    editor.wait_for_frame(4)
    editor.drag_pointer((72, 48), (100, 48))
    editor.press_keys("t")
    editor.wait_for_message("Tracking is done")
    editor.press_keys("ArrowLeft", "ArrowLeft")
    editor.wait_for_frame(2)
    editor.wait_for_color(56, 48, is_masked_blue)

    output_path = Path(clip_name.replace(".mp4", "-clean.mp4"))
    output_path.write_text("mine")
    page.get_by_role("button", name="Render").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Render").click()
    expect(page.get_by_role("dialog")).to_contain_text(output_path.name)
    assert output_path.read_text() == "mine"
    page.get_by_role("button", name="Replace").click()
    editor.wait_for_message("Wrote")
    assert len(track_calls) == 1
    editor.drag_pointer((80, 20), (20, 20))
    editor.wait_for_color(56, 48, is_gray)
    editor.drag_pointer((20, 20), (140, 20))
    editor.wait_for_color(56, 48, is_blue)

    page.reload()
    expect(page.get_by_role("button", name="Go to frame")).to_have_text(["0", "4"])
    expect(page.get_by_role("button", name="Compare")).to_be_enabled()
    program, *arguments = shlex.split(page.locator("#command").text_content())
    page_output_path = output_path.rename("from-page.mp4")
    assert (program, CliRunner().invoke(create_app(), arguments, catch_exceptions=False).exit_code) == ("vinpaint", 0)
    page_frames, shell_frames = (
        [frame.to_ndarray() for frame in decode_video(path)] for path in (page_output_path, output_path)
    )
    assert len(page_frames) == 6 and np.array_equal(page_frames, shell_frames)


def test_prompts_use_display_coordinates_and_can_be_undone(open_editor, frames):
    editor = open_editor(frames, rotation=90, sample_aspect=Fraction(2))
    page = editor.page
    editor.wait_for_color(48, 320 - 2 * 40, is_blue)
    page.mouse.move(*editor.locate_point(48, 240))
    page.mouse.wheel(0, -100)
    editor.press_keys("Shift+ArrowRight", "o", "Home", "ArrowRight", "i")
    editor.wait_for_frame(1)
    editor.click_point(48, 224)
    editor.press_keys("x")
    editor.click_point(20, 190)
    editor.press_keys("k")
    editor.click_point(70, 150)
    page.get_by_label("Name").first.fill("<i>dog</i>")
    editor.press_keys("Enter")
    project = editor.read_saved_project()
    assert project["options"] == {"segmenter": "grabcut", "start": 1, "end": 5}
    assert project["objects"] == [
        {
            "name": "<i>dog</i>",
            "action": "remove",
            "prompts": [{"frame": 1, "point": [48, 224]}, {"frame": 1, "exclude": [20, 190]}],
        },
        {"name": "Object 2", "action": "keep", "prompts": [{"frame": 1, "point": [70, 150]}]},
    ]
    editor.click_point(48, 224, "right")
    assert editor.read_saved_project()["objects"] == project["objects"][1:]
    editor.press_keys("Control+z", "Control+z", "Control+Shift+z")
    assert editor.read_saved_project() == project

    PROJECT_PATH.write_text("{")
    editor.wait_for_message("not valid JSON")
    write_project(PROJECT_PATH, create_project({"name": "typed", "prompts": [{"frame": 3, "point": [1, 1]}]}))
    expect(page.get_by_label("Name").first).to_have_value("typed")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_overlays_have_switches_and_flags_lead_to_their_frames(open_editor, monkeypatch):
    flags = [{"kind": "drift", "first": index, "last": index + 1, "message": "<b>check"} for index in (5, 15)]
    extend_report = RemovalMaskProvider.extend_report

    def add_flags(provider, report):
        extend_report(provider, report)
        report["warnings"] = flags

    monkeypatch.setattr(RemovalMaskProvider, "extend_report", add_flags)
    editor = open_editor(OverlayClip.create(24).add_subtitle(range(4, 20), "Where were you?").frames)
    page = editor.page
    page.get_by_label("Subtitles").check()
    editor.wait_for_message("Tracking is done")
    editor.press_keys("ArrowDown", "ArrowDown")
    editor.wait_for_frame(15)
    page.get_by_role("button", name="Frames 5\N{EN DASH}6 <b>check").click()
    editor.wait_for_frame(5)

    mask_url = f"{page.url}api/masks/10"
    assert page.request.get(mask_url).json()["removed"]
    page.get_by_label("Remove subtitle 1").uncheck()
    page.get_by_role("button", name="Track").click()
    wait_until(lambda: not page.request.get(mask_url).json()["removed"])
    assert editor.read_saved_project()["kept_overlays"][0].endswith("@4-19")
    expect(page.get_by_label("Remove subtitle 1")).not_to_be_checked()
