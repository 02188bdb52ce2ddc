"""Seeded property tests of the H.264 and HEVC parsers."""

import random
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import av
import pytest
from av.codec.context import Flags

from vinpaint.media.color import FULL, LIMITED, ColorTags
from vinpaint.media.formats import h264, hevc, nal
from vinpaint.media.formats.nal import BitReader, SeiMessage, UnitKind
from vinpaint.media.formats.nal_syntax import NAL_SYNTAXES, is_allowed_message, parse_extradata
from vinpaint.media.formats.sequence_parameters import VideoSignal

PIXEL_FORMATS = {"yuv420p": (1, 8), "yuv422p10le": (2, 10), "yuv444p": (3, 8)}


def create_payload(rng: random.Random, max_size: int = 60) -> bytes:
    """Return bytes in which start codes and escape sequences are frequent."""
    return bytes(rng.choices([0, 0, 0, 1, 2, 3, 0x80, 255], k=rng.randrange(max_size)))


def pack_bits(bits: str) -> bytes:
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def encode_random_header(rng: random.Random, codec: str) -> tuple[dict[UnitKind, bytes], av.VideoCodecContext]:
    """Return the parameter sets of an encoder with random settings, and that encoder."""
    encoder = av.Codec({"h264": "libx264", "hevc": "libx265"}[codec], "w").create("video")
    encoder.width = 4 * rng.randrange(16, 60)
    encoder.height = 4 * rng.randrange(16, 60)
    encoder.pix_fmt = rng.choice(list(PIXEL_FORMATS))
    encoder.time_base = Fraction(1, 25)
    encoder.framerate = 25
    encoder.thread_count = 1
    encoder.sample_aspect_ratio = rng.choice([Fraction(1), Fraction(40, 33), Fraction(2), Fraction(17, 13)])
    ColorTags(rng.choice([1, 9]), rng.choice([FULL, LIMITED]), rng.choice([1, 9]), rng.choice([1, 18])).apply_to(
        encoder
    )
    encoder.flags |= Flags.global_header
    encoder.max_b_frames = rng.choice([0, 3])
    rate_limits = "vbv-maxrate=900:vbv-bufsize=900"
    if codec == "h264":
        tools = ["cqm=jvt", f"nal-hrd=vbr:{rate_limits}", "interlaced=1", "overscan=show", "sps-id=7"]
        encoder.options = {"x264-params": ":".join(["ref=2", *rng.sample(tools, rng.randrange(4))])}
    else:
        tools = ["scaling-list=default", f"hrd=1:{rate_limits}", "overscan=show", "min-cu-size=16", "amp=1"]
        encoder.options = {"x265-params": ":".join(["log-level=none:pools=none", *rng.sample(tools, rng.randrange(4))])}
    encoder.open()
    syntax = NAL_SYNTAXES[codec]
    return {syntax.get_unit_kind(unit): unit for unit in parse_extradata(syntax, encoder.extradata)[1]}, encoder


def test_exp_golomb_codes_match_the_standard_and_round_trip():
    assert [nal.format_golomb(value) for value in range(4)] == ["1", "010", "011", "00100"]
    reader = BitReader(pack_bits("1" + "010" + "011" + "00100" + "00101"), 0)
    assert [reader.read_signed_golomb() for _ in range(5)] == [0, 1, -1, 2, -2]
    rng = random.Random(0)
    for _ in range(200):
        values = [rng.randrange(2 ** rng.randrange(1, 32)) for _ in range(10)]
        reader = BitReader(nal.escape_unit(pack_bits("".join(map(nal.format_golomb, values)) + "1")), 0)
        assert [reader.read_golomb() for _ in values] == values


def test_escaping_and_both_framings_round_trip():
    rng = random.Random(1)
    for _ in range(500):
        payloads = [b"\x41" + create_payload(rng) + b"\x80" + b"\0\0" * rng.randrange(3) for _ in range(3)]
        units = list(map(nal.escape_unit, payloads))
        assert not any(b"\0\0" + bytes([value]) in unit for unit in units for value in range(3))
        assert list(map(nal.unescape_unit, units)) == payloads
        assert nal.split_units(nal.join_units(units), 0) == units
        size = rng.choice([1, 2, 4])
        packet = b"".join(len(unit).to_bytes(size) + unit for unit in units)
        assert nal.split_units(packet, size) == units
        with pytest.raises(ValueError, match="exceeds"):
            nal.split_units(packet[:-1], size)


def test_sei_messages_round_trip():
    rng = random.Random(2)
    for _ in range(300):
        messages = [SeiMessage(rng.choice([0, 5, 128, 255, 600]), create_payload(rng, 600)) for _ in range(3)]
        assert list(nal.iter_sei_messages(nal.create_sei_unit(b"\x06", messages), 1)) == messages


def test_only_sei_messages_that_cannot_hold_an_image_are_allowed():
    binary = random.Random(0).randbytes(400)
    assert is_allowed_message(SeiMessage(137, binary[:24]))
    assert is_allowed_message(SeiMessage(4, b"\xb5\0\x31GA94" + binary[:96]))
    assert is_allowed_message(SeiMessage(5, binary[:16] + b"an encoder, options: a=1 " * 20 + b"\0"))
    assert not any(is_allowed_message(SeiMessage(payload_type, binary)) for payload_type in range(256))
    assert not is_allowed_message(SeiMessage(200, binary[:8]))


def test_editing_a_slice_header_shifts_the_data_by_one_byte():
    rng = random.Random(3)
    for _ in range(300):
        value = rng.randrange(4)
        tail = f"{rng.getrandbits(400):0400b}" + "0" * 40 + "1"
        unit = nal.escape_unit(b"\x02\x01" + pack_bits("1" + nal.format_golomb(value) + tail))
        new_value = rng.choice(nal.list_aligned_values(value))
        edited = nal.edit_slice_header(unit, hevc.read_pps_reference(unit), new_value)
        assert nal.unescape_unit(edited) == b"\x02\x01" + pack_bits("1" + nal.format_golomb(new_value) + tail)
        assert len(nal.unescape_unit(edited)) == len(nal.unescape_unit(unit)) + 1
    with pytest.raises(ValueError, match="misalign"):
        nal.edit_slice_header(unit, hevc.read_pps_reference(unit), value + 1)


@pytest.mark.parametrize("codec", NAL_SYNTAXES)
def test_sps_gives_the_settings_of_its_encoder(codec):
    rng = random.Random(4)
    for _ in range(12):
        units, encoder = encode_random_header(rng, codec)
        sequence = NAL_SYNTAXES[codec].parse_sps(units[UnitKind.SPS])
        coded_format = sequence.coded_format
        assert (coded_format.chroma_format, coded_format.bit_depths[0]) == PIXEL_FORMATS[encoder.pix_fmt]
        _, right, _, bottom = coded_format.crop_offsets
        width = coded_format.size[0] - right * (1 if "444" in encoder.pix_fmt else 2)
        height = coded_format.size[1] - bottom * (2 if "420" in encoder.pix_fmt else 1) * (1 + coded_format.has_fields)
        assert (width, height) == (encoder.width, encoder.height)
        aspect = Fraction(encoder.sample_aspect_ratio.num, encoder.sample_aspect_ratio.den)
        assert coded_format.signal == VideoSignal(replace(ColorTags.from_av(encoder), chroma_location=1), aspect)
        assert sequence.reorder_depth == (2 if encoder.max_b_frames else 0)


def test_rewritten_hevc_parameter_sets_change_only_their_ids_and_limits():
    rng = random.Random(5)
    for _ in range(8):
        units, _ = encode_random_header(rng, "hevc")
        ids = hevc.ParameterSetIds(rng.randrange(16), rng.randrange(16), rng.randrange(64))
        limits = replace(
            hevc.parse_sps(units[UnitKind.SPS]),
            level=153,
            is_high_tier=True,
            max_bit_rate=160_000_000,
            buffered_frame_count=rng.randrange(6, 17),
            reorder_depth=rng.randrange(2, 6),
        )
        vps, sps, pps = (hevc.rewrite_parameter_set(units[kind], ids, limits) for kind in nal.PARAMETER_SET_KINDS)
        assert tuple(map(hevc.read_parameter_set_id, (vps, sps, pps))) == ids
        assert hevc.read_sps_reference(pps) == ids.sps
        assert hevc.parse_sps(sps) == limits


def test_h264_constraint_flags_are_intersected():
    assert h264.intersect_constraints([b"\x67\x4d\x4c\x1e", b"\x67\x4d\xc8\x1e"]) == [b"\x67\x4d\x48\x1e"] * 2


@pytest.mark.parametrize("codec", NAL_SYNTAXES)
def test_parsers_raise_only_value_error_for_mutated_input(codec):
    rng = random.Random(6)
    syntax = NAL_SYNTAXES[codec]
    units = list(encode_random_header(rng, codec)[0].values())
    parsers = [syntax.parse_sps, syntax.parse_config, syntax.read_parameter_set_id, syntax.read_sps_reference]
    parsers += [syntax.read_pps_reference, lambda unit: list(nal.iter_sei_messages(unit, syntax.HEADER_SIZE))]
    parsed_count = 0
    for _ in range(1500):
        unit = bytearray(rng.choice(units)[: rng.randrange(1, 90)])
        for _ in range(rng.randrange(4)):
            unit[rng.randrange(len(unit))] = rng.choice([0, 1, 255, rng.randrange(256)])
        for parse in parsers:
            with suppress(ValueError):
                parse(bytes(unit))
                parsed_count += 1
    assert 0 < parsed_count < 1500 * len(parsers)
