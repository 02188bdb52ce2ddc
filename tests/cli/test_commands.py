import json
import subprocess
import sys
from pathlib import Path

import pytest

import vinpaint
from tests.helpers.clips import decode_video, read_images, write_image, write_video
from tests.helpers.paths import REPOSITORY_ROOT
from vinpaint import cli
from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.options import JobOptions


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that calls the entry point in this process, and returns the exit code, stdout and stderr."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.delenv("VINPAINT_TRACEBACK", raising=False)

    def call_main(*arguments: str) -> tuple[int, str, str]:
        monkeypatch.setattr(sys, "argv", ["vinpaint", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, *capsys.readouterr()

    return call_main


def list_imported_modules(*arguments: str) -> set[str]:
    command = [sys.executable, "-X", "importtime", "-m", "vinpaint.cli", *arguments]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    return {line.split("|")[-1].strip() for line in lines}


def test_help_imports_no_numerical_library():
    modules = list_imported_modules("inpaint", "--help")
    assert "typer" in modules
    assert not modules & {"numpy", "cv2", "av", "numba", "torch", "rich", "tqdm"}


def test_quiet_job_imports_no_unused_library(working_directory):
    modules = list_imported_modules("inpaint", "clip", "--mask", "masks", "-o", "out/", "--quiet")
    assert "av" in modules
    assert not modules & {"torch", "transformers", "rich", "tqdm"}


def test_progress_goes_to_stderr_and_quiet_is_silent(run_cli, working_directory):
    exit_code, stdout, stderr = run_cli("remove-object", "clip", "--mask", "masks", "-o", "out.mp4")
    assert (exit_code, stdout) == (0, "")
    assert all(word in stderr for word in ("survey", "8/8", "left", "wrote: out.mp4"))
    assert run_cli("inpaint", "clip", "--mask", "masks", "-o", "frames.v2/", "--quiet") == (0, "", "")
    assert len(decode_video(working_directory / "out.mp4")) == len(read_images(working_directory / "frames.v2")) == 8


def test_quiet_keeps_notices(run_cli, working_directory, scene):
    write_image(working_directory / "small.png", scene.masks[0, ::2, ::2])
    _, _, stderr = run_cli("inpaint", "clip", "--mask", "small.png", "-o", "out/", "-q")
    assert stderr == "note: the mask small.png is 48x32, and is scaled to 96x64\n"


def test_options_are_passed_to_the_job(run_cli, working_directory):
    arguments = (
        "inpaint clip --box -4,-4,20,20 --box 50,9,9,9@2-3 --grow 1 -o out.mkv --start 0.1s --end 4 --trim --seed 7"
    )
    arguments += " --fps 10 --codec libx264 --crf 20 --preset veryfast --device cpu --max-memory 2GiB --report r.json"
    assert run_cli(*arguments.split())[0] == 0
    settings = json.loads(Path("r.json").read_text())["settings"]
    expected = {"boxes": ["-4,-4,20,20", "50,9,9,9@2-3"], "grow": 1, "start": 1, "end": 4, "seed": 7, "crf": 20}
    assert settings.items() >= (expected | {"preset": "veryfast", "device": "cpu", "max_memory": 2**31}).items()
    assert len(decode_video(working_directory / "out.mkv")) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no colons in names")
def test_paths_may_contain_special_characters(run_cli, working_directory, scene):
    name = "take:1 100%d [bold] 影片"
    write_video(working_directory / "plain.mp4", scene.frames).rename(f"{name}.mp4")
    write_image(working_directory / f"{name}.png", scene.masks[0])
    exit_code, _, stderr = run_cli("inpaint", f"{name}.mp4", "--mask", f"{name}.png", "-o", f"{name}/{name}.mp4")
    assert exit_code == 0
    assert f"{name}/{name}.mp4" in stderr
    assert len(decode_video(Path(name, f"{name}.mp4").rename(working_directory / "out.mp4"))) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inpaint absent.mp4 --box 1,1,5,5 -o out.mp4", "error: absent.mp4 does not exist"),
        ("inpaint clip --box 1,1,5 -o out.mp4", "X,Y,W,H"),
        ("inpaint clip --mask masks", "--output"),
        ("inpaint clip --mask masks -o out.mp4 --grow wide", "--grow"),
        ("remove-object clip -o out.mp4", "--mask"),
    ],
)
def test_bad_usage_and_bad_input_exit_2(run_cli, working_directory, arguments, message):
    exit_code, stdout, stderr = run_cli(*arguments.split())
    assert (exit_code, stdout) == (2, "")
    assert message in stderr


def test_unexpected_exception_exits_1_with_one_line(run_cli, monkeypatch):
    monkeypatch.setattr("vinpaint.api.run_job", lambda *_: 1 / 0)
    exit_code, _, stderr = run_cli("inpaint", "clip", "--mask", "m", "-o", "out/")
    assert exit_code == 1
    assert stderr.startswith("error: unexpected ZeroDivisionError")
    assert stderr.count("\n") == 1


def test_version_is_printed(run_cli):
    assert run_cli("--version") == (0, f"vinpaint {vinpaint.__version__}\n", "")


def test_docs_list_every_shared_option():
    flags = [
        "--quiet",
        *(spec.label for spec in list_option_specs(JobOptions, ~Role.CALLBACK) if spec.name != "output"),
    ]
    page = (REPOSITORY_ROOT / "docs/cli.md").read_text("utf-8")
    assert [flag for flag in flags if flag not in page] == []
