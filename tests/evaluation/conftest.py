import numpy as np
import pytest

from tests.helpers.clips import write_images


@pytest.fixture
def noisy_result(working_directory, scene):
    """Return the scene with noise in its holes, after writing it to result/ and the clean scene to truth/."""
    noise = np.random.default_rng(1).integers(-15, 16, scene.truth.shape) * scene.masks[..., None]
    frames = (scene.truth + noise).astype(np.uint8)
    write_images(working_directory / "result", frames)
    write_images(working_directory / "truth", scene.truth)
    return frames
