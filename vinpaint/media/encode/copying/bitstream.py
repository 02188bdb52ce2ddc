"""The interface between packet copying and the syntax of one codec."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from vinpaint.media.encode.encoder_setup import EncoderSetup


class UncopyableStreamError(Exception):
    """No packet of the source can be mixed with newly encoded ones. The message gives the reason."""


class PacketKind(Enum):
    #: Neither this packet nor a later one depends on an earlier packet.
    ENTRY_POINT = auto()
    DEPENDENT = auto()
    UNCOPYABLE = auto()


class SourceStatistics(NamedTuple):
    #: The largest number of positions by which a frame is decoded later than it is displayed.
    decoding_delay: int
    #: The largest distance between key frames, in frames.
    key_interval: int
    #: The bits per second of the packets that are replaced.
    bit_rate: float


class MatchedEncoder(NamedTuple):
    """An encoder whose packets can be mixed with the source's."""

    setup: EncoderSetup
    #: An upper limit of `SourceStatistics.decoding_delay` for its packets.
    decoding_delay: int = 0
    #: The header of the mixed stream, or None if it is that of the encoder.
    extradata: bytes | None = None


class Bitstream(Protocol):
    """One source stream. All its packets are classified in order, then an encoder is matched, then packets convert."""

    def classify_packet(self, data: bytes) -> PacketKind:
        """Raise ValueError if the packet is malformed, which also makes it uncopyable."""

    def match_encoder(self, setup: EncoderSetup, statistics: SourceStatistics) -> MatchedEncoder: ...

    def convert_copied_packet(self, data: bytes, is_keyframe: bool) -> bytes: ...

    def convert_encoded_packet(self, data: bytes, is_keyframe: bool, adjacent_packet_indices: list[int]) -> bytes:
        """`adjacent_packet_indices` are the source packets that are copied before and after this encoder's packets."""
