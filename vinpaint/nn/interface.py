"""The inputs and outputs of a video inpainting network.

Colors range from about 0 to 1. Flows are in full-resolution pixels: x and y to the previous frame, then x and y to the
next frame. H and W are multiples of `SIZE_MULTIPLE`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

SIZE_MULTIPLE = 8
SOURCE_COUNT = 10
"""Eight tracked candidates, the smooth fill (for a selective network, the plate), and the propagated fill."""
FEATURE_COUNT = 14
"""The number of features of each source. The last one is 1 where the source is valid."""


class NetworkInputs(NamedTuple):
    """L consecutive local frames, followed in the first three fields by N non-local frames.

    The last three fields are for guided networks. The field names are keys in the training cache's files.
    """

    frames: Tensor
    """(B, L + N, 3, H, W). The holes of local frames contain the propagated fill, which only a guided network reads."""
    holes: Tensor
    """(B, L + N, 1, H, W), 1 in a hole."""
    depth: Tensor
    """(B, L + N, 1, H / 2, W / 2): relative depth from 0 (background) to 1 (near), and 0 in the holes."""
    flows: Tensor
    """(B, L, 4, H / 2, W / 2), completed in the holes."""
    sources: Tensor | None = None
    """(B, L, 3 * (SOURCE_COUNT - 1), H, W): each source except the last, minus the propagated fill."""
    trust: Tensor | None = None
    """(B, L, SOURCE_COUNT, H / 2, W / 2): propagation's weight of each source; for the last source, its confidence."""
    signs: Tensor | None = None
    """(B, L, SOURCE_COUNT * FEATURE_COUNT, H / 4, W / 4): the features of each source."""


class NetworkOutputs(NamedTuple):
    """The results for the local frames. A field is None if its stage is absent or was not run."""

    frames: Tensor | None = None
    """(B, L, 3, H, W): the final result."""
    rough: Tensor | None = None
    """(B, L, 3, h, w): the coarse reconstruction before enhancement, at the reconstruction stage's resolution."""
    flows: Tensor | None = None
    """(B, L, 4, H / 4, W / 4): the corrected flows."""
    depth: Tensor | None = None
    """(B, L, 1, H / 2, W / 2): the completed depth."""
    choice: Tensor | None = None
    """(B, L, SOURCE_COUNT, H / 2, W / 2): the weight of each source in the highest frequency band."""
    estimate: Tensor | None = None
    """(B, L, 3, H, W): the estimate of least error, which a selective network blends into its result."""


def map_tensors[T: tuple](function: Callable[..., Tensor], first: T, *others: T) -> T:
    """Apply `function` to corresponding fields of named tuples of tensors, recursively. None fields remain None."""

    def map_field(field: Any, *other_fields: Any) -> Any:
        if isinstance(field, tuple):
            return map_tensors(function, field, *other_fields)
        return None if field is None else function(field, *other_fields)

    return type(first)(*map(map_field, first, *others, strict=True))


def concatenate_batches[T: tuple](batches: list[T]) -> T:
    """Concatenate named tuples of tensors along the batch dimension."""
    return map_tensors(lambda *tensors: torch.cat(tensors), *batches)
