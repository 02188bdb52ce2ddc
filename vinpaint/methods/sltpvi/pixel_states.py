"""The warps of an aligned window, the states of its pixels, and the cost of copying a pixel along each warp."""

import numpy as np

from vinpaint.motion.tracing import NO_SOURCE_COST

# Warp indices. The first three warps are identical in a frame that has a single layer.
GLOBAL_WARP = 0  # Fitted to the entire frame.
BACKGROUND_WARP = 1
FOREGROUND_WARP = 2
INERTIAL_WARP = 3  # GLOBAL_WARP with the flow in the holes propagated through time; only with `Stages.inertia`.

DIRECTIONS = (0, 1)
"""Direction indices: to the previous frame, and to the next frame."""

# Pixel states, stored as uint8.
VISIBLE = 0
FOREGROUND_MARGIN = 1  # Visible background adjacent to the foreground.
FOREGROUND = 2
HOLE = 3
SYNTHESIZED = 4
EXTERNAL = 5  # This state and all higher ones: filled from outside the window. The cost rises with the state.

SYNTHESIZED_COST = 1e4
"""The cost of a synthesized pixel. It is so high that a track prefers any real pixel."""

_STATE_COUNT = 256
_EXTERNAL_COST_STEP = 0.05
_MAX_EXTERNAL_COST = 6.0


def _build_source_costs() -> np.ndarray:
    costs = np.zeros((INERTIAL_WARP + 1, _STATE_COUNT), np.float32)
    costs[:, HOLE] = NO_SOURCE_COST
    costs[:, SYNTHESIZED] = SYNTHESIZED_COST
    costs[:, EXTERNAL:] = _EXTERNAL_COST_STEP * np.arange(1, _STATE_COUNT + 1 - EXTERNAL)
    costs[BACKGROUND_WARP, [FOREGROUND_MARGIN, FOREGROUND]] = NO_SOURCE_COST
    return costs


SOURCE_COSTS = _build_source_costs()
"""(warps, states): the cost of copying a pixel."""
OTHER_LAYER_STATES = (SOURCE_COSTS == NO_SOURCE_COST) & (np.arange(_STATE_COUNT) != HOLE)
"""(warps, states) bool: the pixel is visible but belongs to a different layer than the warp."""


def encode_external_state(cost: np.ndarray) -> np.ndarray:
    """Return the uint8 states of pixels that were filled from outside the window at `cost`."""
    return (EXTERNAL + np.minimum(cost, _MAX_EXTERNAL_COST) / _EXTERNAL_COST_STEP).astype(np.uint8)
