"""Cache on disk the analysis of a clip that several detectors need, so that it is computed once per job."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from vinpaint.bitmaps import dilate, downscale_bitmap
from vinpaint.detection.background import (
    MAX_ANALYSIS_PIXELS,
    FrameWithBackground,
    SampleModel,
    attach_backgrounds,
    build_sample_models,
    compute_sample_step,
)
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip, Frame
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.utils.disk_cache import DiskCache
from vinpaint.utils.geometry import Rect

_OBJECT_MARGIN_PX = 2
_MAX_IMAGE_CACHE_BYTES = 2**30
"""About 2700 frames. Later frames are decoded for each use."""
_MAX_MODEL_CACHE_BYTES = 2**31
"""About 2300 models, or 20 minutes of one shot. The models of later shots are built for each use."""


class SharedAnalysis:
    """The downscaled frames, background models and moving-object masks of `clip`, each of `size` (width, height)."""

    def __init__(self, clip: Clip, work_dir: Path) -> None:
        self.clip = clip
        self._work_dir = work_dir
        self._reader = SdrReader(clip, MAX_ANALYSIS_PIXELS)
        self._images = DiskCache[np.ndarray](work_dir / "analysis-images", _MAX_IMAGE_CACHE_BYTES)
        self._models = DiskCache[SampleModel](work_dir / "analysis-models", _MAX_MODEL_CACHE_BYTES)
        self._object_masks: MaskStore | None = None
        self.size = self._reader.size
        self.moving_masks = MaskStore(work_dir / "moving", Rect(0, 0, *self.size), clip.frame_count)
        self.segmented_shots: set[range] = set()
        """The shots for which `moving_masks` is complete."""

    def exclude_objects(self, object_masks: MaskStore) -> SharedAnalysis:
        """Return an analysis of the same images whose models omit `object_masks`, which may have any resolution."""
        analysis = SharedAnalysis(self.clip, Path(mkdtemp(dir=self._work_dir)))
        analysis._images = self._images
        analysis._object_masks = object_masks
        return analysis

    def convert_frame(self, frame: Frame) -> np.ndarray:
        """Return `frame` as an image of `size`."""
        return self._reader.convert_frame(frame)

    def read_mask(self, masks: MaskStore, index: int) -> np.ndarray:
        """Return the mask of frame `index` in `masks`, downscaled to `size`."""
        return downscale_bitmap(masks.read_mask(index), self.size)

    def iter_frames(self, shot: range) -> Iterator[FrameWithBackground]:
        """Yield each frame of `shot` with its camera motion and its background models."""
        with closing(self._iter_models(shot)) as models, closing(self.iter_images(shot)) as images:
            yield from attach_backgrounds(images, models)

    def iter_images(self, frames: range) -> Generator[np.ndarray]:
        """Yield the images of `frames`: from the cache up to the first that it lacks, and then from a decoder."""
        while frames and frames.start in self._images:
            yield self._images.read_value(frames.start)
            frames = frames[1:]
        with closing(self._reader.iter_images(frames)) as images:
            for index, image in zip(frames, images, strict=True):
                if index not in self._images:
                    self._images.write_value(index, image)
                yield image

    def _iter_models(self, shot: range) -> Generator[SampleModel]:
        """Yield the models of `shot`. Each depends on the samples around it, so a missing one rebuilds them all."""
        sample_step = compute_sample_step(len(shot), self.clip.frame_rate)
        keys = [(shot, index) for index in shot[::sample_step]]
        if all(key in self._models for key in keys):
            yield from map(self._models.read_value, keys)
            return
        masks = None
        if store := self._object_masks:
            masks = (dilate(self.read_mask(store, index), _OBJECT_MARGIN_PX) for index in shot)
        with closing(self.iter_images(shot)) as images:
            for key, model in zip(keys, build_sample_models(images, sample_step, masks), strict=True):
                if key not in self._models:
                    self._models.write_value(key, model)
                yield model
