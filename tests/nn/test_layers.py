"""Network layers and tiling, each compared with a direct computation."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from vinpaint.nn.convolutions import DeformableConv, Encoder
from vinpaint.nn.interface import SIZE_MULTIPLE, NetworkOutputs
from vinpaint.nn.tensor_ops import blur_maps, warp_neighbor
from vinpaint.nn.tiling import apply_tiled
from vinpaint.nn.transformer import (
    FlowGuidedBlock,
    GlobalBlock,
    PatchConfig,
    SoftComposition,
    StreamConfig,
    create_soft_split,
)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_warp_aligns_neighbors_within_each_clip():
    background = torch.rand(2, 1, 3, 12, 30)
    clips = torch.cat([background[..., 2 * index : 2 * index + 20] for index in range(3)], 1)
    flows = torch.tensor([2.0, 0, -2, 0]).view(1, 4, 1, 1).expand(6, 4, 12, 20)
    previous = warp_neighbor(clips.flatten(0, 1), flows, 2, 0).view_as(clips)
    following = warp_neighbor(clips.flatten(0, 1), flows, 2, 1).view_as(clips)
    assert torch.allclose(previous[:, 1:, ..., :-2], clips[:, 1:, ..., :-2], atol=1e-5)
    assert torch.allclose(following[:, :-1, ..., 2:], clips[:, :-1, ..., 2:], atol=1e-5)
    assert not previous[:, 0].any()
    assert not following[:, -1].any()


@pytest.mark.parametrize("stride", [1, 2])
def test_deformable_convolution_with_constant_offset_matches_shifted_convolution(stride):
    layer = DeformableConv(3, 5, tap_count=4, radius_px=1, stride=stride)
    maps = torch.rand(1, 3, 10, 12)
    kernel = torch.zeros(5, 3, 3, 3)
    kernel[:, :, [1, 2, 1, 0], [2, 1, 0, 1]] = layer.mix.weight.view(5, 3, 4)
    expected = functional.conv2d(maps, kernel, layer.mix.bias, padding=1)[..., ::stride, 2::stride]
    tap_parameters = torch.tensor([2.0, 0, 0] * 4).view(1, 12, 1, 1).expand(1, 12, 10 // stride, 12 // stride)
    assert torch.allclose(layer(maps, tap_parameters)[..., : expected.shape[-1]], expected, atol=1e-5)


@given(
    height=st.integers(1, 20),
    width=st.integers(1, 20),
    patches=st.sampled_from([PatchConfig(7, 3), PatchConfig(3, 2)]),
)
def test_soft_composition_inverts_identity_soft_split(height, width, patches):
    patch_area = patches.kernel_size**2
    maps = torch.rand(2, 1, height, width)
    split = create_soft_split(1, patch_area, patches)
    composition = SoftComposition(patch_area, 1, patches)
    for layer in (split, composition.spread):
        layer.weight.data = torch.eye(patch_area).view_as(layer.weight)
        layer.bias.data = torch.zeros_like(layer.bias)
    assert torch.allclose(composition(split(maps), maps.shape), maps, atol=1e-5)


def test_mutual_attention_shares_weights_between_streams_but_not_values():
    block = GlobalBlock([StreamConfig(4, 6, 2), StreamConfig(4, 2, 2)], 2, PatchConfig(1, 1))
    streams = [torch.randn(3, 6, 2, 2), torch.randn(3, 2, 2, 2)]
    sequences = [norm(tokens.movedim(1, -1).flatten(0, 2)) for norm, tokens in zip(block.norms, streams, strict=True)]
    queries, keys = block.queries_and_keys(torch.cat(sequences, 1)).view(12, 2, 2, 4).unbind(1)
    weights = (torch.einsum("qhc,khc->hqk", queries, keys) / 2).softmax(-1)
    for index, result in enumerate(block(streams, 1, torch.Size([2, 2]))):
        values = block.values[index](sequences[index]).view(12, 2, -1)
        attended = torch.einsum("hqk,khc->qhc", weights, values).flatten(1)
        tokens = streams[index] + block.outs[index](attended).view(3, 2, 2, -1).movedim(-1, 1)
        assert torch.allclose(result, tokens + block.feeds[index](block.feed_norms[index](tokens), (2, 2)), atol=1e-5)


def test_window_attention_reads_neighbor_at_flow_target():
    block = FlowGuidedBlock(4, 2, PatchConfig(4, 3), 2)
    tokens = torch.randn(2, 4, 5, 60, requires_grad=True)
    flows = torch.tensor([40.0, 0, -40, 0]).view(1, 4, 1, 1).expand(2, 4, 5, 60)
    block(tokens, flows, 1)[1, :, :, 5].sum().backward()
    column_gradients = tokens.grad[0].abs().sum((0, 1))
    assert column_gradients[45] > 0
    assert not column_gradients[:30].any()


def test_temporal_encoder_matches_3d_convolutions():
    encoder = Encoder(3, (4, 6), 2, temporal=True)
    clips = torch.randn(2, 5, 3, 8, 12)
    expected = encoder.down[1](encoder.down[0](clips.transpose(1, 2)).relu()).relu().transpose(1, 2)
    assert torch.allclose(encoder(clips.flatten(0, 1), 2).quarter, expected.flatten(0, 1), atol=1e-5)


def test_blur_preserves_constant_map_at_borders():
    assert torch.allclose(blur_maps(torch.full((1, 1, 5, 40), 3.0), 7), torch.tensor(3.0))


@given(rows=st.integers(1, 40), columns=st.integers(1, 40), side_blocks=st.integers(6, 20), seed=st.integers(0, 99))
def test_tiles_cover_all_holes_and_respect_maximum_side(rows, columns, side_blocks, seed):
    torch.manual_seed(seed)
    hole_blocks = (torch.rand(1, 1, rows, columns) < 0.02).float()
    holes = hole_blocks.repeat_interleave(SIZE_MULTIPLE, 2).repeat_interleave(SIZE_MULTIPLE, 3)
    inputs = NetworkOutputs(torch.rand(holes.shape), flows=torch.rand(1, 4, 2 * rows, 2 * columns))
    max_side_px = side_blocks * SIZE_MULTIPLE

    def double_tile(tile):
        assert max(tile.frames.shape[-2:]) <= max_side_px
        return NetworkOutputs(2 * tile.frames, flows=2 * tile.flows)

    result = apply_tiled(double_tile, inputs, holes, max_side_px, 2 * SIZE_MULTIPLE)
    assert torch.allclose(result.frames * holes, 2 * inputs.frames * holes, atol=1e-5)
    assert torch.allclose(result.flows * holes[..., ::4, ::4], 2 * inputs.flows * holes[..., ::4, ::4], atol=1e-5)


def test_tiles_without_holes_are_skipped_and_others_are_cross_faded():
    holes = torch.zeros(1, 1, 32, 512)
    holes[..., 20:100] = 1
    processed_tiles = []

    def fill_with_tile_number(tile):
        processed_tiles.append(tile)
        return NetworkOutputs(torch.full_like(tile.frames, len(processed_tiles)))

    row = apply_tiled(fill_with_tile_number, NetworkOutputs(holes), holes, 96, 32).frames[0, 0, 0, 20:100]
    assert len(processed_tiles) == 2
    assert row[0] == 1
    assert row[-1] == 2
    assert row.diff().abs().max() < 0.06
