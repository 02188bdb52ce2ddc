"""`train`: validate the options, open the footage and the checkpoint, and run the training loop."""

import hashlib
import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import vinpaint
from vinpaint.config.values import PathLike, parse_path, validate_keywords
from vinpaint.errors import InputError
from vinpaint.execution.outputs import Output, lock_output
from vinpaint.execution.scratch import create_work_directory, translate_unwritable
from vinpaint.methods.networks.catalog import CONFIGURATIONS_BY_OPTION, NETWORK_CLASSES, load_video_network
from vinpaint.nn.network import Network
from vinpaint.nn.vgg16 import VggFeatures, load_vgg_tensors
from vinpaint.training.checkpoints import TrainingRecord, read_checkpoint, validate_settings
from vinpaint.training.dataset import ExampleCache
from vinpaint.training.distributed_context import join_process_group
from vinpaint.training.footage import FootageSampler, TrainingClip
from vinpaint.training.footage_reader import (
    compute_footage_fingerprint,
    open_photographs,
    open_training_clips,
    split_validation_clips,
)
from vinpaint.training.loop import TrainingLoop
from vinpaint.training.options import TrainingOptions, parse_output_path, validate_choice
from vinpaint.training.priors.frontend import PRIOR_METHODS, train_prior
from vinpaint.training.recipes import RECIPES, Recipe
from vinpaint.training.scene_pool import count_scene_workers, start_scene_workers
from vinpaint.training.trainer import Trainer
from vinpaint.utils.devices import translate_out_of_memory
from vinpaint.utils.files import translate_disk_full
from vinpaint.utils.hub import VGG16_REPOSITORY

_DEFAULT_CONFIGURATION = "compact"
_RECIPE_OPTIONS = ("steps", "batch", "learning_rate", "pool", "steps_a_scene", "validation_scenes")
"""Each is a field of both `TrainingOptions` and `Recipe`, and a key of a checkpoint's settings."""
_UNLIMITED_STEPS = 10**9
"""The step count of a run that only `--time` limits."""
_CACHE_KEY_HEX_DIGITS = 16
_BYTES_PER_GB = 1e9


def train(method: str, footage: PathLike, output: PathLike, **keywords: Any) -> list[dict[str, float]]:
    """Train a network on the directory `footage`, and write its weights to `output`.

    `dgdvi` and `hstvi` keep the weights with the lowest validation loss. `overlay` and `image` keep the latest.

    Args:
        keywords: The fields of `TrainingOptions`, which are the command-line options by the same names. `time` is in
            seconds, or a duration such as "2h".

    Returns:
        The scores of each validation or, for `overlay` and `image`, of each checkpoint.

    Raises:
        InputError: An argument or an input is invalid.
        JobError: The run could not be finished. The best weights so far and the state to resume from are kept.
    """
    validate_keywords(keywords, [option.name for option in fields(TrainingOptions)])
    options = TrainingOptions(**keywords)
    validate_choice("METHOD", method, [*NETWORK_CLASSES, *PRIOR_METHODS])
    output_path = parse_output_path(output)
    footage_path = parse_path("FOOTAGE", footage)
    torch.manual_seed(options.seed)
    if method in PRIOR_METHODS:
        options.validate_unset(
            method, "validate", "photos", "validation_scenes", "resume", "pool", "steps_a_scene", "cache"
        )
        return train_prior(method, footage_path, output_path, options)
    options.validate_unset(method, "fonts", "compile")
    return _train_video_network(method, footage_path, output_path, options)


def _train_video_network(
    method: str, footage_path: Path, output_path: Path, options: TrainingOptions
) -> list[dict[str, float]]:
    time_limit_seconds = options.parse_time_limit()
    checkpoint_path = output_path.with_suffix(".resume")
    stored_record, stored_tensors = read_checkpoint(checkpoint_path) if options.resume else (None, {})
    network = _create_initial_network(method, options, stored_record)
    recipe = _build_recipe(RECIPES[method, network.configuration], options)
    if options.vgg_weights is not None and not recipe.uses_vgg:
        raise InputError(f"--vgg-weights does not apply to the configuration {network.configuration}")
    training_clips, validation_clips = _open_footage(footage_path, options)
    photographs, photograph_fingerprint = (
        ([], None) if options.photos is None else open_photographs(parse_path("--photos", options.photos))
    )

    with ExitStack() as stack:
        context = stack.enter_context(join_process_group(options.device))
        stack.enter_context(translate_out_of_memory(context.device, "training", "give a smaller --batch"))
        settings = {
            "method": method,
            "config": network.configuration,
            "fine_tuning": options.weights is not None,
            "footage": compute_footage_fingerprint(training_clips),
            "validation": compute_footage_fingerprint(validation_clips),
            "photos": photograph_fingerprint,
            "seed": int(options.seed),
            "time": time_limit_seconds,
            "processes": context.world_size,
            **{name: getattr(recipe, name) for name in _RECIPE_OPTIONS},
        }
        record = _start_or_resume(stored_record, settings, checkpoint_path, options.overwrite)

        cache_root = options.cache or stack.enter_context(create_work_directory(Path(tempfile.gettempdir())))
        cache_root = parse_path("--cache", cache_root)
        open_cache = partial(_open_example_cache, cache_root, recipe, settings)
        training_examples = open_cache(FootageSampler(training_clips, photographs), is_validation=False)
        validation_examples = open_cache(FootageSampler(validation_clips), is_validation=True)
        required_bytes = training_examples.estimate_missing_bytes(recipe.pool)
        required_bytes += validation_examples.estimate_missing_bytes(recipe.validation_scenes)
        _validate_free_space(required_bytes, cache_root)

        trainer = _create_trainer(network, recipe, context.device, options)
        if stored_record:
            trainer.load_state(stored_tensors)
        context.wait_for_all_processes()  # Every process must check for an old checkpoint before a new one exists.
        output = Output("--output", output_path)
        if context.is_main_process:
            input_paths = (
                [] if options.weights is None or options.resume else [parse_path("--weights", options.weights)]
            )
            stack.enter_context(lock_output(output, input_paths, options.overwrite or options.resume))
        progress = options.progress if context.is_main_process else None
        worker_count = count_scene_workers(context.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        loop = TrainingLoop(
            trainer=trainer,
            recipe=recipe,
            context=context,
            training_examples=training_examples,
            validation_examples=validation_examples,
            workers=stack.enter_context(start_scene_workers([training_examples, validation_examples], worker_count)),
            record=record,
            weights_path=output.target,
            checkpoint_path=checkpoint_path,
            report_progress=partial(progress, "train") if progress else lambda step, total: None,
        )
        with translate_disk_full(f"the scenes in {cache_root}, or {output_path}"):
            loop.run_to_completion()
    return record.validations


def _create_initial_network(method: str, options: TrainingOptions, stored_record: TrainingRecord | None) -> Network:
    """Return `--weights` or a new network. A resumed run keeps its revision of the configuration."""
    option = options.config or _DEFAULT_CONFIGURATION
    validate_choice("--config", option, list(CONFIGURATIONS_BY_OPTION))
    if options.weights is None:
        network = NETWORK_CLASSES[method](CONFIGURATIONS_BY_OPTION[option][-1])
    else:
        network = load_video_network(method, None if options.weights == "shipped" else os.fspath(options.weights))
    revisions = next(names for names in CONFIGURATIONS_BY_OPTION.values() if network.configuration in names)
    if options.config not in (None, *revisions):
        raise InputError(f"--config {options.config} does not fit --weights, which are {network.configuration}")
    if stored_record and stored_record.settings.get("config") in revisions:
        return NETWORK_CLASSES[method](stored_record.settings["config"])
    return network


def _create_trainer(network: Network, recipe: Recipe, device: torch.device, options: TrainingOptions) -> Trainer:
    vgg_source = os.fspath(options.vgg_weights or VGG16_REPOSITORY)
    vgg = VggFeatures(load_vgg_tensors(vgg_source)) if recipe.uses_vgg else None
    return Trainer(network, recipe, device, options.uses_mixed_precision(device), vgg)


def _build_recipe(default_recipe: Recipe, options: TrainingOptions) -> Recipe:
    """Return `default_recipe`, adapted for fine-tuning if `options.weights` is set, with the overrides."""
    options.validate_positive(*_RECIPE_OPTIONS)
    overrides = {name: value for name in _RECIPE_OPTIONS if (value := getattr(options, name)) is not None}
    if options.parse_time_limit():
        overrides.setdefault("steps", _UNLIMITED_STEPS)
    return replace(default_recipe if options.weights is None else default_recipe.adapt_for_fine_tuning(), **overrides)


def _open_footage(footage_path: Path, options: TrainingOptions) -> tuple[list[TrainingClip], list[TrainingClip]]:
    """Return the training clips and the validation clips."""
    clips = open_training_clips(footage_path)
    if options.validate is None:
        return split_validation_clips(clips)
    return clips, open_training_clips(parse_path("--validate", options.validate))


def _start_or_resume(
    stored_record: TrainingRecord | None, settings: dict[str, Any], checkpoint_path: Path, overwrite: bool
) -> TrainingRecord:
    """Return `stored_record` if it has `settings`, or a new record if it is None."""
    if stored_record:
        validate_settings(checkpoint_path, stored_record, settings)
        return stored_record
    if checkpoint_path.exists() and not overwrite:
        raise InputError(
            f"{checkpoint_path} is from an earlier run: give --resume to continue, or --overwrite to start again"
        )
    return TrainingRecord(settings)


def _open_example_cache(
    cache_root: Path,
    recipe: Recipe,
    settings: dict[str, Any],
    footage: FootageSampler,
    *,
    is_validation: bool,
) -> ExampleCache:
    """Return the cache of `footage`, in a subdirectory named by a digest of everything that determines its examples.

    The method is not part of the digest, so the two compact networks share their examples.
    """
    split = "validation" if is_validation else "footage"
    identity = (vinpaint.__version__, split, settings[split], settings["photos"], recipe.example_spec, settings["seed"])
    directory = cache_root / hashlib.sha256(repr(identity).encode()).hexdigest()[:_CACHE_KEY_HEX_DIGITS]
    with translate_unwritable(f"scenes in {cache_root} (see --cache)"):
        return ExampleCache(footage, recipe.example_spec, directory, settings["seed"], is_validation)


def _validate_free_space(required_bytes: int, directory: Path) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"the scenes need {required_bytes / _BYTES_PER_GB:.1f} GB in {directory}, "
            f"which has {free_bytes / _BYTES_PER_GB:.1f} GB free: give another --cache or a smaller --pool"
        )
