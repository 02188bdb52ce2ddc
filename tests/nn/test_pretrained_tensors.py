"""Loading tensors from each checkpoint format, without executing code from the file."""

import os
from contextlib import suppress
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from vinpaint.errors import InputError
from vinpaint.nn.pretrained_tensors import load_tensors

save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)
SHAPES = {"weight": (2, 3)}
TENSORS = {"weight": torch.arange(6.0).reshape(2, 3)}


@pytest.mark.parametrize("save", [save_legacy, partial(save_legacy, pickle_protocol=4), torch.save])
def test_a_state_dict_with_views_and_mixed_dtypes_round_trips(tmp_path, save):
    base = torch.arange(24.0).reshape(4, 6)
    state = torch.nn.BatchNorm1d(3).state_dict()
    state.update(transposed=base.T, sliced=base[1:, ::2], half=base.half(), parameter=torch.nn.Parameter(base * 2))
    save(state, tmp_path / "weights.pt")
    shapes = {name: tuple(tensor.shape) for name, tensor in state.items() if name != "bias"}
    tensors = load_tensors(str(tmp_path / "weights.pt"), shapes, "I3D", "")
    assert tensors.keys() == shapes.keys()
    assert all(torch.equal(tensor, state[name].float()) for name, tensor in tensors.items())


@pytest.mark.parametrize(("save", "filename"), [(save_file, "weights.bin"), (torch.save, "weights.safetensors")])
def test_format_is_detected_from_content_and_not_suffix(tmp_path, save, filename):
    save(TENSORS, tmp_path / filename)
    assert torch.equal(load_tensors(str(tmp_path / filename), SHAPES, "I3D", "")["weight"], TENSORS["weight"])


@pytest.mark.parametrize("save", [save_legacy, torch.save])
def test_a_checkpoint_cannot_execute_code(tmp_path, save):
    class CreatesDirectory:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "created"),)

    save({**TENSORS, "extra": CreatesDirectory()}, tmp_path / "weights.pt")
    with pytest.raises(InputError, match=r"not a plain file of tensors \(it refers to os\.makedirs"):
        load_tensors(str(tmp_path / "weights.pt"), SHAPES, "I3D", "")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "neither a safetensors file nor a PyTorch checkpoint"),
        (b"\n\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ],
)
def test_a_non_checkpoint_download_is_identified(tmp_path, content, message):
    (tmp_path / "weights.pt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_tensors(str(tmp_path / "weights.pt"), SHAPES, "I3D", "")


def test_non_finite_weights_are_rejected(tmp_path):
    save_file({"weight": TENSORS["weight"] / 0}, tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="weight is not finite"):
        load_tensors(str(tmp_path / "weights.safetensors"), SHAPES, "I3D", "")


@pytest.mark.parametrize("save", [save_legacy, torch.save, save_file])
def test_every_truncation_is_an_input_error(tmp_path, save):
    path = tmp_path / "weights"
    save(TENSORS, path)
    for size in range(path.stat().st_size - 1, 0, -7):
        os.truncate(path, size)
        with pytest.raises(InputError):
            load_tensors(str(path), SHAPES, "I3D", "")


@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_in_a_legacy_checkpoint_raises_only_input_errors(tmp_path_factory, position, bit):
    path = tmp_path_factory.getbasetemp() / "flipped.pt"
    save_legacy(TENSORS, path)
    content = bytearray(path.read_bytes())
    content[int(position * len(content))] ^= 1 << bit
    path.write_bytes(content)
    with suppress(InputError):
        assert load_tensors(str(path), SHAPES, "I3D", "")["weight"].shape == (2, 3)
