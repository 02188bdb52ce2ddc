"""`benchmark` on tiny clips."""

from pathlib import Path

import pytest

from tests.helpers.clips import write_images
from vinpaint.errors import InputError
from vinpaint.evaluation import benchmark

FAILING_PLUGIN_SOURCE = """
from vinpaint.errors import JobError

def create_method(**_):
    raise JobError("simulated failure")
"""


@pytest.fixture
def failing_plugin(working_directory, monkeypatch):
    """Register the method `failing`, in this process and in its subprocesses."""
    site_directory = working_directory / "site"
    metadata_directory = site_directory / "extra-1.dist-info"
    metadata_directory.mkdir(parents=True)
    (site_directory / "extra.py").write_text(FAILING_PLUGIN_SOURCE)
    (metadata_directory / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[vinpaint.methods]\nfailing=extra:create_method\n")
    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.setenv("PYTHONPATH", str(site_directory))


def test_only_frames_with_holes_are_scored_and_scores_are_reproducible(working_directory, scene):
    write_images(working_directory / "truth", scene.truth)
    report = benchmark("truth", "sltpvi", holes="block", frames=5, json="old.json")
    (clip,) = report["clips"]
    (group,) = report["groups"]
    assert (clip["name"], group["name"], clip["frames"]) == ("sltpvi/block/truth", "sltpvi/block", 5)
    assert sum(value is not None for value in clip["per_frame"]["psnr"]) == 2
    scores = group["summary"]
    assert scores["hole_psnr"] > 20 and scores["outside"] == 0
    assert scores["fps"] == pytest.approx(5 / scores["seconds"]) and 50 < scores["memory_mb"] < 2000

    rerun_report = benchmark("truth", "sltpvi", holes="block", frames=5, baseline="old.json", maximum="memory_mb=1")
    assert rerun_report["clips"][0]["per_frame"] == clip["per_frame"]
    assert [check["metric"] for check in rerun_report["checks"] if not check["passed"]] == ["memory_mb"]
    with pytest.raises(InputError, match="--seed 0, but this run has 1"):
        benchmark("truth", "sltpvi", holes="block", frames=5, seed=1, baseline="old.json")


def test_a_failing_method_is_reported_and_later_methods_still_run(failing_plugin):
    report_paths = {"html": "r.html", "csv": "r.csv", "junit": "r.xml"}
    report = benchmark("clip", "failing,sltpvi=no.safetensors", mask="masks", frames=2, **report_paths)
    plugin_message, weights_message = (check["message"] for check in report["checks"])
    assert plugin_message == "failing/given/clip: simulated failure" and "--weights" in weights_message
    assert not report["passed"] and "simulated failure" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "magic"}, "no 'magic'"),
        ({"holes": "round"}, "no 'round'"),
        ({"frames": 0}, "--frames 0"),
        ({"holes": "fixed", "mask": "masks"}, "either --holes"),
    ],
)
def test_invalid_arguments_are_rejected(working_directory, options, message):
    with pytest.raises(InputError, match=message):
        benchmark("clip", **{"methods": "sltpvi"} | options)
