"""The default method, which selects an algorithm for each window and frame from its holes and sources."""

from vinpaint.methods.auto.method import Auto

__all__ = ["Auto"]
