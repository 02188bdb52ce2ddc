"""The inpainting method protocol, and the registry of methods."""

from vinpaint.methods.protocol import Carried, Fill, Method, Needs, Reference, Window, get_needs
from vinpaint.methods.registry import create_method, list_method_names

__all__ = [
    "Carried",
    "Fill",
    "Method",
    "Needs",
    "Reference",
    "Window",
    "create_method",
    "get_needs",
    "list_method_names",
]
