"""One real job with each method and extra, run by the installed wheel. `make check-wheel` runs this file.

WHEEL_BIN is the script directory of an environment outside the checkout, which has the wheel and unpinned dependencies.
"""

import json
import os
import subprocess
from pathlib import Path

import cv2
import httpx2
import numpy as np
import pytest
from PIL import ImageFont

from tests.helpers.clips import Scene, decode_video, read_images, write_images, write_video
from tests.helpers.dask_cluster import start_cluster
from tests.helpers.depth_model import save_tiny_depth_model
from tests.helpers.moving_objects import ObjectScene, compute_mask_iou, format_box_prompt
from tests.helpers.overlays import OverlayClip
from tests.helpers.paths import REPOSITORY_ROOT

WHEEL_BIN = Path(os.environ["WHEEL_BIN"])
MIN_PSNR_DB = 25
MIN_MASK_IOU = 0.8


def run_vinpaint(*arguments):
    subprocess.run([WHEEL_BIN / "vinpaint", *arguments, "--quiet"], check=True)


def run_python(script):
    return subprocess.check_output([WHEEL_BIN / "python", "-c", script], text=True)


def assert_filled(frames, scene):
    assert np.array_equal(frames[~scene.masks], scene.frames[~scene.masks])
    assert cv2.PSNR(frames[scene.masks], scene.truth[scene.masks]) > MIN_PSNR_DB


def test_the_package_is_imported_from_the_environment(working_directory):
    assert Path(run_python("import vinpaint; print(vinpaint.__file__)")).is_relative_to(WHEEL_BIN.parent)


def test_the_list_of_kernel_signatures_is_installed(working_directory):
    script = "from vinpaint.utils.precompilation import iter_signatures; print(len(list(iter_signatures(['fill']))))"
    assert int(run_python(script)) > 0


@pytest.mark.parametrize("method", ["auto", "sltpvi", "dgdvi", "hstvi"])
def test_propagating_method(working_directory, scene, method):
    run_vinpaint("inpaint", "clip", "--mask", "masks", "--method", method, "-o", "out/")
    assert_filled(read_images(working_directory / "out"), scene)


def test_d2gplvm(working_directory, scene):
    truth = scene.truth[[0] * len(scene.truth)]
    still_scene = Scene(truth, scene.masks, np.where(scene.masks[..., None], 0, truth))
    write_images(working_directory / "still", still_scene.frames)
    run_vinpaint("inpaint", "still", "--mask", "masks", "--method", "d2gplvm", "-o", "out/")
    assert_filled(read_images(working_directory / "out"), still_scene)


def test_track_extra(working_directory):
    object_scene = ObjectScene(4)
    expected_masks = object_scene.add_object(range(50, 74, 6))
    write_video(working_directory / "object.mp4", object_scene.frames)
    prompt = "--box", format_box_prompt(expected_masks[0]), "--segmenter", "sam", "--grow", "0"
    run_vinpaint("remove-object", "object.mp4", *prompt, "--save-mask", "saved/", "-o", "out.mp4")
    assert compute_mask_iou(read_images(working_directory / "saved") > 0, expected_masks) > MIN_MASK_IOU
    assert len(decode_video(working_directory / "out.mp4")) == 4


def test_depth_extra(working_directory, scene, tmp_path_factory):
    model_directory = save_tiny_depth_model(tmp_path_factory.mktemp("depth"))
    run_vinpaint("inpaint", "clip", "--mask", "masks", "--depth-model", model_directory, "-o", "out/")
    assert_filled(read_images(working_directory / "out"), scene)


def test_lpips_extra(working_directory, scene):
    write_images(working_directory / "truth", scene.truth)
    run_vinpaint("eval", "clip", "--reference", "truth", "--metrics", "lpips", "--json", "scores.json")
    assert 0.01 < json.loads((working_directory / "scores.json").read_text())["summary"]["lpips"] < 1


def test_cluster_extra(working_directory, scene, tmp_path_factory):
    write_video(working_directory / "clip.mkv", scene.frames, "ffv1", "bgr0")
    directory = tmp_path_factory.mktemp("cluster")
    with start_cluster(WHEEL_BIN / "python", directory, dict(os.environ), worker_count=1) as (address, _):
        run_vinpaint("inpaint", "clip.mkv", "--mask", "masks", "--scheduler", address, "-o", "out/")
    assert_filled(read_images(working_directory / "out"), scene)


def test_ui_extra(working_directory):
    static_directory = REPOSITORY_ROOT / "vinpaint/ui/static"
    static_files = [path for path in static_directory.rglob("*") if path.is_file()]
    command = [WHEEL_BIN / "vinpaint", "edit", "clip", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx2.Client(base_url=process.stdout.readline().strip(), trust_env=False, timeout=60) as client:
                served_files = [
                    client.get(path.relative_to(static_directory).as_posix()).content for path in static_files
                ]
                image = client.get("api/frames/source/1").content
        finally:
            process.terminate()
    assert served_files and served_files == [path.read_bytes() for path in static_files]
    frame = cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert cv2.PSNR(frame, read_images(working_directory / "clip")[1]) > MIN_PSNR_DB


def test_demo_extra(working_directory):
    demo_script = Path(__file__).parents[2] / "examples" / "demo.py"
    subprocess.run([WHEEL_BIN / "python", demo_script], check=True)
    assert (working_directory / "demo" / "both.jpg").is_file()


def test_restore(working_directory, scene):
    frames = scene.truth.copy()
    frames[4, 30:35, 40:45] = 255
    write_images(working_directory / "dirty", frames)
    run_vinpaint("restore", "dirty", "-o", "out/")
    assert cv2.PSNR(read_images(working_directory / "out")[4, 30:35, 40:45], scene.truth[4, 30:35, 40:45]) > MIN_PSNR_DB


def test_subtitle_removal(working_directory):
    clip = OverlayClip.create(24).add_subtitle(range(4, 20), "Where were you?")
    write_images(working_directory / "titled", clip.frames)
    run_vinpaint("remove-object", "titled", "--subtitles", "-o", "out/")
    assert cv2.PSNR(read_images(working_directory / "out")[clip.truth], clip.clean[clip.truth]) > MIN_PSNR_DB


def test_train_extra(working_directory, tmp_path_factory):
    font_directory = tmp_path_factory.mktemp("fonts")
    (font_directory / "default.ttf").write_bytes(ImageFont.load_default(20).font_bytes)
    write_images(working_directory / "photos", OverlayClip.create(2).clean)
    options = "--fonts", font_directory, "--steps", "1", "--batch", "1", "--precision", "float32"
    run_vinpaint("train", "overlay", "photos", *options, "-o", "weights.safetensors")
    assert (working_directory / "weights.safetensors").stat().st_size > 10**6
