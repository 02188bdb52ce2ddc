"""The HSTVI network: global reconstruction at low resolution, then enhancement of masked windows at high resolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vinpaint.nn.convolutions import Decoder, Encoder
from vinpaint.nn.guidance import FlowCorrection, Guidance, encode_frames
from vinpaint.nn.heads import CoarseBlendHead, RgbHead
from vinpaint.nn.interface import NetworkInputs, NetworkOutputs, map_tensors
from vinpaint.nn.network import InferenceConfig, Network
from vinpaint.nn.selection_head import create_final_head
from vinpaint.nn.tensor_ops import flatten_time, halve_maps, resize_maps, take_first_frames, unflatten_time
from vinpaint.nn.tiling import apply_tiled
from vinpaint.nn.transformer import (
    FlowGuidedBlock,
    GlobalTransformer,
    PatchConfig,
    SoftComposition,
    StreamConfig,
    create_soft_split,
)

_MAX_RECONSTRUCTION_PIXELS = 432 * 240
"""The reconstruction's input is halved, up to `_MAX_HALVINGS` times, while it has more pixels."""
_MAX_HALVINGS = 2
_WINDOW_OVERLAP_PX = 32


@dataclass(frozen=True)
class ModelConfig:
    """The hyperparameters of the network. Layer counts are those of each stage's encoder."""

    inference: InferenceConfig
    head_count: int
    min_halvings: int
    """The minimum number of times that the resolution is halved for the reconstruction."""
    reconstruction_stream: StreamConfig
    reconstruction_patches: PatchConfig
    reconstruction_layer_count: int
    reconstruction_block_count: int
    enhancement_feature_channels: int
    enhancement_token_channels: int
    enhancement_patches: PatchConfig
    enhancement_layer_count: int
    enhancement_block_count: int
    attention_windows: PatchConfig
    """In tokens."""
    window_side_px: int
    """The side of the windows that are either enhanced or skipped."""


CONFIGURATIONS = {
    "paper": ModelConfig(
        inference=InferenceConfig(
            guided=False, local_frame_count=10, distant_frame_count=8, max_tile_side_px=768, bytes_per_pixel=1000
        ),
        head_count=4,
        min_halvings=0,
        reconstruction_stream=StreamConfig(128, 512, 40),
        reconstruction_patches=PatchConfig(7, 3, 9),
        reconstruction_layer_count=9,
        reconstruction_block_count=8,
        enhancement_feature_channels=128,
        enhancement_token_channels=128,
        enhancement_patches=PatchConfig(3, 2, 9),
        enhancement_layer_count=4,
        enhancement_block_count=6,
        attention_windows=PatchConfig(8, 6),
        window_side_px=256,
    ),
    "compact": ModelConfig(
        inference=InferenceConfig(
            guided=True, local_frame_count=10, distant_frame_count=2, max_tile_side_px=176, bytes_per_pixel=700
        ),
        head_count=2,
        min_halvings=1,
        reconstruction_stream=StreamConfig(32, 48, 16),
        reconstruction_patches=PatchConfig(3, 2, 4),
        reconstruction_layer_count=3,
        reconstruction_block_count=2,
        enhancement_feature_channels=32,
        enhancement_token_channels=32,
        enhancement_patches=PatchConfig(3, 2, 2),
        enhancement_layer_count=2,
        enhancement_block_count=1,
        attention_windows=PatchConfig(6, 4),
        window_side_px=256,
    ),
}
CONFIGURATIONS["compact2"] = replace(
    CONFIGURATIONS["compact"], inference=replace(CONFIGURATIONS["compact"].inference, selective=True)
)


class GlobalReconstruction(nn.Module):
    """Stage 1, LGCR in the thesis: attention over all frames at low resolution."""

    def __init__(self, config: ModelConfig, hint_channels: Sequence[int]) -> None:
        super().__init__()
        self.min_halvings = config.min_halvings
        stream = config.reconstruction_stream
        patches = config.reconstruction_patches
        channels = stream.pyramid_channels
        self.encoder = Encoder(
            4, channels, config.reconstruction_layer_count, tap_count=patches.tap_count, hint_channels=hint_channels
        )
        self.transformer = GlobalTransformer([stream], config.reconstruction_block_count, config.head_count, patches)
        self.decoder = Decoder(channels)
        self.head = CoarseBlendHead(channels) if config.inference.guided else RgbHead(channels[0])

    def forward(
        self, encoded_frames: Tensor, batch_size: int, local_count: int, guidance: Guidance | None
    ) -> tuple[Tensor, Tensor]:
        """Return the coarse reconstruction of the local frames, and their lowest-resolution features."""
        for halving_count in range(_MAX_HALVINGS):
            if halving_count < self.min_halvings or encoded_frames[0, 0].numel() > _MAX_RECONSTRUCTION_PIXELS:
                encoded_frames = halve_maps(encoded_frames)
        half, quarter = self.encoder(encoded_frames, batch_size, guidance and guidance.hints)
        quarter = self.transformer([quarter], batch_size)
        features = self.decoder(
            take_first_frames(half, batch_size, local_count), take_first_frames(quarter, batch_size, local_count)
        )
        coarse = self.head(features, guidance) if guidance else self.head(features, encoded_frames.shape)
        return coarse, features.quarter


class EnhancementInputs(NamedTuple):
    """The maps (N, C, h, w) of the local frames from which the enhancement's windows are cropped."""

    encoded_frames: Tensor
    coarse: Tensor
    """The reconstruction, at half resolution."""
    context: Tensor
    """The reconstruction's features, at quarter resolution."""
    flows: Tensor
    guidance: Guidance | None


class SparseEnhancement(nn.Module):
    """Stage 2, HSCE in the thesis: flow-guided local attention in one window at high resolution."""

    def __init__(self, config: ModelConfig, hint_channels: Sequence[int]) -> None:
        super().__init__()
        feature_channels = config.enhancement_feature_channels
        token_channels = config.enhancement_token_channels
        patches = config.enhancement_patches
        channels = feature_channels // 2, feature_channels
        self.token_side_px = 4 * patches.stride
        self.encoder = Encoder(4, channels, config.enhancement_layer_count, temporal=True, hint_channels=hint_channels)
        self.decoder = Decoder(channels)
        self.join = nn.Conv2d(config.reconstruction_stream.feature_channels + feature_channels, feature_channels, 1)
        self.correction = FlowCorrection(feature_channels)
        self.split = create_soft_split(feature_channels, token_channels, patches)
        self.compose = SoftComposition(token_channels, feature_channels, patches)
        self.blocks = nn.ModuleList(
            FlowGuidedBlock(token_channels, config.head_count, config.attention_windows, patches.tap_count)
            for _ in range(config.enhancement_block_count)
        )
        self.head = create_final_head(config.inference, channels)

    def forward(self, inputs: EnhancementInputs, batch_size: int) -> NetworkOutputs:
        encoded_frames, coarse, context, flows, guidance = inputs
        half, quarter = self.encoder(encoded_frames, batch_size, guidance and guidance.hints)
        quarter = quarter + self.join(torch.cat([context, quarter], 1))
        tokens = self.split(quarter)
        flows = self.correction(quarter, flows)
        for block in self.blocks:
            tokens = block(tokens, resize_maps(flows, tokens.shape) / self.token_side_px, batch_size)
        features = self.decoder(half, quarter + self.compose(tokens, quarter.shape))
        return self.head(features, guidance, coarse, flows, batch_size)


class Hstvi(Network):
    """The network for one of `CONFIGURATIONS`."""

    method = "hstvi"
    stages = "reconstruction", "enhancement"

    def __init__(self, configuration: str) -> None:
        config = CONFIGURATIONS[configuration]
        super().__init__(configuration, config.inference)
        self.window_side_px = config.window_side_px
        self.reconstruction = GlobalReconstruction(config, self.hint_channels)
        self.enhancement = SparseEnhancement(config, self.hint_channels)

    def forward(self, inputs: NetworkInputs, last_stage: str = "enhancement") -> NetworkOutputs:
        batch_size, local_count = inputs.flows.shape[:2]
        holes = flatten_time(inputs.holes)
        guidance = self.reader(inputs) if self.reader else None
        encoded_frames = encode_frames(flatten_time(inputs.frames), holes, self.guided)
        coarse, context = self.reconstruction(encoded_frames, batch_size, local_count, guidance)
        outputs = NetworkOutputs()
        if last_stage == "enhancement":
            encoded_frames = take_first_frames(encoded_frames, batch_size, local_count)
            holes = take_first_frames(holes, batch_size, local_count)
            if guidance is None:  # A guided network's holes contain the propagated fill, which is sharper.
                colors = encoded_frames[:, :3] + holes * (2 * resize_maps(coarse, encoded_frames.shape) - 1)
                encoded_frames = torch.cat([colors, holes], 1)
            height, width = encoded_frames.shape[-2:]
            enhancement_inputs = EnhancementInputs(
                encoded_frames=encoded_frames,
                context=resize_maps(context, (height // 4, width // 4)),
                coarse=resize_maps(coarse, (height // 2, width // 2)),
                flows=flatten_time(inputs.flows),
                guidance=guidance,
            )
            enhance_window = partial(self.enhancement, batch_size=batch_size)
            outputs = apply_tiled(enhance_window, enhancement_inputs, holes, self.window_side_px, _WINDOW_OVERLAP_PX)
        return map_tensors(lambda maps: unflatten_time(maps, batch_size), outputs._replace(rough=coarse))
