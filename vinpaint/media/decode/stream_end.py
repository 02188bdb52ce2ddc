"""Detection of an incomplete last packet in streams that declare no length, such as captures and piped output."""

import os
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO, NamedTuple
from uuid import UUID

import av

from vinpaint.media.decode.video_decoder import find_main_video, get_codec_name, iter_packets
from vinpaint.media.ffmpeg_io import open_input
from vinpaint.media.pixel_formats import get_component_views
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT, SizeLimit


def _ends_inside_slice(path: Path, size_limit: SizeLimit) -> bool:
    """Return whether the last H.264 or HEVC GOP decodes differently with appended bytes.

    A complete slice ends by its own syntax, so the decoder never uses what follows it.
    """
    with open_input(path, size_limit) as container:
        stream = find_main_video(container, path)
        codec = get_codec_name(stream)
        if codec not in ("h264", "hevc"):
            return False
        extradata = stream.cctx.extradata
        gop_packets: deque[av.Packet] = deque(maxlen=_MAX_GOP_PACKETS)
        for packet in iter_packets(container, [stream]):
            if packet.is_keyframe:
                gop_packets.clear()
            gop_packets.append(packet)
    if not gop_packets or not gop_packets[0].is_keyframe:
        return False

    def compute_checksums(suffix: bytes) -> list[int]:
        decoder = av.Codec(codec).create("video")
        decoder.extradata = extradata
        decoder.thread_count = 1
        decoder.options["max_pixels"] = str(size_limit.decoder_max_pixels)
        *earlier_packets, last_packet = gop_packets
        extended_packet: av.Packet = av.Packet(last_packet.size + len(suffix))
        extended_packet.update(bytes(last_packet) + suffix)
        checksums = []
        for packet in (*earlier_packets, extended_packet, None):
            try:
                checksums += [zlib.crc32(get_component_views(frame)[0].tobytes()) for frame in decoder.decode(packet)]
            except av.FFmpegError:
                checksums.append(-1)
        return checksums

    return compute_checksums(b"") != compute_checksums(_PROBE_SUFFIX)


ASF_HEADER_GUID = UUID("75b22630-668e-11cf-a6d9-00aa0062ce6c").bytes_le
INCOMPLETE_PACKET_NOTICE = "the source ends inside a packet, so it is probably truncated"

_TAIL_BYTES = 2**20
_ASF_FILE_PROPERTIES_GUID = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_ASF_INDEX_GUIDS = (
    UUID("33000890-e5b1-11cf-89f4-00a0c90349cb").bytes_le,
    UUID("d6e229d3-35da-11d1-9034-00a0c90349be").bytes_le,
)
_ASF_BROADCAST_FLAG = 1
_ASF_DATA_HEADER_BYTES = 50
_FLV_TAG_TYPES = (8, 9, 18)
_START_CODE = b"\0\0\1"
_PACK_HEADER_ID = 0xBA
_TRANSPORT_PACKET_BYTES = 188
_TRANSPORT_SYNC_BYTE = 0x47
# The distance between sync bytes, and from the last one to the end of a complete file.
_TRANSPORT_LAYOUTS = ((188, 188), (192, 188), (204, 204))
_TRANSPORT_CHECKED_PACKETS = 4
_DV_FRAME_BYTES = (120_000, 144_000)
_NUT_INDEX_START_CODE = bytes.fromhex("4e58dd672f23e64e")
_OBU_HAS_SIZE = 2
_OBU_HAS_EXTENSION = 4
# The last GOP is checked only if it has at most this many packets.
_MAX_GOP_PACKETS = 600
# Arbitrary bytes, without a start code, that are appended to the last slice.
_PROBE_SUFFIX = b"\x5a\xc3" * 64


class TransportEnd(Enum):
    COMPLETE = auto()
    INCOMPLETE = auto()
    UNKNOWN = auto()
    """Only the video bitstream shows whether it is complete."""


class AsfLayout(NamedTuple):
    first_packet: int
    packet_bytes: int
    data_end: int | None
    """None in a broadcast, whose header has no valid lengths."""


def find_end_notices(path: Path, demuxer: str, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT) -> list[str]:
    """Return a notice if the file, which FFmpeg reads with `demuxer`, does not end as a complete one does."""
    if demuxer in ("mpegts", "h264", "hevc"):
        with path.open("rb") as file:
            end = _find_transport_end(file, path.stat().st_size) if demuxer == "mpegts" else TransportEnd.UNKNOWN
        is_truncated = end is TransportEnd.INCOMPLETE or (
            end is TransportEnd.UNKNOWN and _ends_inside_slice(path, size_limit)
        )
        return [INCOMPLETE_PACKET_NOTICE] if is_truncated else []
    if demuxer not in _END_CHECKS:
        return []
    is_incomplete, notice = _END_CHECKS[demuxer]
    with path.open("rb") as file:
        try:
            return [notice] if is_incomplete(file, path.stat().st_size) else []
        except struct.error:
            return [INCOMPLETE_PACKET_NOTICE]


def read_at(file: BinaryIO, position: int, count: int) -> bytes:
    """Read up to `count` bytes. A position from a damaged header can lie beyond what `seek` accepts."""
    file.seek(min(position, os.fstat(file.fileno()).st_size))
    return file.read(count)


def _read_tail(file: BinaryIO, file_size: int) -> bytes:
    return read_at(file, max(file_size - _TAIL_BYTES, 0), _TAIL_BYTES)


def read_asf_layout(file: BinaryIO) -> AsfLayout:
    (header_bytes,) = struct.unpack("<Q", read_at(file, 16, 8))
    (data_bytes,) = struct.unpack("<Q", read_at(file, header_bytes + 16, 8))
    flags = 0
    packet_bytes = 0
    position = 30
    while position < header_bytes:
        guid, length = struct.unpack("<16sQ", read_at(file, position, 24))
        if guid == _ASF_FILE_PROPERTIES_GUID:
            flags, packet_bytes = struct.unpack("<64xI4xI", file.read(76))
            break
        position += max(length, 24)
    is_live = flags & _ASF_BROADCAST_FLAG or data_bytes <= _ASF_DATA_HEADER_BYTES
    return AsfLayout(
        header_bytes + _ASF_DATA_HEADER_BYTES, packet_bytes, None if is_live else header_bytes + data_bytes
    )


def _is_asf_incomplete(file: BinaryIO, file_size: int) -> bool:
    layout = read_asf_layout(file)
    tail = _read_tail(file, file_size)
    # The packets can be followed by an index, and by the 12-byte "$E" chunk that ends a streamed file.
    if layout.data_end or tail[-12:-10] == b"$E" or any(guid in tail for guid in _ASF_INDEX_GUIDS):
        return False
    return layout.packet_bytes > 0 and (file_size - layout.first_packet) % layout.packet_bytes > 0


def find_flv_end(file: BinaryIO) -> int:
    """Return the end of the last tag's payload. Each tag is preceded by the 4-byte length of the previous one."""
    end = int.from_bytes(read_at(file, 5, 4))
    while (header := read_at(file, end + 4, 4)) and header[0] & 0x1F in _FLV_TAG_TYPES:
        end += 4 + 11 + int.from_bytes(header[1:])
    return end


def skip_gif_blocks(file: BinaryIO) -> bytes:
    """Seek past all blocks and return the byte after them. The position exceeds the file's size if one is truncated."""

    def skip_descriptor(descriptor_bytes: int, flags_offset: int) -> None:
        flags = file.read(descriptor_bytes).ljust(descriptor_bytes, b"\0")[flags_offset]
        file.seek(6 << (flags & 7) if flags & 0x80 else 0, os.SEEK_CUR)

    skip_descriptor(13, 10)
    while (introducer := file.read(1)) in (b"!", b","):
        if introducer == b",":
            skip_descriptor(9, 8)
        file.seek(1, os.SEEK_CUR)
        while (length := file.read(1)) != b"\0":
            file.seek(length[0] if length else 1, os.SEEK_CUR)
            if not length:
                return b""
    return introducer


def _is_program_stream_incomplete(file: BinaryIO, file_size: int) -> bool:
    tail = _read_tail(file, file_size)
    end = tail.rfind(_START_CODE + bytes([_PACK_HEADER_ID]))
    while 0 <= end < len(tail) and tail.startswith(_START_CODE, end):
        (stream_id,) = struct.unpack_from("B", tail, end + 3)
        if stream_id < _PACK_HEADER_ID:  # The program end code.
            return False
        if stream_id > _PACK_HEADER_ID:
            end += 6 + struct.unpack_from(">H", tail, end + 4)[0]
        elif struct.unpack_from("B", tail, end + 4)[0] & 0x40:  # MPEG-2, whose pack header ends with stuffing.
            end += 14 + (struct.unpack_from("B", tail, end + 13)[0] & 7)
        else:
            end += 12
    return end > len(tail)


def _find_transport_end(file: BinaryIO, file_size: int) -> TransportEnd:
    tail = _read_tail(file, file_size)
    if not any(tail[-_TRANSPORT_PACKET_BYTES:]):  # Recorders that preallocate their files leave zeros.
        return TransportEnd.UNKNOWN
    for stride, last_bytes in _TRANSPORT_LAYOUTS:
        if set(tail[-last_bytes::-stride][:_TRANSPORT_CHECKED_PACKETS]) == {_TRANSPORT_SYNC_BYTE}:
            starts = range((len(tail) - last_bytes) % stride, len(tail), stride)
            return _find_pes_end(tail[start : start + _TRANSPORT_PACKET_BYTES] for start in starts)
    return TransportEnd.INCOMPLETE


def _find_pes_end(packets: Iterable[bytes]) -> TransportEnd:
    """Compare each stream's last PES packet with its length, which can be 0 (unbounded) for video."""
    missing_bytes: dict[int, int] = {}
    is_stuffed: dict[int, bool] = {}
    for packet in packets:
        pid = int.from_bytes(packet[1:3]) & 0x1FFF
        has_adaptation_field = bool(packet[3] & 0x20)
        payload = packet[5 + packet[4] if has_adaptation_field else 4 :] if packet[3] & 0x10 else b""
        if packet[1] & 0x40 and payload.startswith(_START_CODE):
            if length := int.from_bytes(payload[4:6]):
                missing_bytes[pid] = 6 + length
            else:
                missing_bytes.pop(pid, None)
                is_stuffed[pid] = False
        if pid in missing_bytes:
            missing_bytes[pid] -= len(payload)
        elif pid in is_stuffed and payload:
            is_stuffed[pid] = has_adaptation_field and _has_stuffing(packet)
    if any(count > 0 for count in missing_bytes.values()):
        return TransportEnd.INCOMPLETE
    return TransportEnd.COMPLETE if all(is_stuffed.values()) else TransportEnd.UNKNOWN


def _has_stuffing(packet: bytes) -> bool:
    """Return whether the adaptation field pads the packet, as it does in the last one of a PES packet."""
    length = packet[4]
    return length == 0 or packet[5] == 0 or packet[4 + length : 5 + length] == b"\xff"


def _is_jpeg_stream_incomplete(file: BinaryIO, file_size: int) -> bool:
    tail = _read_tail(file, file_size)
    return tail.rfind(b"\xff\xd9") <= tail.rfind(b"\xff\xd8\xff")


def _is_obu_stream_incomplete(file: BinaryIO, file_size: int) -> bool:
    end = 0
    while (header := read_at(file, end, 10)) and header[0] & _OBU_HAS_SIZE:
        header_bytes = 2 if header[0] & _OBU_HAS_EXTENSION else 1
        end += header_bytes
        for index, byte in enumerate(header[header_bytes:].ljust(8, b"\xff")):  # The payload's size in LEB128.
            end += 1 + ((byte & 0x7F) << 7 * index)
            if byte < 0x80:
                break
    return end > file_size


def _is_nut_index_missing(file: BinaryIO, file_size: int) -> bool:
    (index_bytes,) = struct.unpack(">Q", read_at(file, max(file_size - 12, 0), 8))
    return read_at(file, max(file_size - index_bytes, 0), 8) != _NUT_INDEX_START_CODE


_END_CHECKS: dict[str, tuple[Callable[[BinaryIO, int], bool], str]] = {
    "asf": (_is_asf_incomplete, INCOMPLETE_PACKET_NOTICE),
    "flv": (lambda file, file_size: find_flv_end(file) > file_size, INCOMPLETE_PACKET_NOTICE),
    "mpeg": (_is_program_stream_incomplete, INCOMPLETE_PACKET_NOTICE),
    "dv": (
        lambda _, file_size: all(file_size % frame_bytes for frame_bytes in _DV_FRAME_BYTES),
        INCOMPLETE_PACKET_NOTICE,
    ),
    "obu": (_is_obu_stream_incomplete, INCOMPLETE_PACKET_NOTICE),
    **dict.fromkeys(("mjpeg", "mpjpeg", "jpeg_pipe"), (_is_jpeg_stream_incomplete, INCOMPLETE_PACKET_NOTICE)),
    "nut": (_is_nut_index_missing, "the source has no final index, so it may be truncated inside a packet"),
    "gif": (lambda file, _: not skip_gif_blocks(file), "the source has no GIF trailer, so it may be truncated"),
}
