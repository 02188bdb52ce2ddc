"""What is derived from the option declarations: typed keywords, command-line parameters and fingerprints."""

import inspect
from dataclasses import FrozenInstanceError, dataclass, replace
from pathlib import Path

import pytest

import vinpaint
from vinpaint import api
from vinpaint.cli.parameters import add_job_parameters
from vinpaint.config.declarations import Role, declare_option, list_option_specs
from vinpaint.config.options import InpaintOptions, RemovalOptions, RestoreOptions
from vinpaint.config.paths import list_paths
from vinpaint.execution.batch.manifest import read_manifest
from vinpaint.execution.fingerprints import compute_job_fingerprint


@dataclass(frozen=True, kw_only=True)
class ExtendedOptions(InpaintOptions):
    """`InpaintOptions` with two options that a later release might add."""

    guide: str | None = declare_option(Role.INPUT, "FILE", "A guide image.")
    blur: int = declare_option(Role.FILL, "PX", "The blur radius.", default=2)


@pytest.fixture(autouse=True)
def clip_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clip.mp4").write_bytes(b"clip")


def compute_receipt_fingerprint(options):
    return compute_job_fingerprint(options, Role.AFFECTS_OUTPUTS)


@pytest.mark.parametrize(
    ("options_type", "keywords_type"),
    [
        (InpaintOptions, api.InpaintKeywords),
        (RemovalOptions, api.RemovalKeywords),
        (RestoreOptions, api.RestoreKeywords),
    ],
)
def test_keywords_and_command_line_match_the_declarations(options_type, keywords_type):
    annotations = {spec.name: spec.annotation for spec in list_option_specs(options_type)}
    command = add_job_parameters(options_type)(lambda **_: None)
    assert inspect.signature(command).parameters.keys() ^ annotations.keys() == {"quiet", "progress"}
    del annotations["clip"], annotations["output"]
    assert keywords_type.__annotations__ == annotations


def test_options_are_frozen():
    with pytest.raises(FrozenInstanceError):
        InpaintOptions(clip="clip.mp4").seed = 1


def test_new_option_enters_the_fingerprint_only_when_it_is_not_at_its_default():
    expected = compute_receipt_fingerprint(InpaintOptions(clip="clip.mp4"))
    assert compute_receipt_fingerprint(ExtendedOptions(clip="clip.mp4")) == expected
    assert compute_receipt_fingerprint(ExtendedOptions(clip="clip.mp4", blur=2)) == expected
    assert compute_receipt_fingerprint(ExtendedOptions(clip="clip.mp4", blur=0)) != expected


def test_new_input_option_is_fingerprinted_by_content():
    Path("a.png").write_bytes(b"first")
    options = ExtendedOptions(clip="clip.mp4", guide="a.png")
    expected = compute_receipt_fingerprint(options)
    Path("a.png").copy("b.png")
    Path("a.png").write_bytes(b"second")
    assert compute_receipt_fingerprint(replace(options, guide="b.png")) == expected
    assert compute_receipt_fingerprint(options) != expected


def test_new_options_are_manifest_columns():
    Path("jobs").mkdir()
    Path("jobs/list.csv").write_text("clip,guide,--blur\na.mp4,a.png,5\n")
    (item,) = read_manifest(Path("jobs/list.csv"), ExtendedOptions(clip="jobs/list.csv"), Path("out"))
    assert item.options.blur == 5
    assert list_paths(item.options, Role.SOURCE) == [Path("jobs/a.mp4"), Path("jobs/a.png")]


@pytest.mark.parametrize(
    ("overrides", "changes_checkpoint", "changes_receipt"),
    [
        ({"seed": 1}, True, True),
        ({"crf": 20}, False, True),
        ({"allow_missing": True}, False, True),
        ({"output": "out.mp4", "jobs": 2, "max_memory": "1GB", "overwrite": True, "progress": print}, False, False),
    ],
)
def test_role_determines_which_fingerprints_change(overrides, changes_checkpoint, changes_receipt):
    options = RemovalOptions(clip="clip.mp4")
    changed_options = replace(options, **overrides)
    for roles, expected in (Role.AFFECTS_FRAMES, changes_checkpoint), (Role.AFFECTS_OUTPUTS, changes_receipt):
        assert (compute_job_fingerprint(changed_options, roles) != compute_job_fingerprint(options, roles)) is expected


def test_fingerprint_follows_its_own_version_and_not_the_package_version(monkeypatch):
    options = InpaintOptions(clip="clip.mp4")
    expected = compute_receipt_fingerprint(options)
    monkeypatch.setattr(vinpaint, "__version__", "9.0.0")
    assert compute_receipt_fingerprint(options) == expected
    monkeypatch.setattr("vinpaint.execution.fingerprints.FINGERPRINT_VERSION", "9.0.0")
    assert compute_receipt_fingerprint(options) != expected
