"""The report formats, and regression checks against a baseline report."""

import base64
import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from tests.helpers.clips import write_image, write_images
from vinpaint.errors import InputError
from vinpaint.evaluation import evaluate
from vinpaint.evaluation.html_report import render_plot

REPORT_PATHS = {"json": "r.json", "csv": "r.csv", "junit": "r.xml", "html": "r.html"}


def list_failures(report):
    return [(check["clip"], check["metric"]) for check in report["checks"] if not check["passed"]]


def test_identical_frames_produce_strict_json(noisy_result):
    report = evaluate("truth", "truth", json="r.json")
    assert json.loads(Path("r.json").read_text(), parse_constant=pytest.fail) == report
    assert report["summary"].items() >= {"psnr": 100, "ssim": 1, "mae": 0}.items()


def test_reports_are_byte_identical_across_runs(noisy_result):
    for directory in "one", "two":
        paths = {report_format: f"{directory}/{name}" for report_format, name in REPORT_PATHS.items()}
        evaluate("result", "truth", mask="masks", metrics="psnr,ssim,warp,vmaf,flicker,seam", **paths)
    assert all(Path("one", name).read_bytes() == Path("two", name).read_bytes() for name in REPORT_PATHS.values())


def test_clip_names_are_escaped_in_every_format(working_directory, scene):
    csv_cells_by_name = {
        '=SUM(1,2);"x"': '\'=SUM(1,2);"x"',
        "<script>&\x1b\n": "<script>&\\x1b\\n",
        "猫\udcff": "猫\\udcff",
    }
    (working_directory / "all").mkdir()
    for name in csv_cells_by_name:
        write_images(working_directory / "all" / name, scene.truth[:1])
    evaluate("all", "all", maximum="psnr=50", **REPORT_PATHS)
    with Path("r.csv").open(encoding="utf-8", newline="") as file:
        assert {row["clip"] for row in csv.DictReader(file)} == {*csv_cells_by_name.values(), "all clips"}
    suite = ElementTree.parse("r.xml").find("testsuite")
    escaped_names = {cell.lstrip("'") for cell in csv_cells_by_name.values()}
    assert {case.get("classname") for case in suite} == escaped_names
    assert suite.get("failures") == "3" and len(suite.findall("*/failure")) == 3
    tags = set()
    texts = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.add
    parser.feed(Path("r.html").read_text(encoding="utf-8"))
    assert "script" not in tags and texts >= escaped_names


def test_html_report_embeds_the_worst_frame_and_has_no_external_links(noisy_result, working_directory, scene):
    write_image(
        working_directory / "result/00004.png", np.where(scene.masks[4, ..., None], np.uint8(255), noisy_result[4])
    )
    evaluate("result", "truth", mask="masks", input="clip", html="r.html")
    text = Path("r.html").read_text(encoding="utf-8")
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', text))
    assert re.search(r"<h3>Frame (\d+)", text)[1] == "4"
    jpegs = [np.frombuffer(base64.b64decode(data), np.uint8) for data in re.findall(r"base64,([^\"]+)", text)[:4]]
    original, result, reference, difference = (cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB) for jpeg in jpegs)
    expected_colors = [(255, 0, 255), (255, 255, 255), scene.truth[4, 28, 46]]
    assert np.allclose([original[28, 46], result[28, 46], reference[28, 46]], expected_colors, atol=25)
    assert difference[28, 46].max() > 200 > 20 > difference[55, 80].max()


def test_a_long_plot_is_downsampled_and_keeps_a_spike():
    values = [40.0] * 100_000
    values[77_777] = 10.0
    svg = render_plot({"psnr": values}, [])
    assert len(svg) < 10_000 and "L318.7 128.0" in svg


def test_baseline_passes_equal_scores_and_fails_a_regression(noisy_result):
    evaluate("result", "truth", mask="masks", metrics="psnr,mae", json="old.json")
    unchanged_report = evaluate("result", "truth", mask="masks", baseline="old.json", tolerance="psnr=0,mae=0")
    assert unchanged_report["passed"] and len(unchanged_report["checks"]) == 4
    assert evaluate("truth", "truth", mask="masks", baseline="old.json")["passed"]
    regressed_report = evaluate("clip", "truth", mask="masks", baseline="old.json", tolerance=["psnr=90%", "mae=50"])
    assert list_failures(regressed_report) == [("clip", "hole_mae")]


def test_a_missing_clip_fails_the_baseline(noisy_result):
    for name in "a", "b":
        shutil.copytree("truth", f"all/{name}")
    evaluate("all", "all", metrics="psnr", json="old.json")
    shutil.rmtree("all/b")
    assert list_failures(evaluate("all", "all", baseline="old.json")) == [("b", "")]


def test_clip_names_match_across_unicode_normal_forms(noisy_result):
    for directory in "one/caf\u00e9", "one/b", "two/cafe\u0301", "two/b":
        shutil.copytree("truth", directory)
    Path("old.json").write_text(json.dumps(evaluate("one", "two", metrics="mae")).replace("\\u00e9", "e\\u0301"))
    assert [check["passed"] for check in evaluate("two", "one", baseline="old.json")["checks"]] == [True, True]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_in_a_windows_encoding_is_read(noisy_result, encoding):
    baseline_report = evaluate("result", "truth", metrics="psnr")
    Path("old.json").write_text(json.dumps(baseline_report, indent=2), encoding=encoding, newline="\r\n")
    assert list_failures(evaluate("clip", "truth", baseline="old.json")) == [("clip", "psnr")]


@pytest.mark.parametrize(
    ("original_text", "replacement", "message"),
    [
        ('"version": 1', '"version": 2', "format version 2"),
        ('"job": "eval"', '"job": "inpaint"', "job 'inpaint'"),
        ('"clips"', '"clops"', "it has no 'clips'"),
        ('"psnr": 100.0', '"psnr": NaN', "not a number"),
        ('"psnr": 100.0', '"psnr": null', "none of this run's metrics"),
        ('"frames": 8', '"frames": 9', "96x64 with 9 frames"),
        ('"protocol": null', '"protocol": "davis"', "--protocol davis"),
        ("}", "", "not a report"),
    ],
)
def test_an_incompatible_baseline_is_rejected(noisy_result, original_text, replacement, message):
    Path("old.json").write_text(
        json.dumps(evaluate("truth", "truth", metrics="psnr")).replace(original_text, replacement)
    )
    with pytest.raises(InputError, match=message):
        evaluate("truth", "truth", baseline="old.json")
