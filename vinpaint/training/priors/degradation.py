"""Sensor noise, sharpening, low resolution and an approximation of video compression."""

import cv2
import numpy as np

from vinpaint.training.priors.sampler import Sampler

_MACROBLOCK_PX = 16


def degrade_frames(sampler: Sampler, frames: list[np.ndarray], downscale: float) -> list[np.ndarray]:
    """Return uint8 RGB `frames` as if stored in a lossy video `downscale` times smaller, and scaled back."""
    height, width = frames[0].shape[:2]
    if downscale > 1:
        size = round(width / downscale), round(height / downscale)
        frames = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames]
    if sampler.draw_bool(0.1):
        frames = sharpen_frames(sampler, frames)
    if sampler.draw_bool(0.25):
        sigma = sampler.draw_log_uniform(1, 8)
        frames = [_add_noise(sampler, frame, sigma) for frame in frames]
    if sampler.draw_bool(0.85):
        frames = _compress_frames(sampler, frames)
    if downscale > 1:
        interpolation = sampler.draw_item((cv2.INTER_LINEAR, cv2.INTER_CUBIC))
        return [cv2.resize(frame, (width, height), interpolation=interpolation) for frame in frames]
    if sampler.draw_bool(0.45):
        sigma = sampler.draw_float(0.3, 1.0)
        return [cv2.GaussianBlur(frame, (0, 0), sigma) for frame in frames]
    return frames


def sharpen_frames(sampler: Sampler, frames: list[np.ndarray]) -> list[np.ndarray]:
    """Apply an unsharp mask of one random strength to all uint8 `frames`."""
    amount = sampler.draw_float(0.3, 1.5)
    return [cv2.addWeighted(frame, 1 + amount, cv2.blur(frame, (3, 3)), -amount, 0) for frame in frames]


def _add_noise(sampler: Sampler, frame: np.ndarray, sigma: float) -> np.ndarray:
    noise = sigma * sampler.rng.standard_normal(frame.shape[:2], np.float32)
    return cv2.add(frame, cv2.merge([noise] * 3), dtype=cv2.CV_8U)


def _compress_frames(sampler: Sampler, frames: list[np.ndarray]) -> list[np.ndarray]:
    """Code each frame as JPEG or WebP (a VP8 key frame), and maybe skip macroblocks that hardly change."""
    extension, parameter = sampler.draw_weighted(
        {(".jpg", cv2.IMWRITE_JPEG_QUALITY): 0.88, (".webp", cv2.IMWRITE_WEBP_QUALITY): 0.12}
    )
    base_quality = sampler.draw_int(28, 92)
    skip_threshold = sampler.draw_item((0, sampler.draw_float(0.5, 4)))
    decoded: list[np.ndarray] = []
    for frame in frames:
        quality = base_quality + sampler.draw_item((0, sampler.draw_int(-6, 6)))
        _, encoded = cv2.imencode(extension, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [parameter, quality])
        result = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
        assert result is not None
        if decoded and skip_threshold:
            cv2.copyTo(decoded[-1], _find_skipped_pixels(frames[len(decoded) - 1], frame, skip_threshold), result)
        decoded.append(result)
    return decoded


def _find_skipped_pixels(previous: np.ndarray, current: np.ndarray, threshold: float) -> np.ndarray:
    """Return a uint8 mask of the macroblocks whose mean absolute change is below `threshold`."""
    height, width = current.shape[:2]
    change = cv2.cvtColor(cv2.absdiff(previous, current), cv2.COLOR_RGB2GRAY)
    grid_size = max(width // _MACROBLOCK_PX, 1), max(height // _MACROBLOCK_PX, 1)
    is_skipped = cv2.resize(change, grid_size, interpolation=cv2.INTER_AREA) < threshold
    return cv2.resize(is_skipped.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
