import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from tests.helpers.clips import write_images
from tests.helpers.paths import REPOSITORY_ROOT
from vinpaint.cli.app import create_app
from vinpaint.errors import InputError

WORKFLOW_PATH = REPOSITORY_ROOT / "examples" / "regression.yml"


def invoke_cli(command, **environment):
    return CliRunner().invoke(create_app(), shlex.split(command), env=environment, catch_exceptions=False)


@pytest.fixture(autouse=True)
def reference_clip(working_directory, scene):
    write_images(working_directory / "truth", scene.truth)


def test_failed_gate_exits_1_with_the_difference_and_imports_no_torch():
    arguments = "eval clip --reference truth --mask masks --min psnr=33 --max mae=9 --json -"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vinpaint.cli", *arguments.split()], capture_output=True, text=True
    )
    psnr = json.loads(result.stdout)["summary"]["psnr"]
    assert result.returncode == 1
    errors = [line for line in result.stderr.splitlines() if line.startswith("error")]
    assert errors == [f"error: clip: psnr is {psnr:.6g}, {33 - psnr:.4g} below the minimum of 33"]
    assert "| av\n" in result.stderr.replace("  ", "") and " torch\n" not in result.stderr


def test_narrow_terminal_truncates_no_score_and_names_are_not_markup(working_directory):
    (working_directory / "clip").rename("[red]x")
    wide = invoke_cli("eval [red]x --reference truth --mask masks")
    narrow = invoke_cli("eval [red]x --reference truth --mask masks", COLUMNS="50", TTY_COMPATIBLE="1", TERM="dumb")
    assert wide.exit_code == 0 and len(wide.stdout.splitlines()) == 3
    assert all(word in narrow.stdout for word in wide.stdout.splitlines()[2].split())
    assert narrow.stdout.count("[red]x") > 1


@pytest.mark.parametrize("arguments", ["--reference truth --holes fixed", "--reference truth --method sltpvi"])
def test_evaluation_and_benchmark_options_are_exclusive(arguments):
    with pytest.raises(InputError, match="--method"):
        invoke_cli(f"eval clip {arguments}")


def test_example_workflow_fails_on_a_regression(working_directory, scene):
    steps = yaml.safe_load(WORKFLOW_PATH.read_text())["jobs"]["quality"]["steps"]
    (command,) = (
        step["run"].removeprefix("vinpaint ") for step in steps if step.get("run", "").startswith("vinpaint eval")
    )
    for directory, frames in {
        "quality/truth": scene.truth,
        "quality/masks": scene.masks,
        "results": scene.truth,
    }.items():
        (working_directory / directory).mkdir(parents=True)
        write_images(working_directory / directory / "shot", frames)
    invoke_cli("eval results --reference quality/truth --mask quality/masks --json quality/baseline.json")
    assert invoke_cli(command).exit_code == 0
    (working_directory / "results/shot").rename("old")
    write_images(working_directory / "results/shot", scene.truth + scene.masks[..., None])
    failed = invoke_cli(command + " --overwrite")
    assert failed.exit_code == 1 and "shot: hole_psnr" in failed.stderr
    assert "<failure" in Path("reports/junit.xml").read_text()
