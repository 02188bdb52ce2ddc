import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vinpaint
from tests.helpers.clips import decode_video, read_images, snapshot_directory, write_images, write_video
from tests.helpers.film_damage import add_dirt_spots, add_line_scratch, compute_uint8_psnr, create_film_clip
from tests.helpers.paths import SHARED_DATA
from vinpaint import InputError
from vinpaint.cli import main
from vinpaint.jobs.restore import parse_defect_kinds
from vinpaint.restoration.defects import DEFECT_KINDS


@pytest.fixture(scope="module")
def truth():
    return create_film_clip()


@pytest.fixture(scope="module")
def damaged(truth):
    frames = add_dirt_spots(add_line_scratch(truth, 70 + 3 * np.sin(np.arange(14) / 2))[0])[0]
    frames[6] = 0
    return frames


@pytest.fixture
def film_directory(tmp_path, monkeypatch, damaged):
    write_images(tmp_path / "reel", damaged)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_restore_command(monkeypatch, arguments):
    monkeypatch.setattr("sys.argv", ["vinpaint", "restore", *arguments.split()])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.delenv("VINPAINT_TRACEBACK", raising=False)
    with pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


def test_defects_are_repaired_and_reported(film_directory, truth, damaged):
    report = vinpaint.restore("reel", "out/", save_mask="found/", report="report.json")
    result = read_images(film_directory / "out")
    masks = read_images(film_directory / "found") > 0
    is_intact = np.arange(14) != 6
    assert (
        compute_uint8_psnr(result[is_intact], truth[is_intact])
        > compute_uint8_psnr(damaged[is_intact], truth[is_intact]) + 15
    )
    assert compute_uint8_psnr(result[6], truth[6]) > 32
    assert np.array_equal(result[~masks], damaged[~masks])
    assert report == json.loads((film_directory / "report.json").read_text())
    assert (report["job"], report["cuts"], report["settings"]["method"]) == ("restore", [], "auto")
    assert (report["defects"]["frames"], report["defects"]["scratches"]) == (1, 13)
    assert [frame["hole_pixels"] for frame in report["frames"]] == masks.sum(axis=(1, 2)).tolist()
    assert [list(frame["repairs"]) for frame in report["frames"]] == [["mend"]] * 6 + [["tween"]] + [["mend"]] * 7
    assert sum(report["repairs"].values()) == masks.sum()


def test_saved_masks_reproduce_the_automatic_repair(film_directory, monkeypatch, damaged):
    assert run_restore_command(monkeypatch, "reel --detect-only --save-mask found/ --report found.json") == 0
    assert run_restore_command(monkeypatch, "reel --mask found -o out/") == 0
    assert np.array_equal(read_images(film_directory / "out"), vinpaint.restore(damaged))
    assert np.array_equal(read_images(film_directory / "found") > 0, vinpaint.restore(damaged, detect_only=True))
    report = json.loads((film_directory / "found.json").read_text())
    assert report["defects"]["dirt"] > 30
    assert report["repairs"] == {}


def test_clean_clip_and_empty_mask_change_nothing(truth):
    assert np.array_equal(vinpaint.restore(truth), truth)
    assert np.array_equal(vinpaint.restore(truth, mask=np.zeros(truth.shape[:3], bool)), truth)


def test_single_colored_spot_is_kept_but_frequent_colored_dirt_is_detected(truth):
    frames, defect_masks = add_dirt_spots(truth, spots_per_frame=5)
    frames[defect_masks] = 255, 255, 0
    assert vinpaint.restore(frames, detect_only=True)[defect_masks].mean() > 0.8
    frames = truth.copy()
    cv2.circle(frames[5], (60, 50), 5, (255, 255, 255), -1)
    assert vinpaint.restore(frames, detect_only=True)[5, 50, 60]
    cv2.circle(frames[5], (60, 50), 5, (255, 255, 0), -1)
    assert not vinpaint.restore(frames, detect_only=True).any()


def test_masked_pixels_do_not_influence_the_result(damaged):
    masks = vinpaint.restore(damaged, detect_only=True)
    other_frames = np.where(masks[..., None], 255 - damaged, damaged)
    assert np.array_equal(vinpaint.restore(damaged, mask=masks), vinpaint.restore(other_frames, mask=masks))


def test_explicit_method_repairs_every_defect(film_directory):
    report = vinpaint.restore("reel", "out/", method="sltpvi", detect="dirt")
    assert (list(report["repairs"]), list(report["defects"])) == (["sltpvi"], ["dirt"])


def test_motion_continues_through_lost_frames():
    frames = create_film_clip(speed=0)
    texture = create_film_clip(speed=0, seed=4)[0]
    for index, frame in enumerate(frames):
        frame[40:90, 10 + 4 * index : 60 + 4 * index] = texture[:50, :50]
    masks = np.zeros(frames.shape[:3], bool)
    masks[[0, 5, 6, 13]] = True
    result, sltpvi_result = (vinpaint.restore(frames, mask=masks, method=method) for method in ("auto", "sltpvi"))
    assert compute_uint8_psnr(result[5:7], frames[5:7]) > compute_uint8_psnr(sltpvi_result[5:7], frames[5:7]) + 2
    assert np.array_equal(result[[0, 13]], sltpvi_result[[0, 13]])


def test_persistent_hole_is_filled_by_the_method(film_directory):
    mask = np.zeros((120, 160), bool)
    mask[40:60, 40:60] = True
    assert vinpaint.restore("reel", "out/", mask=mask)["repairs"] == {"sltpvi": 14 * 400}


@pytest.mark.parametrize("method", ["auto", "sltpvi"])
def test_duplicate_frames_get_identical_repairs(truth, method):
    frames = np.repeat(add_dirt_spots(truth[:8])[0], [1, 1, 1, 2] * 2, axis=0)
    frames[4, ::2] += 1
    masks = vinpaint.restore(frames, detect_only=True)
    result = vinpaint.restore(frames, method=method)
    assert masks[3].sum() > 50
    assert np.array_equal(masks[3], masks[4])
    assert np.array_equal(result[3][masks[3]], result[4][masks[3]])


@pytest.mark.parametrize("is_persistent", [False, True])
def test_repairs_keep_the_grain(is_persistent):
    frames = (128 + np.random.default_rng(0).normal(0, 6, (8, 120, 160))).astype(np.uint8)
    masks = np.zeros(frames.shape, bool)
    masks[np.s_[:, :, 70:76] if is_persistent else np.s_[4, 40:70, 40:70]] = True
    assert 0.8 < vinpaint.restore(frames, mask=masks)[masks].std() / 6 < 1.25


def test_only_the_frame_range_is_repaired(damaged):
    result = vinpaint.restore(damaged, start=2, end=4)
    assert (result != damaged).any(axis=(1, 2, 3)).nonzero()[0].tolist() == [2, 3, 4]
    assert np.array_equal(vinpaint.restore(damaged, start=2, end=4, trim=True), result[2:5])


def test_dropout_in_one_field_is_repaired(tmp_path, truth):
    frames = truth.copy()
    for index, frame in enumerate(frames):
        frame[80 + 2 * (index % 3), 20:140] = 250
    clip = write_video(tmp_path / "in.mp4", frames, crf="4", flags="+ildct+ilme")
    vinpaint.restore(clip, f"{tmp_path}/out/", save_mask=f"{tmp_path}/found/")
    masks = read_images(tmp_path / "found") > 0
    assert masks[(frames != truth).any(axis=-1)].mean() > 0.99
    assert not masks[:, 1::2].any()


@pytest.mark.parametrize("options", [{}, {"flags": "+ildct+ilme"}, {"rotation": 90}], ids=str)
def test_video_is_repaired_and_kept_outside_the_mask(tmp_path, truth, options):
    frames = add_dirt_spots(add_line_scratch(truth, 70 + 3 * np.sin(np.arange(14) / 2))[0])[0]
    rotate = (lambda array: np.rot90(array, -1, (1, 2)).copy()) if "rotation" in options else (lambda array: array)
    clean = write_video(tmp_path / "clean.mp4", rotate(truth), crf="8", **options)
    clip = write_video(tmp_path / "in.mp4", rotate(frames), crf="8", **options)
    output = tmp_path / "out.mp4"
    report = vinpaint.restore(clip, output, lossless=True, save_mask=f"{tmp_path}/found/")
    assert report["clip"]["interlaced"] == ("flags" in options)
    assert report["defects"]["scratches"] >= 14
    masks = rotate(read_images(tmp_path / "found")) > 0
    expected, before, after = (
        np.stack([frame.to_ndarray()[: frame.height] for frame in decode_video(path)]) for path in (clean, clip, output)
    )
    assert np.array_equal(after[~masks], before[~masks])
    assert compute_uint8_psnr(after, expected) > compute_uint8_psnr(before, expected) + 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reel", "give an output"),
        ("reel --detect-only", "an output with --save-mask or --report"),
        ("reel -o out/ --detect hair", "dirt, scratches"),
        ("reel -o out/ --sensitivity 2", "from 0 to 1"),
        ("reel -o out/ --sensitivity nan", "from 0 to 1"),
        ("reel -o out/ --mask reel --detect dirt", "exactly as given"),
        ("reel -o out/ --invert-mask", "needs --mask"),
        ("reel -o out/ --max-memory 20MB", "at least"),
        ("reel --detect-only --report r.json --fill-layer layer/", "no fill"),
    ],
)
def test_invalid_usage_exits_2_and_writes_nothing(film_directory, monkeypatch, capsys, arguments, message):
    before = snapshot_directory(film_directory)
    assert run_restore_command(monkeypatch, arguments) == 2
    assert message in capsys.readouterr().err
    assert snapshot_directory(film_directory) == before


@given(st.lists(st.sampled_from(DEFECT_KINDS), min_size=1), st.sampled_from([",", ", ", " "]), st.booleans())
def test_defect_kinds_are_parsed_in_any_order_and_case(kinds, separator, is_uppercase):
    text = separator.join(kinds)
    assert (
        parse_defect_kinds(text.upper() if is_uppercase else text)
        == parse_defect_kinds(kinds)
        == [kind for kind in DEFECT_KINDS if kind in kinds]
    )


def test_defect_kinds_may_be_singular_but_not_empty():
    assert parse_defect_kinds("scratch,frame") == ["scratches", "frames"]
    with pytest.raises(InputError):
        parse_defect_kinds(" ,")


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_any_size_and_any_mask_is_restored(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 7), *np.exp(rng.uniform(0, 5, 2)).astype(int)
    frames = rng.random((*shape, rng.choice([1, 3, 4])), np.float32)
    masks = rng.random(shape) < rng.choice([0.01, 0.1])
    masks[0, 0, 0] = False
    result = vinpaint.restore(frames, mask=masks)
    assert np.isfinite(result).all()
    assert np.array_equal(result[~masks], frames[~masks])
    assert np.isfinite(vinpaint.restore(frames, sensitivity=1)).all()


def test_duplicate_frames_of_a_real_transfer_are_detected():
    clip = SHARED_DATA / "film/oldfilm_a-bomb.mp4"
    if not clip.exists():
        pytest.skip("needs the shared film")
    frames = vinpaint.restore(clip, detect_only=True, start=105, end=139, trim=True)["frames"]
    assert [frame["index"] for frame in frames if frame["repeats"]] == list(range(108, 140, 5))
    assert sum(frame["defects"].get("dirt", 0) for frame in frames) > 40


def test_scratch_is_not_copied_from_outside_the_frame_range():
    truth = create_film_clip(40)
    frames, defect_masks = add_line_scratch(truth, 70 + 3 * np.sin(np.arange(40) / 6))
    full_result = vinpaint.restore(frames)[16:24]
    range_result = vinpaint.restore(frames, start=16, end=23, trim=True)
    errors = [
        np.abs(result - truth[16:24].astype(int))[defect_masks[16:24]].mean(axis=1)
        for result in (full_result, range_result)
    ]
    assert errors[1].mean() < errors[0].mean() + 1
    assert errors[1].max() < errors[0].max() + 20
