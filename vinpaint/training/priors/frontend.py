"""`train overlay` and `train image`: validate the options, read the data, and run the priors' training loop."""

import math
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from vinpaint.config.values import PathLike, parse_path
from vinpaint.errors import InputError
from vinpaint.execution.outputs import Output, lock_output
from vinpaint.nn.image_inpainter import WIDTHS, ImageInpainter, load_image_inpainter
from vinpaint.nn.overlay_segmenter import (
    CONFIGURATIONS,
    WATERMARK_CONFIGURATION,
    OverlaySegmenter,
    load_overlay_segmenter,
)
from vinpaint.nn.vgg16 import VggFeatures, load_vgg_tensors
from vinpaint.nn.weights_file import serialize_weights
from vinpaint.training.checkpoints import write_durably
from vinpaint.training.options import TrainingOptions, validate_choice
from vinpaint.training.priors.data_reader import find_font_paths, load_training_images
from vinpaint.training.priors.image_objective import ImageObjective
from vinpaint.training.priors.image_samples import ImageSamples
from vinpaint.training.priors.images import TrainingImages
from vinpaint.training.priors.loop import Objective, TrainingConfig, run_training
from vinpaint.utils.devices import choose_device, translate_out_of_memory
from vinpaint.utils.files import translate_disk_full
from vinpaint.utils.hub import VGG16_REPOSITORY
from vinpaint.utils.threads import DEFAULT_THREAD_COUNT

PRIOR_METHODS = OverlaySegmenter.method, ImageInpainter.method
_DEFAULT_STEPS = 30_000
_CUDA_BATCH_SIZE = 32
_OTHER_BATCH_SIZE = 4
_LEARNING_RATE = 0.006

type _ObjectiveFactory = Callable[[TrainingImages, TrainingConfig], Objective]


def train_prior(
    method: str, footage_directory: Path, output_path: Path, options: TrainingOptions
) -> list[dict[str, float]]:
    """Train the prior `method`, and return the record of each checkpoint."""
    seconds = options.parse_time_limit()
    weights = options.weights
    vgg_weights = options.vgg_weights
    options.validate_positive("steps", "batch", "learning_rate")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(f"`train {method}` runs in one process, not under torchrun")
    device = choose_device(options.device)
    config = TrainingConfig(
        device=device,
        batch_size=int(options.batch or (_CUDA_BATCH_SIZE if device.type == "cuda" else _OTHER_BATCH_SIZE)),
        learning_rate=float(options.learning_rate or _LEARNING_RATE),
        max_steps=math.inf if seconds and not options.steps else int(options.steps or _DEFAULT_STEPS),
        max_seconds=seconds or math.inf,
        seed=int(options.seed),
        mixed_precision=options.uses_mixed_precision(device),
        compiled=options.compile,
        worker_count=DEFAULT_THREAD_COUNT if device.type == "cuda" else 0,
    )
    input_paths = [] if weights is None else [parse_path("--weights", weights)]
    input_paths += [] if vgg_weights is None else [parse_path("--vgg-weights", vgg_weights)]
    output = Output("--output", output_path)
    with (
        lock_output(output, input_paths, options.overwrite),
        translate_out_of_memory(device, "training", "give a smaller --batch"),
    ):
        if method == OverlaySegmenter.method:
            options.validate_unset(method, "vgg_weights")
            create_objective = _prepare_overlay_objective(options.config, weights, options.fonts)
        else:
            options.validate_unset(method, "fonts")
            create_objective = _prepare_image_objective(options.config, weights, vgg_weights)
        objective = create_objective(load_training_images(footage_directory), config)
        settings = {name: value for name, value in asdict(config).items() if value != math.inf}
        settings |= {"device": device.type, "fine_tuning": weights is not None}

        def save_checkpoint(network: nn.Module, record: dict[str, float]) -> None:
            with translate_disk_full(str(output_path)):
                write_durably(
                    output.target, serialize_weights(network, {"settings": settings, **record}, torch.float16)
                )

        report_progress = partial(options.progress, "train") if options.progress else None
        return run_training(objective, config, save_checkpoint, report_progress)


def _prepare_overlay_objective(
    configuration: str | None, weights: PathLike | None, font_directory: PathLike | None
) -> _ObjectiveFactory:
    validate_choice("--config", configuration or CONFIGURATIONS[0], CONFIGURATIONS)
    if font_directory is None:
        raise InputError("`train overlay` needs --fonts, a directory of TrueType or OpenType fonts")
    if find_spec("PIL") is None:
        raise InputError("`train overlay` needs Pillow to draw text: install vinpaint with its 'train' extra")
    from vinpaint.training.priors.fonts import FontSet
    from vinpaint.training.priors.overlay_objective import OverlayObjective
    from vinpaint.training.priors.overlay_samples import OverlaySamples
    from vinpaint.training.priors.watermark_samples import WatermarkSamples

    fonts = FontSet(find_font_paths(parse_path("--fonts", font_directory)))
    if weights is None:
        network = OverlaySegmenter()
    else:
        network = load_overlay_segmenter(None if weights == "shipped" else os.fspath(weights))
    network.configuration = configuration or network.configuration
    create_samples = WatermarkSamples if network.configuration == WATERMARK_CONFIGURATION else OverlaySamples
    return lambda images, config: OverlayObjective(network, create_samples(images, fonts, config.seed), config)


def _prepare_image_objective(
    configuration: str | None, weights: PathLike | None, vgg_weights: PathLike | None
) -> _ObjectiveFactory:
    validate_choice("--config", configuration or "compact", WIDTHS)
    if weights is None:
        network = ImageInpainter(configuration or "compact")
    else:
        network = load_image_inpainter(None if weights == "shipped" else os.fspath(weights))
    if configuration not in (None, network.configuration):
        raise InputError(f"--config {configuration} does not fit --weights, which are {network.configuration}")
    has_texture_loss = vgg_weights is not None or network.configuration == "large"
    vgg = VggFeatures(load_vgg_tensors(os.fspath(vgg_weights or VGG16_REPOSITORY))) if has_texture_loss else None
    return lambda images, config: ImageObjective(network, ImageSamples(images, config.seed), vgg, config)
