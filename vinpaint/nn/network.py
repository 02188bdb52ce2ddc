"""The base class of the video inpainting networks."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from vinpaint.nn.guidance import HINT_CHANNELS, GuidanceEncoder


@dataclass(frozen=True)
class InferenceConfig:
    """The inputs that a trained network expects, and its resource use."""

    guided: bool
    """The network receives propagation's sources and refines the propagated fill."""
    local_frame_count: int
    distant_frame_count: int
    max_tile_side_px: int
    """The cost of attention over a tile grows with the fourth power of its side."""
    bytes_per_pixel: int
    """The working memory for each pixel of each frame."""
    selective: bool = False
    """The guided network ends in `SelectionHead`, and has the plate as a source in place of the smooth fill."""


class Network(nn.Module):
    """Maps `NetworkInputs` to `NetworkOutputs`. An optional second argument names the last stage to run."""

    method: ClassVar[str]
    stages: ClassVar[tuple[str, ...]]
    """The names of the submodules that form the stages, in execution order."""

    def __init__(self, configuration: str, inference: InferenceConfig) -> None:
        super().__init__()
        self.configuration = configuration
        self.inference_config = inference
        self.guided = inference.guided
        self.reader = GuidanceEncoder() if inference.guided else None
        self.hint_channels = HINT_CHANNELS if inference.guided else ()
