"""Copying of H.264 and HEVC.

Newly encoded frames use parameter sets with IDs that the source does not use. The stream's header declares those and
the source's, and no packet contains one, as ISO/IEC 14496-15 requires for `avc1` and `hvc1`. Packets and the header are
passed to the muxer in the format of Annex B, from which it builds its own records.
"""

import re
from collections.abc import Callable, Iterable

from vinpaint.media.color import UNSPECIFIED
from vinpaint.media.encode.copying.bitstream import MatchedEncoder, PacketKind, SourceStatistics, UncopyableStreamError
from vinpaint.media.encode.copying.encoder_matching import match_x264, match_x265
from vinpaint.media.encode.encoder_selection import Encoding
from vinpaint.media.encode.encoder_setup import EncoderSetup
from vinpaint.media.formats import h264, hevc, nal
from vinpaint.media.formats.nal import PARAMETER_SET_KINDS, SLICE_KINDS, SeiMessage, UnitKind
from vinpaint.media.formats.nal_syntax import (
    NAL_SYNTAXES,
    UNREGISTERED_DATA_TYPE,
    filter_sei_unit,
    is_allowed_message,
    parse_extradata,
)
from vinpaint.media.formats.sequence_parameters import CHROMA_FORMAT_444, SequenceParameters
from vinpaint.media.frame_format import FrameFormat

type _ParameterSetKey = tuple[UnitKind, int]

# SEI messages that change the displayed image and that the encoders cannot reproduce.
_DISPLAY_MESSAGE_NAMES = {19: "film grain", 23: "tone mapping", 47: "display orientation", 142: "colour remapping"}
# The encoder's banner would describe the whole stream. A buffering period and an active set refer to an SPS by its ID.
_OMITTED_ENCODER_MESSAGE_TYPES = (UNREGISTERED_DATA_TYPE, 0, 129)
_X264_BANNER = re.compile(rb"x264 - core (\d+)")
# FFmpeg reproduces the bugs of earlier x264 builds for the whole stream, if it finds the banner of one.
_MIN_X264_BUILD = 44
_MIN_X264_BUILD_FOR_444 = 151
_H264_SPS_ID_COUNT = 32
_HEVC_SPS_ID_COUNT = 16


class NalBitstream:
    """Implements `Bitstream`. With `repeats_header`, every key frame also contains the stream's header."""

    def __init__(self, encoding: Encoding, extradata: bytes | None, *, repeats_header: bool) -> None:
        self._encodes_dolby_vision = "dolbyvision" in encoding.options
        self._syntax = NAL_SYNTAXES[encoding.codec]
        self._repeats_header = repeats_header
        self._length_size, header_units = parse_extradata(self._syntax, extradata)
        #: The latest definition of each parameter set, and the definition with which a slice first used it.
        self._defined_sets: dict[_ParameterSetKey, bytes] = {}
        self._declared_sets: dict[_ParameterSetKey, bytes] = {}
        self._sequences_by_pps_id: dict[int, SequenceParameters] = {}
        self._first_sequence: SequenceParameters | None = None
        self._x264_builds: set[int] = set()
        self._packet_count = 0
        self._idr_ids_by_packet: dict[int, int] = {}
        self._header_units: list[bytes] = []
        self._new_pps_id = 0
        self._new_sequence: SequenceParameters
        self._inspect_units(header_units)

    def classify_packet(self, data: bytes) -> PacketKind:
        self._packet_count += 1
        syntax = self._syntax
        units = nal.split_units(data, self._length_size)
        self._inspect_units(units)
        kinds = list(map(syntax.get_unit_kind, units))
        slices = [unit for unit, kind in zip(units, kinds, strict=True) if kind in SLICE_KINDS]
        # A second picture in a packet is a field or a hidden frame.
        picture_count = sum(map(syntax.is_first_slice, slices))
        if UnitKind.UNSUPPORTED in kinds or picture_count != 1 or any(map(nal.has_start_code, units)):
            return PacketKind.UNCOPYABLE
        sequence, *_ = [self._activate_pps(syntax.read_pps_reference(unit).value) for unit in slices]
        if UnitKind.SLICE in kinds:
            return PacketKind.DEPENDENT
        if syntax is h264:
            self._idr_ids_by_packet[self._packet_count - 1] = h264.read_idr_id(slices[0], sequence).value
        return PacketKind.ENTRY_POINT

    def _inspect_units(self, units: list[bytes]) -> None:
        """Record the parameter sets of `units`. That comes first, as a malformed SEI message raises ValueError."""
        syntax = self._syntax
        for unit in filter(self._is_parameter_set, units):
            key = syntax.get_unit_kind(unit), syntax.read_parameter_set_id(unit)
            if self._defined_sets.get(key) != (definition := unit.rstrip(b"\0")):
                self._defined_sets[key] = definition
                self._sequences_by_pps_id.clear()
        for unit in units:
            kind = syntax.get_unit_kind(unit)
            if kind is UnitKind.DOLBY_VISION and not self._encodes_dolby_vision:
                raise UncopyableStreamError("its Dolby Vision profile cannot be encoded")
            messages = nal.iter_sei_messages(unit, syntax.HEADER_SIZE) if kind is UnitKind.SEI else ()
            for payload_type, payload in messages:
                if payload_type in _DISPLAY_MESSAGE_NAMES:
                    raise UncopyableStreamError(f"it has {_DISPLAY_MESSAGE_NAMES[payload_type]} metadata")
                if payload_type == UNREGISTERED_DATA_TYPE and (banner := _X264_BANNER.search(payload)):
                    self._x264_builds.add(int(banner[1]))

    def _activate_pps(self, pps_id: int) -> SequenceParameters:
        """Declare the parameter sets that a slice uses. Raise ValueError if they conflict with declared ones."""
        if sequence := self._sequences_by_pps_id.get(pps_id):
            return sequence
        pps_key = UnitKind.PPS, pps_id
        sps_key = UnitKind.SPS, self._syntax.read_sps_reference(self._get_defined_set(pps_key))
        vps_keys = [key for key in self._defined_sets if key[0] is UnitKind.VPS]
        used_sets = {key: self._get_defined_set(key) for key in (*vps_keys, sps_key, pps_key)}
        if any(self._declared_sets.get(key, unit) != unit for key, unit in used_sets.items()):
            raise ValueError(f"the parameter sets of PPS {pps_id} are redefined")
        sequence = self._syntax.parse_sps(used_sets[sps_key])
        first = self._first_sequence = self._first_sequence or sequence
        if (sequence.coded_format, sequence.level) != (first.coded_format, first.level):
            raise ValueError(f"SPS {sps_key[1]} changes the format")
        self._declared_sets |= used_sets
        self._sequences_by_pps_id[pps_id] = sequence
        return sequence

    def _get_defined_set(self, key: _ParameterSetKey) -> bytes:
        if key not in self._defined_sets:
            raise ValueError(f"{key[0].name} {key[1]} is not defined")
        return self._defined_sets[key]

    def match_encoder(self, setup: EncoderSetup, statistics: SourceStatistics) -> MatchedEncoder:
        source = self._first_sequence
        assert source is not None
        self._validate_source(source, setup.frame_format)
        if self._syntax is h264:
            sps_id = self._find_unused_id(range(_H264_SPS_ID_COUNT), UnitKind.SPS, UnitKind.PPS)
            match = match_x264(setup, source, statistics, sps_id)
            new_units = match.header_units
        else:
            ids = hevc.ParameterSetIds(
                self._find_unused_id(range(_HEVC_SPS_ID_COUNT), UnitKind.VPS),
                self._find_unused_id(range(_HEVC_SPS_ID_COUNT), UnitKind.SPS),
                self._find_unused_id(nal.list_aligned_values(0), UnitKind.PPS),  # x265 writes 0 in each slice.
            )
            self._new_pps_id = ids.pps
            match = match_x265(setup, source, statistics)
            new_units = [
                hevc.rewrite_parameter_set(unit, ids, source) if self._is_parameter_set(unit) else unit
                for unit in match.header_units
            ]
        self._new_sequence = match.sequence
        self._header_units = self._create_header(new_units)
        return MatchedEncoder(match.setup, match.sequence.reorder_depth or 0, nal.join_units(self._header_units))

    def _validate_source(self, source: SequenceParameters, frame_format: FrameFormat) -> None:
        is_444 = source.coded_format.chroma_format == CHROMA_FORMAT_444
        min_build = _MIN_X264_BUILD_FOR_444 if is_444 else _MIN_X264_BUILD
        if any(build < min_build for build in self._x264_builds):
            raise UncopyableStreamError(f"it needs the decoder's workarounds for x264 build {min(self._x264_builds)}")
        transfer = source.coded_format.signal.color_tags.transfer
        if transfer not in (frame_format.color_tags.transfer, UNSPECIFIED):
            raise UncopyableStreamError("an SEI message overrides its transfer curve")

    def _find_unused_id(self, candidates: Iterable[int], *kinds: UnitKind) -> int:
        for candidate in candidates:
            if not any((kind, candidate) in self._declared_sets for kind in kinds):
                return candidate
        raise UncopyableStreamError(f"it leaves no {kinds[0].name} ID unused")

    def _is_parameter_set(self, unit: bytes) -> bool:
        return self._syntax.get_unit_kind(unit) in PARAMETER_SET_KINDS

    def _create_header(self, new_units: list[bytes]) -> list[bytes]:
        """Return all parameter sets by kind and ascending ID, followed by the encoder's static SEI messages."""
        syntax = self._syntax
        sets = self._declared_sets | {
            (syntax.get_unit_kind(unit), syntax.read_parameter_set_id(unit)): unit
            for unit in filter(self._is_parameter_set, new_units)
        }
        if syntax is h264:
            # `avcC` may declare only the constraints that every SPS meets, and the muxer reads them from the first.
            sps_keys = [key for key in sets if key[0] is UnitKind.SPS]
            sets |= zip(sps_keys, h264.intersect_constraints([sets[key] for key in sps_keys]), strict=True)
        keys = sorted(sets, key=lambda key: (PARAMETER_SET_KINDS.index(key[0]), key[1]))
        return [sets[key] for key in keys] + self._filter_units(new_units, _is_kept_encoder_message)

    def convert_copied_packet(self, data: bytes, is_keyframe: bool) -> bytes:
        units = self._filter_units(nal.split_units(data, self._length_size), is_allowed_message)
        return self._join_packet(units, is_keyframe)

    def convert_encoded_packet(self, data: bytes, is_keyframe: bool, adjacent_packet_indices: list[int]) -> bytes:
        units = self._filter_units(nal.split_units(data, 0), _is_kept_encoder_message)
        return self._join_packet([self._edit_slice(unit, adjacent_packet_indices) for unit in units], is_keyframe)

    def _edit_slice(self, unit: bytes, adjacent_packet_indices: list[int]) -> bytes:
        kind = self._syntax.get_unit_kind(unit)
        if self._syntax is hevc and kind in SLICE_KINDS:
            return nal.edit_slice_header(unit, hevc.read_pps_reference(unit), self._new_pps_id)
        if kind is UnitKind.IDR_SLICE:
            # Consecutive IDR frames must differ in idr_pic_id. x264 alternates between 0 and 1.
            field = h264.read_idr_id(unit, self._new_sequence)
            adjacent_ids = map(self._idr_ids_by_packet.get, adjacent_packet_indices)
            return nal.edit_slice_header(unit, field, min({*nal.list_aligned_values(field.value)} - {*adjacent_ids}))
        return unit

    def _filter_units(self, units: Iterable[bytes], is_kept_message: Callable[[SeiMessage], bool]) -> list[bytes]:
        """Remove the parameter sets, the filler data, and the SEI messages that fail `is_kept_message`."""
        kept_units = []
        for unit in units:
            kind = self._syntax.get_unit_kind(unit)
            if kind is UnitKind.SEI:
                kept_units += filter_sei_unit(self._syntax, unit, is_kept_message)
            elif kind not in (*PARAMETER_SET_KINDS, UnitKind.FILLER):
                kept_units.append(unit)
        return kept_units

    def _join_packet(self, units: list[bytes], is_keyframe: bool) -> bytes:
        if is_keyframe and self._repeats_header:
            position = int(self._syntax.get_unit_kind(units[0]) is UnitKind.DELIMITER)
            units[position:position] = self._header_units
        return nal.join_units(units)


def _is_kept_encoder_message(message: SeiMessage) -> bool:
    return message.payload_type not in _OMITTED_ENCODER_MESSAGE_TYPES
