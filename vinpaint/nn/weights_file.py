"""Weights files: safetensors, with the network's method, configuration and training record as metadata."""

import json
from collections.abc import Callable, Collection, Mapping
from importlib.resources import files
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from vinpaint.errors import InputError
from vinpaint.utils.hub import locate_file

WEIGHTS_VERSION = 1
_METADATA_KEY = "vinpaint"


def serialize_weights(network: nn.Module, training: Mapping[str, object], dtype: torch.dtype | None = None) -> bytes:
    """Return the weights file of `network`, which has the attributes `method` and `configuration`.

    `training` must be serializable as JSON. With `dtype`, the tensors are converted to it.
    """
    metadata = {"version": WEIGHTS_VERSION, "method": network.method, "configuration": network.configuration}
    tensors = {name: values.detach().to("cpu", dtype).contiguous() for name, values in network.state_dict().items()}
    return save(tensors, {_METADATA_KEY: json.dumps({**metadata, "training": training})})


def load_network[T: nn.Module](
    create_network: Callable[[str], T], method: str, configurations: Collection[str], source: str | None, stem: str
) -> T:
    """Load `source`, a file or a Hugging Face name, or if it is None the shipped file `stem`.safetensors.

    `create_network` is called with the file's configuration, which is one of `configurations`.
    """
    try:
        path = Path(str(files("vinpaint.models") / f"{stem}.safetensors")) if source is None else locate_file(source)
        return _read_network(create_network, method, configurations, path)
    except InputError as error:
        raise InputError(f"cannot load the weights {source or stem}: {error}") from error


def _read_network[T: nn.Module](
    create_network: Callable[[str], T], method: str, configurations: Collection[str], path: Path
) -> T:
    try:
        with safe_open(path, "pt", backend="pread") as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            tensors = file.get_tensors()
        version = int(metadata["version"])
        stored_method = metadata["method"]
        configuration = metadata["configuration"]
    except SafetensorError as error:
        raise InputError("it is not a complete safetensors file, and no other format is supported") from error
    except OSError as error:
        raise InputError(str(error)) from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError("it is not a weights file made by `vinpaint train`") from error
    if version <= WEIGHTS_VERSION and stored_method != method:
        raise InputError(f"the file is for {stored_method}, not {method}")
    if version > WEIGHTS_VERSION or configuration not in tuple(configurations):
        raise InputError("it was made by a later vinpaint; upgrade to use it")
    if not all(values.isfinite().all() for values in tensors.values()):
        raise InputError("the file contains values that are not finite")
    network = create_network(configuration)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"its tensors do not match the {configuration} configuration of {method}") from error
    return network
