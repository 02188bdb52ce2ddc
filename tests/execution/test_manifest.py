"""Row selection and number parsing in batch manifests."""

import pytest

from vinpaint.config.options import InpaintOptions
from vinpaint.errors import InputError
from vinpaint.execution.batch import manifest


@pytest.fixture
def read_items(tmp_path):
    for name in "a.mp4", "b.mp4", "#1 take.mp4", "# 2.mp4", "#mask.png", "both.mp4", "#both.mp4":
        (tmp_path / name).touch()

    def parse_manifest(text):
        (tmp_path / "list.csv").write_text(text)
        return manifest.read_manifest(tmp_path / "list.csv", InpaintOptions(clip=tmp_path / "list.csv"), tmp_path)

    return parse_manifest


@pytest.mark.parametrize(
    ("text", "expected_clips"),
    [
        ("clip\n#1 take.mp4\n# 2.mp4\na.mp4", ["#1 take.mp4", "# 2.mp4", "a.mp4"]),
        ('# list\nclip,grow\n# day 1, "late\n#todo\n#b.mp4,2\n# gone.mp4,2\na.mp4,1', ["a.mp4"]),
        ("#output,clip\nclip\n./#both.mp4\n## both.mp4", ["./#both.mp4"]),
        ("mask,clip\n#mask.png,a.mp4", ["a.mp4"]),
        ("#,clip\n#1,a.mp4\n2,b.mp4", ["a.mp4", "b.mp4"]),
        ("```csv\nclip\na.mp4\n```", ["a.mp4"]),
    ],
)
def test_comments_are_skipped_and_names_with_a_hash_are_read(read_items, caplog, text, expected_clips):
    assert [item.name for item in read_items(text)] == expected_clips
    assert not caplog.messages


@pytest.mark.parametrize(
    "text",
    [
        "clip\na.mp4\n#2 take.mp4",
        "output,clip\nx.mp4,a.mp4\n#1 out.mp4,b.mp4",
        "notes,clip\n,a.mp4\n#urgent,b.mp4",
        "clip,grow\na.mp4,1\nTotal,1",
    ],
)
def test_a_skipped_row_that_may_be_a_job_is_reported(read_items, caplog, text):
    assert [item.name for item in read_items(text)] == ["a.mp4"]
    (message,) = caplog.messages
    assert "line 3: skipped" in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip\na.mp4\n#both.mp4", "line 3: both '#both.mp4' and 'both.mp4' exist"),
        ("clip\na.mp4\0", "line 2: .* NUL"),
        pytest.param("clip\n" + "a.mp4\n" * 50_001, "more than 50,000 clips", id="clip count"),
    ],
)
def test_an_ambiguous_or_oversized_manifest_is_refused(read_items, text, message):
    with pytest.raises(InputError, match=message):
        read_items(text)


def test_numbers_in_exponent_notation_are_parsed(read_items):
    (item,) = read_items("clip,crf,seed\na.mp4,1.85E+01,1.2E+03")
    assert (item.clip.name, item.options.crf, item.options.seed) == ("a.mp4", 18.5, 1200)
