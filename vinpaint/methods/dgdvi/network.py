"""The DGDVI network: depth completion, depth-guided content reconstruction, and flow-guided enhancement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from vinpaint.nn.convolutions import Decoder, Encoder, FeaturePyramid, NeighborFusion
from vinpaint.nn.guidance import FlowCorrection, Guidance, encode_frames
from vinpaint.nn.heads import CoarseBlendHead, RgbHead
from vinpaint.nn.interface import NetworkInputs, NetworkOutputs, map_tensors
from vinpaint.nn.network import InferenceConfig, Network
from vinpaint.nn.selection_head import create_final_head
from vinpaint.nn.tensor_ops import flatten_time, resize_maps, take_first_frames, unflatten_time
from vinpaint.nn.transformer import GlobalTransformer, PatchConfig, StreamConfig


@dataclass(frozen=True)
class ModelConfig:
    """The hyperparameters of the network."""

    inference: InferenceConfig
    patches: PatchConfig
    head_count: int
    completion_stream: StreamConfig
    content_stream: StreamConfig
    depth_stream: StreamConfig
    completion_layer_count: int
    """The layer counts are those of the three streams' encoders."""
    content_layer_count: int
    depth_layer_count: int
    completion_block_count: int
    """The block counts of the three stages are P, Q and K in the thesis."""
    reconstruction_block_count: int
    enhancement_block_count: int
    tap_count: int
    """Of the enhancement's deformable convolutions."""


CONFIGURATIONS = {
    "paper": ModelConfig(
        inference=InferenceConfig(
            guided=False, local_frame_count=6, distant_frame_count=12, max_tile_side_px=448, bytes_per_pixel=1000
        ),
        patches=PatchConfig(7, 3),
        head_count=4,
        completion_stream=StreamConfig(64, 256, 20),
        content_stream=StreamConfig(128, 512, 40),
        depth_stream=StreamConfig(32, 128, 10),
        completion_layer_count=5,
        content_layer_count=9,
        depth_layer_count=4,
        completion_block_count=8,
        reconstruction_block_count=8,
        enhancement_block_count=4,
        tap_count=9,
    ),
    "compact": ModelConfig(
        inference=InferenceConfig(
            guided=True, local_frame_count=10, distant_frame_count=2, max_tile_side_px=176, bytes_per_pixel=700
        ),
        patches=PatchConfig(5, 3),
        head_count=2,
        completion_stream=StreamConfig(16, 32, 8),
        content_stream=StreamConfig(32, 48, 16),
        depth_stream=StreamConfig(8, 16, 4),
        completion_layer_count=2,
        content_layer_count=3,
        depth_layer_count=2,
        completion_block_count=1,
        reconstruction_block_count=2,
        enhancement_block_count=1,
        tap_count=1,
    ),
}
CONFIGURATIONS["compact2"] = replace(
    CONFIGURATIONS["compact"], inference=replace(CONFIGURATIONS["compact"].inference, selective=True)
)


class DepthCompletion(nn.Module):
    """Stage 1: completes the depth in the holes of all frames."""

    def __init__(self, config: ModelConfig, hint_channels: Sequence[int]) -> None:
        super().__init__()
        channels = config.completion_stream.pyramid_channels
        self.encoder = Encoder(2, channels, config.completion_layer_count, hint_channels=hint_channels)
        self.decoder = Decoder(channels)
        self.transformer = GlobalTransformer(
            [config.completion_stream], config.completion_block_count, config.head_count, config.patches
        )
        self.nearness = nn.Conv2d(channels[0], 1, 1)

    def forward(self, depth: Tensor, holes: Tensor, batch_size: int, hints: FeaturePyramid | None) -> Tensor:
        """Return the completed depth (N, 1, H / 2, W / 2)."""
        half, quarter = self.encoder(torch.cat([resize_maps(depth.sqrt(), holes.shape), holes], 1), batch_size, hints)
        return self.nearness(self.decoder(half, self.transformer([quarter], batch_size)).half).float()


class ContentReconstruction(nn.Module):
    """Stage 2: reconstructs the local frames with mutual attention between content and depth."""

    def __init__(self, config: ModelConfig, hint_channels: Sequence[int]) -> None:
        super().__init__()
        channels = config.content_stream.pyramid_channels
        self.encoder = Encoder(4, channels, config.content_layer_count, hint_channels=hint_channels)
        self.decoder = Decoder(channels)
        self.depth_encoder = Encoder(1, config.depth_stream.pyramid_channels, config.depth_layer_count)
        streams = [config.content_stream, config.depth_stream]
        self.transformer = GlobalTransformer(
            streams, config.reconstruction_block_count, config.head_count, config.patches
        )
        self.head = CoarseBlendHead(channels) if config.inference.guided else RgbHead(channels[0])

    def forward(
        self, encoded_frames: Tensor, depth: Tensor, batch_size: int, local_count: int, guidance: Guidance | None
    ) -> tuple[Tensor, FeaturePyramid]:
        """Return the coarse reconstruction of the local frames, and their features."""
        half, content_features = self.encoder(encoded_frames, batch_size, guidance and guidance.hints)
        depth_features = self.depth_encoder(resize_maps(depth, encoded_frames.shape), batch_size).quarter
        quarter = self.transformer([content_features, depth_features], batch_size)
        features = self.decoder(
            take_first_frames(half, batch_size, local_count), take_first_frames(quarter, batch_size, local_count)
        )
        coarse = self.head(features, guidance) if guidance else self.head(features, encoded_frames.shape)
        return coarse, features


class ContentEnhancement(nn.Module):
    """Stage 3: fuses the features of adjacent frames along the corrected flow."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels = config.content_stream.pyramid_channels
        self.correction = FlowCorrection(channels[1])
        self.decoder = Decoder(channels)
        self.blocks = nn.ModuleList(
            NeighborFusion(channels[1], config.tap_count) for _ in range(config.enhancement_block_count)
        )
        self.head = create_final_head(config.inference, channels)

    def forward(
        self, coarse: Tensor, features: FeaturePyramid, flows: Tensor, batch_size: int, guidance: Guidance | None
    ) -> NetworkOutputs:
        quarter = features.quarter
        flows = self.correction(quarter, flows)
        for block in self.blocks:
            quarter = quarter + block(quarter, flows / 4, batch_size)
        return self.head(self.decoder(features.half, quarter), guidance, coarse, flows, batch_size)


class Dgdvi(Network):
    """The network for one of `CONFIGURATIONS`."""

    method = "dgdvi"
    stages = "completion", "reconstruction", "enhancement"

    def __init__(self, configuration: str) -> None:
        config = CONFIGURATIONS[configuration]
        super().__init__(configuration, config.inference)
        self.completion = DepthCompletion(config, self.hint_channels)
        self.reconstruction = ContentReconstruction(config, self.hint_channels)
        self.enhancement = ContentEnhancement(config)

    def forward(self, inputs: NetworkInputs, last_stage: str = "enhancement") -> NetworkOutputs:
        batch_size, local_count = inputs.flows.shape[:2]
        holes = flatten_time(inputs.holes)
        guidance = self.reader(inputs) if self.reader else None
        depth = self.completion(flatten_time(inputs.depth), holes, batch_size, guidance and guidance.hints)
        outputs = NetworkOutputs()
        coarse = None
        if last_stage != "completion":
            encoded_frames = encode_frames(flatten_time(inputs.frames), holes, self.guided)
            coarse, features = self.reconstruction(encoded_frames, depth, batch_size, local_count, guidance)
        if last_stage == "enhancement":
            outputs = self.enhancement(coarse, features, flatten_time(inputs.flows), batch_size, guidance)
        outputs = outputs._replace(rough=coarse, depth=take_first_frames(depth, batch_size, local_count))
        return map_tensors(lambda maps: unflatten_time(maps, batch_size), outputs)
