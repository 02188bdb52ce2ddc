"""Jobs that copy the frames which they do not change, and decode only those that the fill needs."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import Scene, decode_video, read_images, write_image, write_images
from tests.media.helpers import create_video, read_packets
from vinpaint.media import ArrayClip, EncoderOptions, open_clip, plan_output
from vinpaint.media.decode import video_clip
from vinpaint.media.encode.copying.image_files import is_copyable_image
from vinpaint.pipeline import analyze_clip
from vinpaint.pipeline.frame_skipping import MaskLookahead

BOX = "20,10,4,4@203-208"
THUMBNAIL = np.random.default_rng(0).bytes(400)


@pytest.fixture
def long_video(working_directory) -> Path:
    options = {"x264-params": "keyint=20:scenecut=0", "preset": "veryfast"}
    return create_video(working_directory / "in.mp4", times=range(400), options=options, audio_codecs=("aac",))


def test_only_frames_near_the_mask_are_decoded_and_only_their_group_is_encoded(long_video, monkeypatch):
    decoded_indices = set()
    create_frame = video_clip.Frame
    monkeypatch.setattr(video_clip, "Frame", lambda *args: decoded_indices.add(args[2]) or create_frame(*args))
    report = vinpaint.inpaint(long_video, "out.mp4", boxes=[BOX], save_mask="saved/")
    assert set(range(200, 220)) <= decoded_indices <= {0, *range(160, 280)}  # Planning reads frame 0.
    assert report["copied_frames"] == 380
    assert len(report["frames"]) == len(read_images(Path("saved"))) == 400
    pairs = zip(read_packets(long_video, "video"), read_packets(Path("out.mp4"), "video"), strict=True)
    assert [index for index, (before, after) in enumerate(pairs) if before != after] == list(range(200, 220))
    assert read_packets(Path("out.mp4"), "audio") == read_packets(long_video, "audio")

    full_report = vinpaint.inpaint(long_video, "all.mp4", boxes=[BOX], reencode=True)
    assert full_report["copied_frames"] == 0
    assert full_report["frames"] == report["frames"]


def test_a_resumed_job_writes_the_same_copied_output(long_video):
    def interrupt_job(stage, done_count, _total_count):
        if (stage, done_count) == ("fill", 250):
            raise KeyboardInterrupt

    options = {"boxes": [BOX, "30,20,4,4@350-352"], "method": "sltpvi"}
    vinpaint.inpaint(long_video, "expected.mp4", **options)
    with pytest.raises(KeyboardInterrupt):
        vinpaint.inpaint(long_video, "resumed.mp4", progress=interrupt_job, **options)
    report = vinpaint.inpaint(long_video, "resumed.mp4", **options)
    assert report["copied_frames"] == 360
    assert any(notice.startswith("resuming") for notice in report["notices"])
    assert Path("resumed.mp4").read_bytes() == Path("expected.mp4").read_bytes()


def test_restore_copies_the_groups_without_defects(long_video):
    masks = np.zeros((400, 48, 64), bool)
    masks[200, 10:13, 10:13] = True
    report = vinpaint.restore(long_video, "out.mp4", mask=masks)
    assert (report["copied_frames"], report["frames"][200]["hole_pixels"]) == (380, 9)
    assert len(decode_video(Path("out.mp4"))) == 400


def test_skipped_frames_are_analyzed_if_only_they_reveal_a_hole(tmp_path):
    """The camera pans away while the hole is masked, and returns 60 frames after the mask ends."""
    texture = Scene.create(1, 400, 64).truth[0]
    offsets = np.interp(range(260), [0, 60, 80, 100, 160, 180], [120, 120, 0, 120, 120, 0]).astype(int)
    clip = ArrayClip(np.stack([texture[:, offset : offset + 96] for offset in offsets]))
    masks = np.zeros((260, 64, 96), bool)
    for index in range(60, 100):
        masks[index, 20:40, : max(20 - offsets[index], 0)] = True
    specs = []
    for skips_frames in (False, True):
        (work_dir := tmp_path / str(skips_frames)).mkdir()
        plan = analyze_clip(clip, masks, work_dir, span=range(260), finds_residuals=False, skips_frames=skips_frames)
        specs.append([spec for window_specs in plan.reference_specs for region in window_specs for spec in region])
    assert min(spec.frame_index for spec in specs[0]) > 170
    for expected, actual in zip(*specs, strict=True):
        assert expected[:3] == actual[:3]
        assert_array_equal(expected.affine, actual.affine)


def test_mask_lookahead_agrees_with_indexing():
    rng = np.random.default_rng(0)
    has_hole = rng.random(300) < 0.1
    lookahead = MaskLookahead(np.full((2, 2), value) for value in has_hole)
    for index, value in enumerate(has_hole):
        count = rng.integers(1, 12)
        assert lookahead.has_hole_within(count) == has_hole[index : index + count].any()
        assert next(lookahead).any() == value


def test_unchanged_image_files_are_copied_unless_they_have_trailing_data(working_directory, scene):
    source = write_images(working_directory / "in", scene.frames)
    (source / "00007.png").write_bytes((source / "00007.png").read_bytes() + THUMBNAIL)
    report = vinpaint.inpaint(source, "out/", boxes=["20,10,12,12@2-3"])
    is_equal = [file.read_bytes() == Path("out", file.name).read_bytes() for file in sorted(source.iterdir())]
    assert is_equal == [True, True, False, False, True, True, True, False]
    assert report["copied_frames"] == 5
    assert_array_equal(read_images(Path("out"))[7], scene.frames[7])


def test_a_truncated_image_far_from_the_mask_is_refused_before_the_fill(working_directory, scene):
    source = write_images(working_directory / "in", scene.truth[[0] * 140, :24, :24])
    (source / "00130.png").write_bytes((source / "00130.png").read_bytes()[:-20])
    stages = set()
    with pytest.raises(vinpaint.InputError, match=r"00130\.png is truncated"):
        vinpaint.inpaint(source, "out/", boxes=["8,8,4,4@2-3"], progress=lambda stage, *_: stages.add(stage))
    assert stages == {"survey"}


@pytest.mark.parametrize("codec", ["png", "tiff", "dpx", "exr", "bmp"])
def test_an_image_is_copyable_only_if_it_is_complete_and_holds_nothing_else(tmp_path, scene, codec):
    clip = open_clip(write_image(tmp_path / "a.png", scene.frames[0]))
    plan = plan_output(clip, tmp_path, True, EncoderOptions(codec))
    (tmp_path / "out").mkdir()
    with plan.open(tmp_path / "out") as writer:
        writer.write(clip.read_frame(0))
    path = tmp_path / "out" / plan.file_names[0]
    data = path.read_bytes()
    assert is_copyable_image(path, codec, 96, 64)
    assert not is_copyable_image(path, codec, 96, 66)
    for edited in (data + THUMBNAIL, data[:-100]):
        path.write_bytes(edited)
        assert not is_copyable_image(path, codec, 96, 64)
