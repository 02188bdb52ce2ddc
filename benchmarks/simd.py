"""Compare the kernels that use `vinpaint.utils.simd` with the same kernels compiled over scalar functions.

    python benchmarks/simd.py --repeats 15

Prints the minimum CPU time of one thread over interleaved runs, on synthetic 960x540 frames with a centered hole.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import cv2
import numba
import numpy as np
from numba.extending import is_jitted

from vinpaint.imaging import blending
from vinpaint.motion import grain_estimation, mesh, tracing, track_sampling
from vinpaint.utils import simd
from vinpaint.utils.jit import inline

HEIGHT = 540
WIDTH = 960
FRAME_COUNT = 24
HOLE_SLICES = np.s_[170:370, 330:630]
PAN_SPEED_PX = 14.3
"""Fast enough that every masked point leaves the hole within `FRAME_COUNT` frames."""


@inline
def load_float4_scalar(array: np.ndarray, index: int) -> simd.Float4:
    values = array.flat
    return values[index], values[index + 1], values[index + 2], values[index + 3]


@inline
def add_scaled_scalar(total: simd.Float4, values: simd.Float4, weight: float) -> simd.Float4:
    return (
        total[0] + values[0] * weight,
        total[1] + values[1] * weight,
        total[2] + values[2] * weight,
        total[3] + values[3] * weight,
    )


SCALAR_FUNCTIONS = {"load_float4": load_float4_scalar, "add_scaled": add_scaled_scalar}


@cache
def create_scalar_kernel(dispatcher: Any) -> Any:
    """Return a copy of a kernel, and of the kernels that it calls, over `SCALAR_FUNCTIONS` and without a disk cache."""
    function = dispatcher.py_func
    namespace = function.__globals__ | SCALAR_FUNCTIONS
    for name in function.__code__.co_names:
        if is_jitted(function.__globals__.get(name)):
            namespace[name] = create_scalar_kernel(namespace[name])
    return numba.jit(**dispatcher.targetoptions)(FunctionType(function.__code__, namespace))


def create_cases() -> list[tuple[Callable[..., Any], tuple[Any, ...]]]:
    """Return each kernel with its arguments."""
    rng = np.random.default_rng(0)
    frames = rng.random((FRAME_COUNT, HEIGHT, WIDTH, 3), np.float32)
    hole = np.zeros((HEIGHT, WIDTH), bool)
    hole[HOLE_SLICES] = True
    holes = np.stack([hole] * FRAME_COUNT)
    states = holes.astype(np.uint8)
    state_costs = np.array([0, tracing.NO_SOURCE_COST], np.float32)
    mesh_shape = mesh.compute_mesh_shape(HEIGHT, WIDTH)
    meshes = rng.normal((PAN_SPEED_PX, 0.2), 0.05, (FRAME_COUNT, *mesh_shape, 2)).astype(np.float32)
    motion_costs = np.full(meshes.shape[:-1], 0.5, np.float32)

    def get_trace_arguments(stride: int) -> tuple[Any, ...]:
        return meshes, motion_costs, states, state_costs, 0, 1, hole[::stride, ::stride].copy(), 0, 0, stride

    tracks = tracing.trace_points(*get_trace_arguments(1))[None]
    coarse_tracks = tracing.trace_points(*get_trace_arguments(2))
    weights = hole[None].astype(np.float32)
    illumination = np.tile(np.array([1, 0], np.float32), (FRAME_COUNT, 1))
    boundary_points = np.argwhere(cv2.dilate(states[0], None) > hole).astype(np.int32)
    boundary_values = frames[0][tuple(boundary_points.T)]
    sums = blending.diffuse_values(blending._splat_points(boundary_points, boundary_values, HEIGHT, WIDTH))
    corners = rng.integers(20, 140, (20, 2))
    return [
        (track_sampling.sample_along_tracks, (frames, tracks, weights, illumination, hole, 0, 0, 1)),
        (tracing.trace_points, get_trace_arguments(1)),
        (tracing.upsample_tracks, (coarse_tracks, hole, states, state_costs, 0, 0)),
        (blending._add_upsampled_membrane, (frames[0].copy(), hole, boundary_points, boundary_values, sums)),
        (mesh.upsample_mesh, (meshes[0], *mesh.compute_mesh_shape(2 * HEIGHT, 2 * WIDTH))),
        (grain_estimation._compute_difference_tiles, (frames, holes, 0, 1, meshes[0], 1, corners)),
    ]


def measure_milliseconds(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    start_seconds = time.thread_time()
    function(*arguments)
    return (time.thread_time() - start_seconds) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=15)
    repeat_count = parser.parse_args().repeats
    print("| kernel | SIMD, ms | scalar, ms | scalar / SIMD |\n|---|---|---|---|")
    for simd_kernel, arguments in create_cases():
        variants = (simd_kernel, create_scalar_kernel(simd_kernel))
        for variant in variants:
            variant(*arguments)  # The first call compiles.
        timings = [[measure_milliseconds(variant, arguments) for variant in variants] for _ in range(repeat_count)]
        simd_ms, scalar_ms = np.min(timings, axis=0)
        print(f"| `{simd_kernel.__name__}` | {simd_ms:.2f} | {scalar_ms:.2f} | {scalar_ms / simd_ms:.2f} |", flush=True)


if __name__ == "__main__":
    main()
