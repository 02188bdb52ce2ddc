"""Test rendering from a journal."""

import numpy as np
from numpy.testing import assert_array_equal

from tests.helpers.synthetic import create_texture
from vinpaint.media import ArrayClip
from vinpaint.methods.sltpvi import Sltpvi
from vinpaint.pipeline import Journal, analyze_clip, render_clip

FRAME_COUNT = 200


def test_stored_window_of_another_hole_is_refilled(tmp_path):
    clip = ArrayClip(np.stack([create_texture(48, 64, 0)] * FRAME_COUNT).astype(np.float32))
    span = range(4)
    masks = np.zeros((FRAME_COUNT, 48, 64), bool)
    masks[:-5, 16:28, 16:28] = True

    def render(name, uses_journal):
        work_dir = tmp_path / name
        work_dir.mkdir()
        plan = analyze_clip(clip, masks, work_dir, span=span, finds_residuals=False)
        (window,) = plan.windows
        assert any(plan.reference_specs[0])
        journal = Journal(tmp_path, plan.windows) if uses_journal else None
        was_stored = journal is not None and journal.has_window(window)
        rendered_frames = render_clip(clip, plan, Sltpvi(), frames=span, seed=0, journal=journal)
        return np.stack([rendered.frame.to_array() for rendered in rendered_frames]), was_stored

    render("first", True)
    masks[2, 16:28, 28:30] = True
    resumed, was_stored = render("resumed", True)
    assert was_stored
    assert_array_equal(resumed, render("fresh", False)[0])
