"""The x264 and x265 settings that reproduce the profile, level, buffering and VUI of a source's SPS."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import NamedTuple

from vinpaint.media.encode.copying.bitstream import SourceStatistics, UncopyableStreamError
from vinpaint.media.encode.encoder_setup import EncoderSetup
from vinpaint.media.formats import h264, nal
from vinpaint.media.formats.nal import UnitKind
from vinpaint.media.formats.nal_syntax import NAL_SYNTAXES
from vinpaint.media.formats.sequence_parameters import SequenceParameters

_B_FRAME_COUNT = 3
_PYRAMID_REORDER_DEPTH = 2
# The picture buffer that each encoder needs, indexed by the reorder depth.
_X264_BUFFERED_FRAME_COUNTS = (1, 2, 4)
_X265_BUFFERED_FRAME_COUNTS = (3, 4, 5)
_X265_MIN_CODING_UNIT_SIZES = (8, 16, 32)
_MAX_KEY_INTERVAL = 250
# Among the constraint flags of HEVC's range extension profiles.
_HEVC_INTRA_CONSTRAINT_FLAG = 0x02


class EncoderMatch(NamedTuple):
    setup: EncoderSetup
    #: The encoder's own header, and the content of its SPS.
    header_units: list[bytes]
    sequence: SequenceParameters


def match_x264(
    setup: EncoderSetup, source: SequenceParameters, statistics: SourceStatistics, sps_id: int
) -> EncoderMatch:
    """Return an encoder that uses `sps_id` for its SPS and its PPS."""
    profile, _ = source.coded_format.profile
    reorder_depth = _select_reorder_depth(source, statistics, _X264_BUFFERED_FRAME_COUNTS)
    # x264 declares the lowest profile that has the tools in use, and a preset may disable them.
    parameters = {
        "sps-id": sps_id,
        "level": source.level,
        "cabac": int(profile != h264.BASELINE_PROFILE),
        "8x8dct": int(profile > h264.MAIN_PROFILE),
        "dpb-size": max(source.buffered_frame_count, 1),
        "b-pyramid": "normal" if reorder_depth == _PYRAMID_REORDER_DEPTH else "none",
    }
    if profile == h264.BASELINE_PROFILE:
        parameters["weightp"] = 0
        reorder_depth = 0
    match = _open_encoder(setup, source, statistics, parameters, reorder_depth, not source.buffered_frame_count)
    # A decoder may discard the frames that it has not yet displayed when the size of its buffer changes.
    if match.sequence.buffered_frame_count != source.buffered_frame_count:
        raise UncopyableStreamError(f"x264 cannot use a buffer of {source.buffered_frame_count} frames")
    return match


def match_x265(setup: EncoderSetup, source: SequenceParameters, statistics: SourceStatistics) -> EncoderMatch:
    """Return an encoder whose parameter sets may declare lower limits than `source`, which the caller raises."""
    coded_format = source.coded_format
    reorder_depth = _select_reorder_depth(source, statistics, _X265_BUFFERED_FRAME_COUNTS)
    # x265 pads the frame to a multiple of its smallest coding unit.
    frame_size = setup.frame_format.width, setup.frame_format.height
    unit_sizes = (
        size
        for size in _X265_MIN_CODING_UNIT_SIZES
        if tuple(side + -side % size for side in frame_size) == coded_format.size
    )
    if (unit_size := next(unit_sizes, None)) is None:
        raise UncopyableStreamError("x265 cannot pad the frame to {}x{}".format(*coded_format.size))
    parameters = {
        "ctu": coded_format.block_size,
        "min-cu-size": unit_size,
        "high-tier": int(source.is_high_tier),
        "open-gop": 0,
        "b-pyramid": int(reorder_depth == _PYRAMID_REORDER_DEPTH),
    }
    is_intra_only = bool(coded_format.profile[1] & _HEVC_INTRA_CONSTRAINT_FLAG)
    match = _open_encoder(setup, source, statistics, parameters, reorder_depth, is_intra_only)
    # Without reordering, no frame waits in the buffer when its size changes.
    if source.reorder_depth and match.sequence.buffered_frame_count > source.buffered_frame_count:
        raise UncopyableStreamError(f"x265 cannot use a buffer of {source.buffered_frame_count} frames")
    return match


def _select_reorder_depth(
    source: SequenceParameters, statistics: SourceStatistics, buffered_frame_counts: tuple[int, ...]
) -> int:
    """Return the largest reorder depth that fits both the source's and its picture buffer."""
    max_depth = statistics.decoding_delay if source.reorder_depth is None else source.reorder_depth
    frame_counts = enumerate(buffered_frame_counts[: max_depth + 1])
    return max((depth for depth, count in frame_counts if count <= source.buffered_frame_count), default=0)


def _open_encoder(
    setup: EncoderSetup,
    source: SequenceParameters,
    statistics: SourceStatistics,
    parameters: Mapping[str, object],
    reorder_depth: int,
    is_intra_only: bool,
) -> EncoderMatch:
    """Open an encoder with the library's own `parameters`, and validate its SPS against `source`."""
    encoding = setup.encoding
    # An interval of 1 selects an intra profile.
    key_interval = 1 if is_intra_only else min(max(statistics.key_interval, 2), _MAX_KEY_INTERVAL)
    parameters = dict(parameters) | {
        "ref": 1,
        "bframes": _B_FRAME_COUNT if reorder_depth else 0,
        "keyint": key_interval,
    }
    option_name = f"{encoding.encoder.removeprefix('lib')}-params"
    items = [encoding.options.get(option_name), *(f"{name}={value}" for name, value in parameters.items())]
    options = encoding.options | {option_name: ":".join(filter(None, items))}
    # A source that exceeds the rate of its own level would lose visible quality under that limit.
    if source.max_bit_rate and statistics.bit_rate <= source.max_bit_rate:
        options |= dict.fromkeys(("maxrate", "bufsize"), str(source.max_bit_rate))
    signal = source.coded_format.signal
    frame_format = replace(setup.frame_format, color_tags=signal.color_tags, sample_aspect=signal.sample_aspect)
    setup = replace(setup, encoding=replace(encoding, options=options), frame_format=frame_format)

    syntax = NAL_SYNTAXES[encoding.codec]
    header_units = nal.split_units(setup.open_encoder().extradata or b"", 0)
    (sequence,) = (syntax.parse_sps(unit) for unit in header_units if syntax.get_unit_kind(unit) is UnitKind.SPS)
    mismatches = [
        field.name.replace("_", " ")
        for field in fields(source.coded_format)
        if getattr(sequence.coded_format, field.name) != getattr(source.coded_format, field.name)
    ]
    if sequence.level > source.level or sequence.is_high_tier > source.is_high_tier:
        mismatches.append("level")
    if mismatches:
        raise UncopyableStreamError(f"{encoding.encoder} cannot match its {', '.join(mismatches)}")
    return EncoderMatch(setup, header_units, sequence)
