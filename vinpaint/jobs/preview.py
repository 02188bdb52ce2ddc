"""`remove-object --preview`: draw the masks of a few frames on a contact sheet, and fill nothing."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.options import RemovalOptions
from vinpaint.config.values import parse_path
from vinpaint.errors import InputError
from vinpaint.jobs.configuration import create_job_config
from vinpaint.jobs.contact_sheet import TileMasks, encode_contact_sheet
from vinpaint.jobs.removal_inputs import validate_removal_options
from vinpaint.jobs.remove_object import RemovalMaskProvider
from vinpaint.jobs.report import Report, create_empty_report
from vinpaint.jobs.sinks import OutputSpec
from vinpaint.utils.files import translate_disk_full

_TILE_COUNT = 9
"""The number of frames shown, unless the detectors return masks for more."""


class PreviewJob:
    """Writes a contact sheet in place of every other output."""

    def __init__(self, options: RemovalOptions) -> None:
        self._sheet = OutputSpec("--preview", parse_path("--preview", options.preview or ""))
        if self._sheet.path.suffix.lower() != ".png":
            raise InputError(f"{self._sheet} needs the name of a PNG file, such as sheet.png")
        validate_removal_options(options)
        output_names = [spec.name for spec in list_option_specs(RemovalOptions, Role.OUTPUT)]
        ignored_names = [name for name in output_names if name != "preview" and getattr(options, name) is not None]
        options = replace(options, **dict.fromkeys(ignored_names))  # type: ignore[arg-type]
        self.config = create_job_config(options, requires_output=False)
        self._mask_provider = RemovalMaskProvider(self.config, options)
        self.input_paths = [*self.config.clip_paths, *self._mask_provider.input_paths]
        self.outputs = [self._sheet]
        if ignored_names:
            self.config.notify("--preview writes the sheet and nothing else")

    def run(self, staging_paths: Mapping[str, Path], work_dir: Path) -> Report:
        """Write the sheet to its staging path, and return a report without frames."""
        config = self.config
        with translate_disk_full(str(self._sheet)):
            png_bytes = encode_contact_sheet(config.clip, self._compute_tile_masks(work_dir))
            staging_paths[self._sheet.option].write_bytes(png_bytes)
        settings = config.resolve_settings(self._mask_provider.settings)
        return create_empty_report(
            config.options.job_name, settings, config.clip, config.notify.messages, config.stopwatch
        )

    def _compute_tile_masks(self, work_dir: Path) -> dict[int, TileMasks]:
        """Return the masks of each frame to show, by frame index."""
        provider = self._mask_provider
        fill_range = self.config.fill_range
        fractions = np.linspace(0, 1, _TILE_COUNT)
        spaced_indices = sorted({fill_range[round(fraction * (len(fill_range) - 1))] for fraction in fractions})
        previews = provider.detect_previews(spaced_indices, work_dir)
        kept_masks = provider.detect_kept_previews(work_dir)
        frame_indices = _select_frames(spaced_indices, {index for masks in (*previews, kept_masks) for index in masks})
        given_masks = provider.objects.sample_given_masks(frame_indices)
        protected_masks = provider.objects.sample_protected_masks(frame_indices)
        tile_masks = {}
        for index, mask, protected_mask in zip(frame_indices, given_masks, protected_masks, strict=False):
            if index in kept_masks:
                protected_mask = kept_masks[index] | (False if protected_mask is None else protected_mask)
            detected_masks = [masks[index] for masks in previews if index in masks]
            for detected_mask in detected_masks:
                mask = mask | detected_mask
            is_known = mask.any() or len(detected_masks) == len(previews)
            filled_mask = mask if protected_mask is None else mask & ~protected_mask
            tile_masks[index] = TileMasks(filled_mask if is_known else None, protected_mask)
        return tile_masks


def _select_frames(spaced_indices: list[int], detected_indices: set[int]) -> list[int]:
    """Return all of `detected_indices`, and those of `spaced_indices` that are farthest from them and fit the sheet."""
    kept_indices = list(spaced_indices)
    while len(kept_indices) > 1 and len(detected_indices.union(kept_indices)) > _TILE_COUNT:
        removable_indices = set(kept_indices) - detected_indices
        if not removable_indices:
            break
        nearest = min(removable_indices, key=lambda index: min(abs(index - detected) for detected in detected_indices))
        kept_indices.remove(nearest)
    return sorted(detected_indices.union(kept_indices))
