"""`evaluate`: score existing results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vinpaint.config.options import Frames
from vinpaint.config.values import PathLike
from vinpaint.errors import InputError
from vinpaint.evaluation import davis_protocol
from vinpaint.evaluation.clip_masks import MaskMatcher
from vinpaint.evaluation.comparison import Comparison, LabeledClip, propagate_cropping
from vinpaint.evaluation.options import EvaluationOptions
from vinpaint.evaluation.report import ALL_CLIPS_GROUP, EvaluationReport
from vinpaint.evaluation.runner import EvaluationRunner
from vinpaint.execution.discovery import ClipCollection, ClipSource
from vinpaint.jobs.inputs import parse_path_or_array
from vinpaint.utils.text import format_names


def evaluate(
    result: PathLike | Frames,
    reference: PathLike | Frames | None = None,
    *,
    input: PathLike | Frames | None = None,
    **keywords: Any,
) -> EvaluationReport:
    """Score `result` against `reference` or, without a reference, against the surroundings of its mask.

    Args:
        result: A video, an image, a directory of numbered images, a directory of such clips, or an array of frames.
        reference: The ground truth. Clips in a directory are matched by name.
        input: The clip before it was filled, which the HTML report shows.
        keywords: The fields of `EvaluationOptions`, which are the other command-line options. `--box` is `boxes`.
            `--min` and `--max` are `minimum` and `maximum`, which also take mappings such as `{"psnr": 33}`.

    Returns:
        The JSON report's data. A failed gate raises no exception: see `passed` and `checks`.

    Raises:
        InputError: An argument or an input is invalid, or the clips differ in size or frame count.
    """
    options = EvaluationOptions.from_keywords(keywords)
    reference_source = None if reference is None else parse_path_or_array("--reference", reference)
    if options.uses_protocol and isinstance(reference_source, Path):
        reference_source, dataset_masks = davis_protocol.find_dataset_directories(reference_source)
        if options.mask is None:
            options = replace(options, mask=dataset_masks)
    if options.uses_protocol and (reference_source is None or options.mask is None):
        raise InputError("--protocol needs --reference, and the holes as --mask or in the data set's test_masks/")
    results = ClipCollection("RESULT", parse_path_or_array("RESULT", result))
    original_source = None if input is None else parse_path_or_array("--input", input)
    arguments = {"result": results.source, "reference": reference_source, "input": original_source}
    has_reference = reference_source is not None
    runner = EvaluationRunner("eval", arguments, options, has_reference=has_reference, has_mask=options.has_mask)

    comparisons = _open_comparisons(results, reference_source, original_source, runner)
    clip_shapes = {comparison.name: comparison.shape for comparison in comparisons}
    input_files = [file for comparison in comparisons for file in comparison.input_files]
    with runner.open_session(clip_shapes, len(comparisons), input_files):
        for comparison in comparisons:
            runner.record_clip(ALL_CLIPS_GROUP, comparison, runner.score_clip(comparison), performance={})
        return runner.finish_report()


def _open_comparisons(
    results: ClipCollection,
    reference_source: ClipSource | None,
    original_source: ClipSource | None,
    runner: EvaluationRunner,
) -> list[Comparison]:
    """Match each of `results` with its reference, original and mask by name, and open them."""
    uses_protocol = runner.options.uses_protocol
    references_by_name: dict[str, ClipSource] = {}
    if reference_source is not None:
        references = ClipCollection("--reference", reference_source)
        references_by_name = results.match_clips(references)
        extra_names = results.list_extra_names(references)
        if extra_names and not uses_protocol:  # The papers score only a subset of a data set.
            raise InputError(f"{results.label} has nothing for {format_names(extra_names)} of {references.label}")
    originals_by_name: dict[str, ClipSource] = {}
    if original_source is not None:
        originals_by_name = results.match_clips(ClipCollection("--input", original_source))
    mask_matcher = MaskMatcher(results, runner.options, runner.notify)

    comparisons = []
    for name, source in results.clips_by_name.items():
        result = LabeledClip("result", source)
        reference = LabeledClip("reference", references_by_name[name]) if references_by_name else None
        original = LabeledClip("input", originals_by_name[name]) if originals_by_name else None
        propagate_cropping([labeled.clip for labeled in (reference, result, original) if labeled])
        masks = mask_matcher.open_masks(name, (reference or result).clip)
        comparisons.append(Comparison(name, result, reference, masks, uses_protocol=uses_protocol, original=original))
    return comparisons
