"""`evaluate` on each kind of input, checked against scikit-image where it has the metric."""

import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import vinpaint
from tests.helpers.clips import write_image, write_images, write_video
from tests.helpers.synthetic import create_pan
from tests.media.encode.test_image_output import save_av_image
from vinpaint.errors import InputError
from vinpaint.evaluation import evaluate
from vinpaint.media.pixel_formats import array_to_av_frame

pytestmark = [
    pytest.mark.usefixtures("working_directory"),
    # scikit-image 0.27 recommends `skimage2`, which it does not ship. These calls already use its signature.
    pytest.mark.filterwarnings("ignore:`skimage.metrics.structural_similarity` is deprecated"),
]


def compute_summary(*clips, metrics="psnr", **options):
    return evaluate(*clips, metrics=metrics, **options)["summary"]


def compute_psnr(result, reference):
    return compute_summary(result, reference)["psnr"]


def test_default_scores_are_means_of_scikit_image_frame_scores(noisy_result, scene):
    report = evaluate("result", "truth", mask="masks")
    frame_pairs = list(zip(scene.truth, noisy_result, strict=True))
    expected_psnrs = [peak_signal_noise_ratio(*pair) for pair in frame_pairs]
    expected_ssims = [structural_similarity(*pair, channel_axis=2, data_range=255) for pair in frame_pairs]
    scores = report["summary"]
    assert report["clips"][0]["per_frame"]["psnr"] == pytest.approx(expected_psnrs)
    assert (scores["psnr"], scores["ssim"]) == pytest.approx((np.mean(expected_psnrs), np.mean(expected_ssims)))
    assert scores["hole_mae"] == pytest.approx(np.abs(noisy_result.astype(int) - scene.truth)[scene.masks].mean())
    assert scores["hole_warp"] > 10 * scores["warp"] > 100 * compute_summary("truth", "truth", metrics="warp")["warp"]
    assert scores["outside"] == 0


def test_arrays_and_files_have_equal_scores(noisy_result, scene):
    file_report = evaluate("result", "truth", mask="masks", boxes=(0, 0, 9, 9))
    array_report = evaluate(noisy_result, list(scene.truth), mask=scene.masks, boxes="0,0,9,9")
    assert array_report["summary"] == file_report["summary"]


def test_outside_detects_one_changed_pixel(noisy_result):
    noisy_result[5, 0, 0, 2] += 7
    write_image(Path("result/00005.png"), noisy_result[5])
    assert compute_summary("result", "truth", mask="masks", metrics="outside") == {"outside": 7}


def test_no_reference_metrics_detect_a_noisy_fill(noisy_result):
    clean_scores = evaluate("truth", mask="masks")["summary"]
    noisy_scores = evaluate("result", mask="masks")["summary"]
    assert list(clean_scores) == ["warp", "hole_warp", "flicker", "seam"]
    assert noisy_scores["flicker"] > 2 * clean_scores["flicker"]
    assert noisy_scores["seam"] > 1.25 * clean_scores["seam"]


@pytest.mark.parametrize(
    ("slices", "message"),
    [(np.s_[:7], "has 7 frames, but truth has 8"), (np.s_[:, :60], "is 96x60, but truth is 96x64")],
)
def test_a_shape_mismatch_is_rejected(noisy_result, slices, message):
    write_images(Path("cropped"), noisy_result[slices])
    with pytest.raises(InputError, match=message):
        evaluate("cropped", "truth", json="r.json")
    assert not Path("r.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": None}, "give --reference"),
        ({"reference": None, "mask": "masks", "minimum": "psnr=3"}, "psnr needs --reference"),
        ({"maximum": "hole_mae=3"}, "hole_mae needs --mask"),
        ({"metrics": "vfid"}, "at least two"),
        ({"minimum": "fps=3"}, "only in a benchmark"),
        ({"tolerance": "psnr=1"}, "needs --baseline"),
        ({"protocol": "davis"}, "test_masks"),
        ({"json": "truth/00000.png", "overwrite": True}, "would write to the input"),
    ],
)
def test_invalid_options_are_rejected(noisy_result, options, message):
    with pytest.raises(InputError, match=message):
        evaluate("result", **{"reference": "truth"} | options)


def test_an_unknown_keyword_suggests_the_closest_option():
    with pytest.raises(TypeError, match="'metric'; did you mean 'metrics'"):
        evaluate("clip", "clip", metric="psnr")


def test_directories_of_clips_are_matched_by_name_and_averaged_over_frames(noisy_result, scene):
    for directory in "results/day", "truths/day", "holes":
        Path(directory).mkdir(parents=True)
    write_video(Path("results/day/a.mkv"), noisy_result, "ffv1", "bgr0")
    write_images(Path("truths/day/a"), scene.truth)
    write_images(Path("results/b.v2"), scene.frames[:2])
    write_images(Path("truths/b.v2"), scene.truth[:2])
    write_image(Path("results/cover.png"), noisy_result[0])
    write_image(Path("one.png"), scene.masks[0])
    report = evaluate("results", "truths", mask="one.png", metrics="psnr")
    short_clip, long_clip = report["clips"]
    assert (short_clip["name"], long_clip["name"]) == ("b.v2", "day/a")
    assert long_clip["summary"]["psnr"] == compute_psnr("result", "truth")
    frame_psnrs = short_clip["per_frame"]["psnr"] + long_clip["per_frame"]["psnr"]
    assert report["summary"]["psnr"] == pytest.approx(np.mean(frame_psnrs))

    write_image(Path("holes/b.v2.png"), scene.masks[0])
    with pytest.raises(InputError, match="nothing for day/a"):
        evaluate("results", "truths", mask="holes")
    shutil.rmtree("results/b.v2")
    with pytest.raises(InputError, match=r"RESULT results has nothing for b\.v2"):
        evaluate("results", "truths")
    with pytest.raises(InputError, match=r"--reference results has nothing for b\.v2"):
        evaluate("truths", "results")


def test_gray_and_16_bit_images_are_scored_as_stored(noisy_result, scene):
    conversions = {"gray": lambda frames: frames[..., 1], "uint16": lambda frames: frames * np.uint16(3) + 900}
    for name, convert in conversions.items():
        result = convert(noisy_result)
        reference = convert(scene.truth)
        result_path = write_images(Path(f"{name}_result"), result)
        reference_path = write_images(Path(f"{name}_reference"), reference)
        expected_psnr = np.mean(list(map(peak_signal_noise_ratio, result, reference, strict=True)))
        assert compute_psnr(result_path, reference_path) == pytest.approx(expected_psnr)
    assert compute_psnr(write_images(Path("rescaled"), noisy_result * np.uint16(257)), "result") == 100


def test_alpha_is_scored_and_color_under_zero_alpha_is_not(noisy_result, scene):
    def write_rgba_images(name, frames, alpha):
        return write_images(Path(name), np.concatenate([frames, np.uint8(alpha)[..., None]], axis=3))

    transparent_truth = write_rgba_images("transparent_truth", scene.truth, ~scene.masks * 255)
    transparent_result = write_rgba_images("transparent_result", noisy_result, ~scene.masks * 255)
    opaque_result = write_rgba_images("opaque_result", noisy_result, np.full(scene.masks.shape, 255))
    assert compute_psnr(opaque_result, "result") == 100
    assert compute_psnr(transparent_result, transparent_truth) == 100
    assert compute_psnr(transparent_truth, "truth") < 40


@pytest.mark.parametrize("pixel_format", ["yuv444p", "yuvj444p", "yuv444p10le"])
def test_color_range_and_bit_depth_are_normalized(noisy_result, scene, pixel_format):
    """Rounding in the conversion to YUV limits the PSNR to 48.7 dB at full range."""
    video_path = write_video(Path("v.mp4"), scene.truth, pixel_format=pixel_format, qp="0")
    assert compute_psnr(video_path, "truth") > 48


@pytest.mark.parametrize("output", ["out.mkv", "out/"])
def test_a_lossless_fill_of_rotated_video_changes_nothing_outside(scene, output):
    write_video(Path("v.mp4"), scene.frames[:3], rotation=90)
    hole = np.zeros((96, 64), bool)
    hole[61:80, 21:36] = True
    write_image(Path("hole.png"), hole)
    vinpaint.inpaint("v.mp4", output, mask="hole.png", lossless=output == "out.mkv")
    report = evaluate(output, "v.mp4", mask="hole.png")
    assert (report["clips"][0]["width"], report["summary"]["outside"]) == (64, 0)
    assert report["summary"]["hole_psnr"] < 25
    assert bool(report["notices"]) == (output == "out/")


def test_vmaf_decreases_with_blur_and_is_independent_of_pixel_format():
    frames = (create_pan(3, 2, height=128, width=192).clip(0, 1) * 255).astype(np.uint8)
    hole = np.zeros(frames.shape[1:3], bool)
    hole[30:90, 50:100] = True
    blurred = np.where(hole[..., None], np.stack([cv2.blur(frame, (5, 5)) for frame in frames]), frames)
    write_image(Path("hole.png"), hole)
    summaries = []
    for pixel_format in "yuv420p", "yuv420p10le", "bgr0":
        write_video(Path("blurred.mkv"), blurred, "ffv1", pixel_format)
        write_video(Path("sharp.mkv"), frames, "ffv1", pixel_format)
        summaries.append(compute_summary("blurred.mkv", "sharp.mkv", mask="hole.png", metrics="vmaf"))
    identical_vmaf = compute_summary("sharp.mkv", "sharp.mkv", metrics="vmaf")["vmaf"]
    assert identical_vmaf > 97 > summaries[0]["vmaf"] > summaries[0]["hole_vmaf"] + 20
    assert all(summary == pytest.approx(summaries[0], abs=2) for summary in summaries)


def test_davis_protocol_matches_the_papers_procedure():
    truth = (create_pan(2, 3, height=270, width=500).clip(0, 1) * 255).astype(np.uint8)
    resized_truth = np.stack([cv2.resize(frame, (432, 240)) for frame in truth])
    masks = np.random.default_rng(0).random((2, 480, 864)) < 0.004
    for directory in "DAVIS/JPEGImages/480p", "DAVIS/test_masks", "results":
        Path(directory).mkdir(parents=True)
    write_images(Path("DAVIS/JPEGImages/480p/bear"), truth)
    write_images(Path("DAVIS/JPEGImages/480p/unscored"), truth[:1])
    write_images(Path("DAVIS/test_masks/bear"), masks)
    write_images(Path("results/bear"), resized_truth // 2)
    expected_scores = []
    for frame, mask in zip(resized_truth, masks, strict=True):
        hole = ndimage.binary_dilation(Image.fromarray(mask).resize((432, 240), Image.NEAREST), iterations=4)
        filled = np.where(hole[..., None], frame // 2, frame)
        ssim = structural_similarity(frame, filled, channel_axis=2, win_size=65, data_range=255)
        expected_scores.append((peak_signal_noise_ratio(frame, filled), ssim))
    scores = compute_summary("results", "DAVIS", protocol="davis", metrics="psnr,ssim")
    assert (scores["psnr"], scores["ssim"]) == pytest.approx(np.mean(expected_scores, axis=0))


def test_memory_does_not_grow_with_frame_count():
    def measure_peak_bytes(frame_count):
        path = write_video(Path(f"{frame_count}.mkv"), np.zeros((frame_count, 120, 160, 3), np.uint8), "ffv1")
        tracemalloc.start()
        compute_summary(path, path, metrics="psnr,ssim")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(2)  # Loads the kernels.
    assert measure_peak_bytes(400) < 100 * 2 * 120 * 160 * 3  # A quarter of the frames of both clips.


def test_outside_detects_a_change_to_float_highlights():
    for name, highlight in ("result", 3), ("reference", 5):
        frame = np.full((16, 16, 3), 0.5, np.float32)
        frame[12, 12] = highlight
        save_av_image(Path(name, "1.exr"), array_to_av_frame(frame), "exr")
    assert compute_summary("result", "reference", metrics="outside", boxes=["0,0,4,4"]) == {"outside": 2 * 255}
    assert compute_summary("result", "reference", metrics="outside", boxes=["10,10,4,4"]) == {"outside": 0}
