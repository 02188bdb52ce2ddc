"""Loading tensors from third-party checkpoints, local or on Hugging Face, without executing code from the file."""

import os
import pickle
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from safetensors import safe_open

from vinpaint.errors import InputError, summarize_exception
from vinpaint.utils.hub import locate_file

_HEADER_BYTES = 32
_ZIP_MAGIC_BYTES = b"PK\x03\x04"
_LEGACY_MAGIC_BYTES = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
"""Occurs within the first `_HEADER_BYTES` of a legacy checkpoint, with any binary pickle protocol."""
_LEGACY_PICKLE_COUNT = 5
_ELEMENT_COUNT_BYTES = 8
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorLayout(NamedTuple):
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only built-in containers and `_TensorLayout`s. It imports no module that the file names."""

    def __init__(self, file: BinaryIO, storage_dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self._storage_dtypes = storage_dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda key, offset, shape, strides, *_: _TensorLayout(key, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda layout, *_: layout
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not a tensor")

    def persistent_load(self, persistent_id: Any) -> str:
        _, storage_class, key, _, _, view = persistent_id
        if view is not None:
            raise pickle.UnpicklingError("it uses storage views, which PyTorch 0.4 removed")
        self._storage_dtypes[key] = _STORAGE_DTYPES[storage_class]
        return key


def load_tensors(
    source: str, shapes: Mapping[str, tuple[int, ...]], model_name: str, download_hint: str
) -> dict[str, torch.Tensor]:
    """Return the tensors that `shapes` names, in float32. `source` is a file, `OWNER/MODEL` or `OWNER/MODEL:FILE`.

    Raises:
        InputError: The file cannot be read, or a tensor is missing, has another shape or is not finite. The message
            names `model_name` and ends with `download_hint`.
    """
    try:
        tensors = _read_tensors(locate_file(source), shapes.keys())
        for name, shape in shapes.items():
            if getattr(tensors.get(name), "shape", None) != shape:
                raise InputError(f"it has no tensor {name} of shape {shape}")
            if not tensors[name].isfinite().all():
                raise InputError(f"its tensor {name} is not finite")
    except InputError as error:
        raise InputError(f"cannot load {model_name} from {source}: {error}; {download_hint}") from error
    return {name: tensors[name].float() for name in shapes}


def _read_tensors(path: Path, names: Collection[str]) -> Mapping[str, torch.Tensor]:
    """Return at least those of the tensors `names` that the file has. Its header selects the reader."""
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
            file.seek(0)
            if _LEGACY_MAGIC_BYTES in header:
                return _read_legacy_checkpoint(file, names)
            if header.startswith(_ZIP_MAGIC_BYTES):
                if unsafe_globals := torch.serialization.get_unsafe_globals_in_checkpoint(path):
                    raise pickle.UnpicklingError(f"it refers to {min(unsafe_globals)}, which is not a tensor")
                return dict(torch.load(file, map_location="cpu", weights_only=True))
        if header[8:9] == b"{":  # The JSON header follows its 64-bit length.
            with safe_open(path, "pt") as tensor_file:
                return {name: tensor_file.get_tensor(name) for name in set(names).intersection(tensor_file.keys())}
    except PermissionError as error:
        raise InputError("permission to read it is denied") from error
    except Exception as error:  # The readers have no common exception class.
        raise InputError(f"it is damaged or not a plain file of tensors ({summarize_exception(error)})") from error
    if header.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer, not the weights")
    if header.lstrip().startswith(b"<"):
        raise InputError("it is a web page, not the weights")
    raise InputError("it is neither a safetensors file nor a PyTorch checkpoint")


def _read_legacy_checkpoint(file: BinaryIO, names: Collection[str]) -> dict[str, torch.Tensor]:
    """Return those of the tensors `names` that a checkpoint from before PyTorch 1.6 has.

    `torch.load` opens this format only by unrestricted unpickling. The file holds five pickles: a magic number, a
    format version, system information, the saved object and a list of storage keys. The storages follow in the order
    of that list, each as a little-endian int64 element count and the raw elements.
    """
    storage_dtypes: dict[str, torch.dtype] = {}
    *_, state, storage_keys = [_RestrictedUnpickler(file, storage_dtypes).load() for _ in range(_LEGACY_PICKLE_COUNT)]
    layouts = {name: state[name] for name in names if isinstance(state.get(name), _TensorLayout)}
    required_keys = {layout.storage_key for layout in layouts.values()}
    file_size = os.fstat(file.fileno()).st_size
    storages = {}
    for key in storage_keys:
        dtype = storage_dtypes[key]
        byte_count = int.from_bytes(file.read(_ELEMENT_COUNT_BYTES), "little") * dtype.itemsize
        if file.tell() + byte_count > file_size:
            raise EOFError("the file ends inside a tensor")
        if key in required_keys:
            storages[key] = torch.frombuffer(bytearray(file.read(byte_count)), dtype=dtype)
        else:
            file.seek(byte_count, os.SEEK_CUR)
    return {
        name: storages[layout.storage_key].as_strided(layout.shape, layout.strides, layout.offset)
        for name, layout in layouts.items()
    }


def move_tensors(tensors: dict[str, torch.Tensor], device: torch.device) -> None:
    """Replace each value of `tensors` with its copy on `device`."""
    for name, tensor in tensors.items():
        tensors[name] = tensor.to(device)
