"""`train` on the video networks, for a few steps. The tests share one scene cache."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import vinpaint
from tests.helpers.synthetic import create_pan
from tests.training import small_recipes
from tests.training.vgg import create_narrow_vgg_tensors
from vinpaint.config.quantities import parse_duration
from vinpaint.methods.networks.catalog import NETWORK_CLASSES
from vinpaint.nn.weights_file import serialize_weights
from vinpaint.training import frontend
from vinpaint.training.footage import FootageSampler
from vinpaint.training.footage_reader import open_photographs, open_training_clips
from vinpaint.training.recipes import RECIPES
from vinpaint.training.trainer import Trainer

SMALL_RUN_OPTIONS = {"steps": 6, "batch": 1, "pool": 1, "steps_a_scene": 100, "validation_scenes": 1}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Return a directory whose davis/ holds two clips in the DAVIS layout."""
    data_directory = tmp_path_factory.mktemp("training")
    for seed, name in enumerate(("bear", "boat")):
        for subdirectory in ("JPEGImages", "Annotations"):
            clip_directory = data_directory / "davis" / subdirectory / "480p" / name
            clip_directory.mkdir(parents=True)
            for index, frame in enumerate(create_pan(6, 3, seed, 96, 128)):
                cv2.imwrite(str(clip_directory / f"{index:05}.png"), (255 * frame).astype(np.uint8))
    return data_directory


@pytest.fixture(autouse=True)
def small_recipe(monkeypatch):
    """Reduce the scenes, the crops and VGG16."""
    monkeypatch.setitem(RECIPES, ("hstvi", "compact"), small_recipes.create_small_recipe("compact"))
    monkeypatch.setitem(RECIPES, ("hstvi", "compact2"), small_recipes.create_small_recipe("compact2"))
    monkeypatch.setattr(frontend, "load_vgg_tensors", lambda _: create_narrow_vgg_tensors())


def train_hstvi(data_directory, output, **options):
    options = {**SMALL_RUN_OPTIONS, "cache": data_directory / "cache", **options}
    return vinpaint.train("hstvi", data_directory / "davis", output, **options)


def have_equal_tensors(first_path, second_path):
    first = load_file(first_path)
    second = load_file(second_path)
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def test_dataset_annotations_are_excluded_from_footage(data_directory):
    clips = open_training_clips(data_directory / "davis")
    assert [clip.name for clip in clips] == ["JPEGImages/480p/bear", "JPEGImages/480p/boat"]


def test_most_textures_are_photographs(data_directory, tmp_path):
    cv2.imwrite(str(tmp_path / "red.png"), np.full((70, 90, 3), (0, 0, 255), np.uint8))
    photographs, _ = open_photographs(tmp_path)
    footage = FootageSampler(open_training_clips(data_directory / "davis"), photographs)
    rng = np.random.default_rng(0)
    assert 10 < sum((footage.sample_texture(rng) == (1, 0, 0)).all() for _ in range(20)) < 20


def test_an_interrupted_run_resumes_exactly_and_keeps_its_best_weights(data_directory, tmp_path):
    validations = train_hstvi(data_directory, tmp_path / "continuous.safetensors")

    def interrupt_training(stage, step, total):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_hstvi(data_directory, tmp_path / "resumed.safetensors", progress=interrupt_training)
    assert not have_equal_tensors(tmp_path / "continuous.resume", tmp_path / "resumed.resume")
    with pytest.raises(vinpaint.InputError, match="give --resume"):
        train_hstvi(data_directory, tmp_path / "resumed.safetensors")
    with pytest.raises(vinpaint.InputError, match="its batch was 1, and is now 2"):
        train_hstvi(data_directory, tmp_path / "resumed.safetensors", resume=True, batch=2)
    resumed_validations = train_hstvi(data_directory, tmp_path / "resumed.safetensors", resume=True)
    assert [scores["loss"] for scores in resumed_validations] == [scores["loss"] for scores in validations]
    assert have_equal_tensors(tmp_path / "continuous.resume", tmp_path / "resumed.resume")
    assert have_equal_tensors(tmp_path / "continuous.safetensors", tmp_path / "resumed.safetensors")
    (tmp_path / "resumed.safetensors").unlink()
    train_hstvi(data_directory, tmp_path / "resumed.safetensors", resume=True)
    assert (tmp_path / "resumed.safetensors").exists()


def test_harmful_fine_tuning_keeps_the_initial_weights(data_directory, tmp_path):
    validations = train_hstvi(data_directory, tmp_path / "w.safetensors", weights="shipped", steps=1, learning_rate=2.0)
    assert validations[0]["step"] == 0 and validations[1]["loss"] > validations[0]["loss"]
    assert have_equal_tensors(tmp_path / "w.safetensors", files("vinpaint.models") / "hstvi.safetensors")


def test_a_time_limit_ends_the_run_with_usable_weights(data_directory, tmp_path):
    validations = train_hstvi(data_directory, tmp_path / "w.safetensors", steps=None, time=0.001)
    assert [scores["step"] for scores in validations] == [1]
    frames = create_pan(3, 2)
    filled = vinpaint.inpaint(frames, boxes=(9, 9, 9, 9), method="hstvi", weights=tmp_path / "w.safetensors")
    assert np.abs(filled - frames).mean() < 0.01


def test_two_processes_average_their_gradients(data_directory, tmp_path):
    """The first revision of `compact` needs no VGG16, which `small_recipe` cannot replace in other processes."""
    weights = tmp_path / "initial.safetensors"
    weights.write_bytes(serialize_weights(NETWORK_CLASSES["hstvi"]("compact"), {}))
    options = {**SMALL_RUN_OPTIONS, "steps": 2, "device": "cpu", "cache": data_directory / "cache", "weights": weights}
    train_hstvi(data_directory, tmp_path / "one.safetensors", **options)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = ["train", "hstvi", data_directory / "davis", "-o", tmp_path / "two.safetensors"]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    process = subprocess.run(
        [*launcher, small_recipes.__file__, *arguments], capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("step 2:") == process.stderr.count("wrote") == 1
    single_momentum = load_file(tmp_path / "one.resume")["optimiser.1.0.momentum"]
    distributed_momentum = load_file(tmp_path / "two.resume")["optimiser.1.0.momentum"]
    assert not torch.allclose(single_momentum, distributed_momentum, rtol=0.05, atol=0)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("w.pt", {}, r"must end in \.safetensors"),
        ("w.safetensors", {"steps": 0}, "--steps 0: expected a whole number"),
        ("w.safetensors", {"learning_rate": float("nan")}, "--learning-rate nan"),
        ("w.safetensors", {"config": "huge"}, "choose from compact, paper"),
        ("w.safetensors", {"config": "paper", "weights": "shipped"}, "does not fit"),
        ("w.safetensors", {"time": "1h30"}, "such as 600s"),
        ("w.safetensors", {"resume": True}, "nothing to resume"),
        ("w.safetensors", {"pool": 10**9}, "the scenes need .* GB"),
        ("w.safetensors", {"validate": "nowhere"}, "nowhere"),
        ("w.safetensors", {"photos": "nowhere"}, "--photos nowhere is not a directory"),
        ("w.safetensors", {"config": "paper", "vgg_weights": "vgg.pth"}, "--vgg-weights does not apply"),
    ],
)
def test_invalid_input_is_rejected_and_writes_nothing(data_directory, tmp_path, output, options, message):
    with pytest.raises(vinpaint.InputError, match=message):
        train_hstvi(data_directory, tmp_path / output, **options)
    assert not list(tmp_path.iterdir())


def test_a_single_clip_requires_validation_footage(data_directory, tmp_path):
    with pytest.raises(vinpaint.InputError, match="--validate"):
        vinpaint.train("dgdvi", data_directory / "davis/JPEGImages/480p/bear", tmp_path / "w.safetensors")


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, separator):
    assert parse_duration(separator.join([f"{hours}h", f"{minutes}", "MIN", f"{seconds}s"])) == (
        3600 * hours + 60 * minutes + seconds
    )
    assert parse_duration(seconds) == parse_duration(f"{seconds}.0") == seconds


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resuming_does_not_keep_the_state_file_mapped(data_directory, tmp_path):
    def interrupt_training(stage, step, total):
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
        if step >= 2:
            raise KeyboardInterrupt

    for resume in (False, True):
        with pytest.raises(KeyboardInterrupt):
            train_hstvi(data_directory, tmp_path / "w.safetensors", resume=resume, progress=interrupt_training)


@pytest.mark.parametrize("method_name", ["__init__", "train_batch"])
def test_out_of_memory_is_a_job_error(data_directory, tmp_path, monkeypatch, method_name):
    monkeypatch.setattr(Trainer, method_name, lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(vinpaint.JobError, match="too little free memory for training: give a smaller --batch"):
        train_hstvi(data_directory, tmp_path / "w.safetensors", device="cpu")
