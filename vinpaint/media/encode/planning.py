"""Selection of the output plan for a target path."""

from itertools import repeat
from pathlib import Path

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.encode.containers import CONTAINERS
from vinpaint.media.encode.image_encoder import IMAGE_CODECS
from vinpaint.media.encode.image_metadata import find_metadata_notices
from vinpaint.media.encode.image_plan import ImagePlan
from vinpaint.media.encode.output_plan import EncoderOptions, OutputPlan
from vinpaint.media.encode.video_plan import VideoPlan


def plan_output(
    clip: Clip, target: Path, is_directory: bool, options: EncoderOptions, frame_range: range | None = None
) -> OutputPlan:
    """Validate that `frame_range` of `clip` (default: all) can be written to `target`, without accessing `target`."""
    frames = range(clip.frame_count) if frame_range is None else frame_range
    if not frames or frames.step != 1 or frames.start < 0 or frames.stop > clip.frame_count:
        raise InputError(f"frames {frames.start} to {frames.stop - 1} are not part of a {clip.frame_count}-frame clip")
    if options.lossless and options.crf is not None:
        raise InputError("lossless and crf contradict each other; give only one")
    suffix = target.suffix.lower()
    plan: OutputPlan
    if is_directory or suffix in IMAGE_CODECS:
        plan = ImagePlan(clip, target, is_directory, options, frames)
    elif suffix in CONTAINERS:
        plan = VideoPlan(clip, target, CONTAINERS[suffix], options, frames)
        plan.notices += find_metadata_notices(clip.image_files[frames.start : frames.stop], repeat("video"))
    else:
        raise InputError(
            f"cannot tell what to write from the name {target}: end it in {', '.join(CONTAINERS)}, "
            "in / for a directory of images, or in .png for a single frame"
        )
    if any(clip.orientation.crop) and (isinstance(plan, ImagePlan) or not CONTAINERS[suffix].stores_orientation):
        visible = clip.orientation.crop.get_rect(clip.width, clip.height)
        plan.notices.append(
            f"frames are cropped from {clip.width}x{clip.height} to the {visible.width}x{visible.height} "
            "that a player shows, as the output cannot store a cropping"
        )
    plan.notices[:0] = clip.notices
    return plan
