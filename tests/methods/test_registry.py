"""Method registration, and the keywords that a factory receives."""

import sys
from typing import TYPE_CHECKING

import pytest

from vinpaint import methods
from vinpaint.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

ALL_OPTIONS = {"depth_model": "depth", "device": "cuda", "max_memory_bytes": 10**9, "picture_pixels": 100}


@pytest.fixture
def register_factory(tmp_path, monkeypatch):
    """Return a function that installs a package whose entry point `name` refers to `factory`."""

    def install_package(name, factory):
        metadata_directory = tmp_path / "extra-1.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text("Name: extra\nVersion: 1\n")
        (metadata_directory / "entry_points.txt").write_text(f"[vinpaint.methods]\n{name} = extra_methods:factory\n")
        module = type(sys)("extra_methods")
        module.factory = factory
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.syspath_prepend(tmp_path)

    return install_package


def test_factory_receives_only_declared_keywords(register_factory):
    register_factory("extra", lambda weights, *, frame_pixels: (weights, frame_pixels))
    options = {"weights": "model.bin", "device": "cpu", "max_memory_bytes": 10**9, "picture_pixels": 100}
    assert methods.create_method("extra", **options) == ("model.bin", 100)


def test_factory_with_kwargs_receives_depth_model_and_device(register_factory):
    register_factory("extra", lambda **kwargs: kwargs)
    assert methods.create_method("extra", **ALL_OPTIONS) == {"depth_model": "depth", "device": "cuda"}
    with pytest.raises(InputError, match="--method extra does not accept --weights"):
        methods.create_method("extra", weights="model.bin")


def test_factory_annotations_are_not_evaluated(register_factory):
    class Plugin:
        def __init__(self, weights: Path | None) -> None:
            self.weights = weights

    register_factory("extra", Plugin)
    assert methods.create_method("extra", weights="model.bin").weights == "model.bin"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("extra", {"weights": "model.bin"}, "--weights; .* are dgdvi, hstvi$"),
        ("extra", {"depth_model": "depth"}, "--depth-model"),
        ("extra", {"device": "cuda"}, "--device"),
        ("auto", {"weights": "model.bin"}, "--weights"),
        ("sltpvi", {"weights": "model.bin"}, "--weights"),
        ("d2gplvm", {"depth_model": "depth"}, "--depth-model; .* are auto, sltpvi, dgdvi, hstvi$"),
    ],
)
def test_undeclared_option_is_rejected(register_factory, name, options, message):
    register_factory("extra", lambda: pytest.fail("the factory must not be called"))
    with pytest.raises(InputError, match=f"--method {name} does not accept {message}"):
        methods.create_method(name, **options)


def test_plugin_cannot_replace_builtin_method(register_factory, caplog):
    register_factory("sltpvi", lambda: pytest.fail("the factory must not be called"))
    assert methods.list_method_names().count("sltpvi") == 1
    assert methods.create_method("sltpvi").name == "sltpvi"
    assert "ignoring the plug-in extra_methods:factory" in caplog.text


def test_unknown_method_and_unused_device_are_rejected():
    with pytest.raises(InputError, match="choose from auto, sltpvi"):
        methods.create_method("telea")
    with pytest.raises(InputError, match="runs on the CPU"):
        methods.create_method("sltpvi", device="cuda")
