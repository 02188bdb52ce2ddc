"""Transformer blocks, and the conversion between feature maps and tokens.

Tokens are stored as smaller maps (N, D, h, w). There is no positional encoding, so every block accepts any resolution
and clip length. Equation numbers refer to S. Li's thesis (Glasgow, 2024).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.convolutions import HybridConv, NeighborFusion
from vinpaint.nn.tensor_ops import warp_neighbor


@dataclass(frozen=True)
class PatchConfig:
    """The geometry of overlapping square patches."""

    kernel_size: int
    stride: int
    tap_count: int = 0
    """If positive, tokens are computed by a hybrid focal kernel with this many deformable taps."""


@dataclass(frozen=True)
class StreamConfig:
    """The channel counts of one token stream."""

    feature_channels: int
    token_channels: int
    hidden_channels: int
    """Inside the feed-forward layer."""

    @property
    def pyramid_channels(self) -> tuple[int, int]:
        """The channel counts of the stream's encoder at half and at quarter resolution."""
        return self.feature_channels // 2, self.feature_channels


def create_soft_split(feature_channels: int, token_channels: int, patches: PatchConfig) -> nn.Module:
    """Return a strided convolution, which projects each overlapping patch to a token."""
    if patches.tap_count:
        return HybridConv(feature_channels, token_channels, patches.kernel_size, patches.stride, patches.tap_count)
    return nn.Conv2d(feature_channels, token_channels, patches.kernel_size, patches.stride, patches.kernel_size // 2)


class SoftComposition(nn.Module):
    """Projects each token to its patch, and averages the patches where they overlap."""

    def __init__(self, token_channels: int, feature_channels: int, patches: PatchConfig) -> None:
        super().__init__()
        self.spread = nn.ConvTranspose2d(token_channels, feature_channels, patches.kernel_size, patches.stride)
        self.patches = patches

    def forward(self, tokens: Tensor, shape: torch.Size) -> Tensor:
        """Return feature maps whose height and width are `shape[-2:]`."""
        kernel_size = self.patches.kernel_size
        padding = kernel_size // 2
        ones = tokens.new_ones(1, 1, *tokens.shape[-2:])
        box_kernel = tokens.new_ones(1, 1, kernel_size, kernel_size)
        overlap_counts = functional.conv_transpose2d(ones, box_kernel, stride=self.patches.stride)
        return (self.spread(tokens) / overlap_counts)[..., padding : padding + shape[-2], padding : padding + shape[-1]]


class FusionFeedForward(nn.Module):
    """F3N, or HF4N with hybrid patches (Eq. 5.5): composes the tokens into a feature map and splits it again."""

    def __init__(self, token_channels: int, hidden_channels: int, patches: PatchConfig) -> None:
        super().__init__()
        self.compose = SoftComposition(token_channels, hidden_channels, patches)
        self.split = create_soft_split(hidden_channels, token_channels, patches)

    def forward(self, tokens: Tensor, shape: torch.Size) -> Tensor:
        return self.split(functional.relu(self.compose(tokens, shape)))


class ChannelNorm(nn.LayerNorm):
    """Layer normalization over the channels of maps (N, C, H, W)."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.movedim(1, -1)).movedim(-1, 1)


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor, head_count: int) -> Tensor:
    """Return softmax(Q K^T / sqrt(d)) V for each head. All tensors are sequences (batch, tokens, channels)."""
    by_head = (sequence.unflatten(-1, (head_count, -1)).transpose(1, 2) for sequence in (queries, keys, values))
    return functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)


class GlobalBlock(nn.Module):
    """Attention between all tokens of all frames, followed by a fusion feed-forward layer (Eqs. 4.3, 5.6).

    With several streams the attention is mutual (Eqs. 4.6 to 4.9): queries and keys are computed from all streams,
    and each stream has separate values.
    """

    def __init__(self, streams: Sequence[StreamConfig], head_count: int, patches: PatchConfig) -> None:
        super().__init__()
        self.heads = head_count
        channel_counts = [stream.token_channels for stream in streams]
        self.queries_and_keys = nn.Linear(sum(channel_counts), 2 * sum(channel_counts))
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for channels in channel_counts)
        self.values = nn.ModuleList(nn.Linear(channels, channels) for channels in channel_counts)
        self.outs = nn.ModuleList(nn.Linear(channels, channels) for channels in channel_counts)
        self.feed_norms = nn.ModuleList(ChannelNorm(channels) for channels in channel_counts)
        self.feeds = nn.ModuleList(
            FusionFeedForward(stream.token_channels, stream.hidden_channels, patches) for stream in streams
        )

    def forward(self, streams: list[Tensor], batch_size: int, shape: torch.Size) -> list[Tensor]:
        """Return the updated tokens of each stream. `shape` is that of the feature maps before the soft split."""
        sequences = [norm(tokens.movedim(1, -1)) for norm, tokens in zip(self.norms, streams, strict=True)]
        sequences = [sequence.reshape(batch_size, -1, sequence.shape[-1]) for sequence in sequences]
        queries, keys = self.queries_and_keys(torch.cat(sequences, -1)).chunk(2, -1)
        values = [
            projection(sequence).unflatten(-1, (self.heads, -1))
            for projection, sequence in zip(self.values, sequences, strict=True)
        ]
        attended = _compute_attention(queries, keys, torch.cat(values, -1).flatten(2), self.heads)
        attended_streams = attended.unflatten(-1, (self.heads, -1)).split([value.shape[-1] for value in values], -1)
        updated_streams = []
        for index, tokens in enumerate(streams):
            update = self.outs[index](attended_streams[index].flatten(2))
            tokens = tokens + update.view_as(tokens.movedim(1, -1)).movedim(-1, 1)
            updated_streams.append(tokens + self.feeds[index](self.feed_norms[index](tokens), shape))
        return updated_streams


class GlobalTransformer(nn.Module):
    """Splits each stream into tokens, applies global blocks, and adds the first stream's result to its features."""

    def __init__(
        self, streams: Sequence[StreamConfig], block_count: int, head_count: int, patches: PatchConfig
    ) -> None:
        super().__init__()
        self.splits = nn.ModuleList(
            create_soft_split(stream.feature_channels, stream.token_channels, patches) for stream in streams
        )
        self.blocks = nn.ModuleList(GlobalBlock(streams, head_count, patches) for _ in range(block_count))
        self.compose = SoftComposition(streams[0].token_channels, streams[0].feature_channels, patches)

    def forward(self, features: Sequence[Tensor], batch_size: int) -> Tensor:
        streams = [split(maps) for split, maps in zip(self.splits, features, strict=True)]
        for block in self.blocks:
            streams = block(streams, batch_size, features[0].shape)
        return features[0] + self.compose(streams[0], features[0].shape)


class FlowGuidedBlock(nn.Module):
    """Attention within overlapping windows of a frame and its two warped neighbors, then FGF3N (Eqs. 5.10 to 5.14)."""

    def __init__(self, channels: int, head_count: int, windows: PatchConfig, tap_count: int) -> None:
        super().__init__()
        self.heads = head_count
        self.windows = windows
        self.norm = ChannelNorm(channels)
        self.feed_norm = ChannelNorm(channels)
        self.queries = nn.Conv2d(channels, channels, 1)
        self.keys_and_values = nn.Conv2d(channels, 2 * channels, 1)
        self.out = nn.Conv2d(channels, channels, 1)
        self.fusion = NeighborFusion(channels, tap_count)
        self.split = create_soft_split(channels, channels, PatchConfig(3, 1, tap_count))

    def forward(self, tokens: Tensor, flows: Tensor, batch_size: int) -> Tensor:
        """Return the updated tokens. `flows` (N, 4, h, w) are in units of tokens."""
        current = self.norm(tokens)
        context = [current, *(warp_neighbor(current, flows, batch_size, direction) for direction in (0, 1))]
        keys, values = torch.cat([self._unfold_windows(self.keys_and_values(maps)) for maps in context], 1).chunk(2, -1)
        attended = _compute_attention(self._unfold_windows(self.queries(current)), keys, values, self.heads)
        tokens = tokens + self.out(self._fold_windows(attended, tokens.shape))
        return tokens + self.split(functional.relu(self.fusion(self.feed_norm(tokens), flows, batch_size)))

    def _compute_padded_size(self, shape: torch.Size) -> tuple[int, ...]:
        """Return the smallest height and width, at least `shape[-2:]`, that the windows cover exactly."""
        side = self.windows.kernel_size
        return tuple(max(size + (side - size) % self.windows.stride, side) for size in shape[-2:])

    def _unfold_windows(self, maps: Tensor) -> Tensor:
        """Return sequences of shape (N * windows, tokens per window, channels)."""
        side = self.windows.kernel_size
        stride = self.windows.stride
        rows, columns = self._compute_padded_size(maps.shape)
        maps = functional.pad(maps, (0, columns - maps.shape[-1], 0, rows - maps.shape[-2]))
        return maps.unfold(2, side, stride).unfold(3, side, stride).movedim(1, -1).reshape(-1, side**2, maps.shape[1])

    def _fold_windows(self, windows: Tensor, shape: torch.Size) -> Tensor:
        """Invert `_unfold_windows` to maps of `shape`, averaging the windows where they overlap."""
        with_counts = functional.pad(windows, (0, 1), value=1).unflatten(0, (shape[0], -1)).permute(0, 3, 2, 1)
        padded_size = self._compute_padded_size(shape)
        sums = functional.fold(
            with_counts.flatten(1, 2), padded_size, self.windows.kernel_size, stride=self.windows.stride
        )
        return (sums[:, :-1] / sums[:, -1:])[..., : shape[-2], : shape[-1]]
