"""The factories of the built-in methods. Each imports its method on use, as loading Numba and torch is slow."""

from typing import TYPE_CHECKING

from vinpaint.errors import InputError
from vinpaint.methods.protocol import Method
from vinpaint.utils.devices import choose_device

if TYPE_CHECKING:
    from vinpaint.methods.networks.method import NetworkMethod
    from vinpaint.motion.depth import DepthEstimator

CPU_COMPATIBLE_DEVICES = ("auto", "cpu")
"""The values of --device that a method without accelerator support satisfies."""


def create_auto(depth_model: str | None, device: str) -> Method:
    """Create `auto`. Only its depth model uses `device`, but the job's other models may."""
    from vinpaint.methods.auto import Auto

    if device not in CPU_COMPATIBLE_DEVICES:
        choose_device(device)  # Reports an unusable device before the job starts.
    return Auto(_create_depth_estimator(depth_model, device))


def create_sltpvi(depth_model: str | None, device: str) -> Method:
    """Create `sltpvi`. Only its depth model uses `device`."""
    from vinpaint.methods.sltpvi import Sltpvi

    if depth_model is None and device not in CPU_COMPATIBLE_DEVICES:
        raise InputError(f"sltpvi runs on the CPU; --device {device} applies only together with --depth-model")
    return Sltpvi(_create_depth_estimator(depth_model, device))


def create_dgdvi(weights: str | None, depth_model: str | None, device: str, max_memory_bytes: int | None) -> Method:
    estimate_depth = _create_depth_estimator(depth_model, device)
    return _create_network_method("dgdvi", weights, estimate_depth, device, max_memory_bytes)


def create_hstvi(weights: str | None, depth_model: str | None, device: str, max_memory_bytes: int | None) -> Method:
    estimate_depth = _create_depth_estimator(depth_model, device)
    return _create_network_method("hstvi", weights, estimate_depth, device, max_memory_bytes)


def create_d2gplvm(device: str) -> Method:
    from vinpaint.methods.d2gplvm import D2gplvm

    return D2gplvm(device)


def _create_depth_estimator(depth_model: str | None, device: str) -> DepthEstimator:
    from vinpaint.motion.depth import estimate_parallax_depth
    from vinpaint.motion.depth_model import MonocularDepthEstimator

    return estimate_parallax_depth if depth_model is None else MonocularDepthEstimator(depth_model, device)


def _create_network_method(
    name: str, weights: str | None, estimate_depth: DepthEstimator, device: str, max_memory_bytes: int | None
) -> NetworkMethod:
    from vinpaint.methods.networks.catalog import load_video_network
    from vinpaint.methods.networks.method import NetworkMethod
    from vinpaint.nn.runner import NetworkRunner

    return NetworkMethod(NetworkRunner(load_video_network(name, weights), device, max_memory_bytes), estimate_depth)
