import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.helpers.clips import write_images
from tests.helpers.moving_objects import ObjectScene, format_box_prompt


@pytest.mark.skipif(not find_spec("transformers"), reason="needs the track extra")
def test_quiet_sam_job_prints_nothing_from_transformers_or_triton(tmp_path):
    scene = ObjectScene(1)
    mask = scene.add_object([40])[0]
    write_images(tmp_path / "clip", scene.frames)
    command = [sys.executable, "-m", "vinpaint.cli", "remove-object", tmp_path / "clip", "-o", tmp_path / "out.mkv"]
    options = ["--box", format_box_prompt(mask), "--segmenter", "sam", "--method", "sltpvi", "--quiet"]
    result = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert [line for line in result.stderr.splitlines() if not line.startswith("note: ")] == []
