"""Selection and adjustment of the tags and chapters for an output."""

import re
from collections.abc import Iterable
from typing import Any

from vinpaint.media.decode.video_decoder import to_fraction
from vinpaint.media.encode.timing import TimeRange
from vinpaint.media.formats.payloads import is_plain_tag

# These describe the source file or its encoder, and the muxer writes its own.
_REGENERATED_KEYS = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|encoder_options|software|vendor_id|alpha_mode|timecode|"
    r"(duration|bps|number_of_frames|number_of_bytes|_statistics_\w+)(-\w+)?|"
    r"operational_pattern_ul|uid|\w+_(uid|umid)|company_name|product_\w+|toolkit_version_num|application_platform",
    re.IGNORECASE,
)
# Container-specific keys whose loss causes no notice.
_INSIGNIFICANT_KEYS = re.compile(r"handler_name|location-\w+|modification_date", re.IGNORECASE)
# The tags that MP4 and MOV store in standard boxes. Any other needs Apple's key list, which then holds them all.
STANDARD_MOV_TAGS = {"title", "artist", "album", "comment", "genre", "copyright", "date", "creation_time", "location"}


def select_output_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return the source `tags` that are copied to the output, with normalized keys."""
    # Other muxers do not recognize Matroska's upper-case keys.
    result = {
        key.lower() if key.isupper() else key: value
        for key, value in filter_plain_tags(tags).items()
        if not _REGENERATED_KEYS.fullmatch(key)
    }
    if "creation_time" in result:
        # The MOV demuxer joins the movie header's time and the key list's with ";", which no muxer can parse.
        result["creation_time"] = result["creation_time"].rpartition(";")[2]
    return result


def filter_plain_tags(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if is_plain_tag(key, value)}


def find_withheld_tags(tags: dict[str, str]) -> list[str]:
    """Return the keys that are not carried because their values could contain an image."""
    return [key for key, value in tags.items() if not is_plain_tag(key, value) and not _REGENERATED_KEYS.fullmatch(key)]


def list_significant_keys(tags: dict[str, str]) -> list[str]:
    """Return the keys of `tags` whose loss requires a notice."""
    return [key for key, value in tags.items() if not _INSIGNIFICANT_KEYS.fullmatch(key) and value not in ("", "und")]


def find_missing_keys(expected: dict[str, str], actual_keys: Iterable[str]) -> list[str]:
    """Return the significant keys of `expected` that are not in `actual_keys`, ignoring muxers' respelling."""
    normalized_keys = {key.lower().replace(" ", "_") for key in actual_keys}
    if "name" in normalized_keys:
        normalized_keys.add("title")
    return [key for key in list_significant_keys(expected) if key.lower().replace(" ", "_") not in normalized_keys]


def trim_chapters(chapters: Iterable[Any], time_range: TimeRange) -> list[Any]:
    """Clip PyAV `chapters` to `time_range`, shift them to its origin and keep only their plain tags."""
    result = []
    for chapter in chapters:
        time_base = to_fraction(chapter["time_base"])
        start = max(chapter["start"] * time_base, time_range.origin)
        end = chapter["end"] * time_base
        if time_range.end is not None:
            end = min(end, time_range.end)
        if start < end or (time_range.end is None and start == end):
            times = {
                "start": round((start - time_range.origin) / time_base),
                "end": round((end - time_range.origin) / time_base),
            }
            result.append(chapter | times | {"metadata": filter_plain_tags(chapter["metadata"])})
    return result
