"""Video inpainting: fill a masked part of a clip, and leave the rest unchanged.

Each job is imported on first use, so that importing the package, and `vinpaint --help`, load no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from vinpaint.errors import InputError, JobError, VinpaintError
from vinpaint.utils.cores import configure_thread_pools

configure_thread_pools()

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "JobError",
    "VinpaintError",
    "benchmark",
    "evaluate",
    "inpaint",
    "remove_object",
    "restore",
    "train",
]

if TYPE_CHECKING:
    from vinpaint.api import inpaint, remove_object, restore
    from vinpaint.evaluation import benchmark, evaluate
    from vinpaint.training.frontend import train
else:
    _MODULES_BY_FUNCTION = {
        "benchmark": "vinpaint.evaluation",
        "evaluate": "vinpaint.evaluation",
        "inpaint": "vinpaint.api",
        "remove_object": "vinpaint.api",
        "restore": "vinpaint.api",
        "train": "vinpaint.training.frontend",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_FUNCTION:
            raise AttributeError(f"module 'vinpaint' has no attribute {name!r}")
        return getattr(import_module(_MODULES_BY_FUNCTION[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
