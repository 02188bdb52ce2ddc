"""Score a method with each of its components disabled in turn.

    python benchmarks/ablation.py DATA_DIRECTORY sltpvi --holes fixed object
    python benchmarks/ablation.py DATA_DIRECTORY networks --holes fixed

Any clean footage will do, such as JPEGImages/480p of DAVIS (https://davischallenge.org). The holes and the metrics
psnr, hole_psnr and flicker are those of `vinpaint eval`. detail is the gradient magnitude in the holes over the
truth's: below 1 is blur, and above 1 is noise. Each figure is a mean over the clips.
"""

import argparse
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from method_inputs import DATA_DIRECTORY_HELP, fill_clip, list_clips, quantize_frames, read_frames

import vinpaint
from vinpaint.methods import Method
from vinpaint.methods.hstvi.network import EnhancementInputs
from vinpaint.methods.networks.catalog import load_video_network
from vinpaint.methods.networks.method import NetworkMethod
from vinpaint.methods.sltpvi import Sltpvi, Stages
from vinpaint.motion.depth import estimate_parallax_depth
from vinpaint.nn.interface import NetworkOutputs
from vinpaint.nn.network import Network
from vinpaint.nn.runner import NetworkRunner
from vinpaint.nn.tensor_ops import halve_maps, resize_maps
from vinpaint.training.holes import HOLE_KINDS, generate_holes

SMALLEST_TILE_SIDE_PX = 96


def create_sltpvi_variants() -> dict[str, Method]:
    """Return sltpvi with all default stages, and without each of them."""
    stage_names = [field.name for field in fields(Stages) if field.default]
    variants = {f"without {name}": Sltpvi(stages=Stages(**{name: False})) for name in stage_names}
    return {"sltpvi": Sltpvi(), **variants}


def create_network_variants() -> dict[str, Method]:
    """Return the networks, complete and without a component. All use the shipped weights, with no retraining."""
    without_depth = load_video_network("dgdvi", None)
    without_depth.completion.register_forward_hook(lambda module, inputs, depth: torch.zeros_like(depth))
    without_enhancement = load_video_network("hstvi", None)
    without_enhancement.enhancement.forward = bypass_enhancement
    return {
        "sltpvi with inertia": Sltpvi(stages=Stages(inertia=True)),
        "sltpvi with inertia and the image prior": Sltpvi(stages=Stages(image_prior=True, inertia=True)),
        "dgdvi": create_network_method(load_video_network("dgdvi", None)),
        "dgdvi without depth": create_network_method(without_depth),
        "hstvi": create_network_method(load_video_network("hstvi", None)),
        "hstvi without enhancement": create_network_method(without_enhancement),
        "hstvi in the smallest tiles": create_network_method(load_video_network("hstvi", None), SMALLEST_TILE_SIDE_PX),
    }


def create_network_method(network: Network, tile_side_px: int | None = None) -> Method:
    runner = NetworkRunner(network, "cpu", None)
    runner.tile_side_px = tile_side_px or runner.tile_side_px
    return NetworkMethod(runner, estimate_parallax_depth)


def bypass_enhancement(inputs: EnhancementInputs, batch_size: int) -> NetworkOutputs:
    """Return the coarse reconstruction plus the high frequencies of the propagated fill."""
    fill = inputs.guidance.fill
    source_weights = torch.zeros_like(inputs.guidance.source_weights)
    source_weights[:, -1] = 1
    return NetworkOutputs(fill + resize_maps(inputs.coarse - halve_maps(fill), fill.shape), choice=source_weights)


def sum_gradient_magnitudes(frames: np.ndarray, holes: np.ndarray) -> float:
    gray = frames.mean(axis=-1, dtype=np.float32)
    return float(np.hypot(*np.gradient(gray, axis=(1, 2)))[holes].sum())


def score_method(method: Method, truth: np.ndarray, holes: np.ndarray) -> dict[str, float]:
    """Fill one clip, and return its metrics by name."""
    result, _ = fill_clip(truth, holes, method)
    summary = vinpaint.evaluate(result, truth, mask=holes, metrics=["psnr", "flicker"])["summary"]
    detail = sum_gradient_magnitudes(result, holes) / sum_gradient_magnitudes(truth, holes)
    return {name: summary[name] for name in ("psnr", "hole_psnr", "flicker")} | {"detail": detail}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("subject", choices=["sltpvi", "networks"])
    parser.add_argument("--holes", nargs="+", choices=HOLE_KINDS, default=["fixed", "object"])
    parser.add_argument("--frames", type=int, default=80, help="the number of frames from the start of each clip")
    parser.add_argument("--size", type=int, nargs=2, default=[432, 240], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    paths = list_clips(arguments.data_directory)
    clips = [quantize_frames(read_frames(path, arguments.frames, tuple(arguments.size))) for path in paths]
    variants = create_sltpvi_variants() if arguments.subject == "sltpvi" else create_network_variants()
    for kind in arguments.holes:
        rng = np.random.default_rng(arguments.seed)
        cases = [(truth, generate_holes(kind, rng, *truth.shape[:3])) for truth in clips]
        for variant_name, method in variants.items():
            scores = [score_method(method, truth, holes) for truth, holes in cases]
            means = "  ".join(f"{name} {np.mean([score[name] for score in scores]):.2f}" for name in scores[0])
            print(f"{kind} {variant_name:28} {means}", flush=True)


if __name__ == "__main__":
    main()
