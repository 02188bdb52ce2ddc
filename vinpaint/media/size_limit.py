"""Limits on the frame size, which are checked against headers before a frame is decoded."""

from dataclasses import dataclass

from vinpaint.errors import InputError

MAX_SIDE = 16384
MAX_PIXELS = 16384 * 8192
"""Above 16K video (15360x8640) and 100-megapixel photographs."""
BASE_MEMORY_BYTES = 270 * 2**20
"""The resident memory of the interpreter and the libraries."""
CLIP_FRAME_COUNT = 32
"""The minimum number of decoded frames that a job's decoders and queues hold."""

_MIB = 2**20
# Frames up to this size are cheap to decode, so they are left to the pipeline's exact memory estimate.
_UNCHECKED_FRAME_BYTES = 16 * _MIB
# Decoders compare `max_pixels` with the frame size plus alignment and edge padding.
_DECODER_PADDING_PIXELS = 128 * MAX_SIDE


@dataclass(frozen=True)
class SizeLimit:
    """The fixed limits, and the requirement that `frame_count` decoded frames fit in `max_memory_bytes`."""

    max_memory_bytes: int | None = None
    frame_count: int = CLIP_FRAME_COUNT

    @property
    def max_frame_bytes(self) -> int | None:
        if self.max_memory_bytes is None:
            return None
        return max((self.max_memory_bytes - BASE_MEMORY_BYTES) // self.frame_count, _UNCHECKED_FRAME_BYTES)

    @property
    def decoder_max_pixels(self) -> int:
        """The value of FFmpeg's `max_pixels` option, which admits every size that `validate` accepts."""
        return min(self.max_frame_bytes or MAX_PIXELS, MAX_PIXELS) + _DECODER_PADDING_PIXELS

    def validate(self, name: object, width: int, height: int, bytes_per_pixel: float = 1) -> None:
        """Raise InputError if frames of the input `name` exceed a limit."""
        if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
            raise InputError(
                f"{name} is {width}x{height}; the limit is {MAX_SIDE:,} pixels a side and {MAX_PIXELS:,} pixels a frame"
            )
        self.validate_memory(f"{name} is {width}x{height}", int(width * height * bytes_per_pixel))

    def validate_memory(self, description: str, frame_bytes: int) -> None:
        """Raise InputError, with `description` as the cause, if frames of `frame_bytes` cannot fit in memory."""
        if self.max_memory_bytes is not None and frame_bytes > (self.max_frame_bytes or 0):
            required_bytes = BASE_MEMORY_BYTES + self.frame_count * frame_bytes
            raise InputError(
                f"--max-memory allows {self.max_memory_bytes // _MIB} MiB, but {description} "
                f"and needs more than {required_bytes // _MIB} MiB"
            )


DEFAULT_SIZE_LIMIT = SizeLimit()
