"""`vinpaint edit` as a process."""

import os
import signal
import subprocess
import sys

import httpx2
import pytest
from typer.testing import CliRunner

from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.projects import wait_until
from vinpaint.cli.app import create_app
from vinpaint.errors import InputError


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script and a POSIX signal")
def test_browser_is_opened_and_ctrl_c_cleans_up(working_directory):
    browser_path = working_directory / "browser"
    browser_path.write_text('#!/bin/sh\nprintf %s "$1" >partial && mv partial url\n')
    browser_path.chmod(0o700)
    environment = os.environ | {"BROWSER": str(browser_path), "PYTHONPATH": str(REPOSITORY_ROOT)}
    command = [sys.executable, "-m", "vinpaint.cli", "edit", "clip/", "--fps", "12"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            page_url = process.stdout.readline().strip()
            wait_until((working_directory / "url").exists, 30)
            launch_url = (working_directory / "url").read_text()
            with httpx2.Client(trust_env=False, follow_redirects=True, timeout=60) as client:
                assert launch_url != client.get(launch_url).url == page_url
                state = client.get(f"{page_url}api/state").json()
        finally:
            process.send_signal(signal.SIGINT)
    assert state["command"].endswith(f"clip.vinpaint --output {working_directory}/clip-clean/ --fps 12")
    assert process.returncode == 130
    assert not os.listdir(os.environ["TMPDIR"])  # noqa: PTH208


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("vinpaint.cli.edit.find_spec", lambda name: None)
    with pytest.raises(InputError, match="'ui' extra"):
        CliRunner().invoke(create_app(), ["edit", "clip.mp4"], catch_exceptions=False)
