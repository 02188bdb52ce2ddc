"""Windows for tests that call a method without the pipeline."""

import numpy as np

from vinpaint.methods import Window


def create_static_window(truth, holes, first_requested_index=0, scale=1, **fields):
    """Return a window of `truth` with `holes` set to 0, a fixed crop and identity camera transforms."""
    frame_count = len(truth)
    origins = np.zeros((frame_count, 2), int)
    camera = np.tile(np.eye(3), (frame_count, 1, 1))
    requested_indices = range(first_requested_index, frame_count)
    return Window(truth * ~holes[..., None], holes, requested_indices, origins, camera, scale, **fields)
